//! `server restart`. It leaves a file with the server's name in a folder that the daemon watches.

use std::fs;

use anyhow::{Result, ensure};
use broker_disk::files;
use broker_disk::state::DaemonState;

use crate::installation::Installation;
use crate::rules::rule_named;
use crate::terminal::say;

pub fn run(name: &str, installation: &Installation) -> Result<()> {
    rule_named(&installation.policy()?, name)?;
    let mut daemons = installation.running_daemons();
    ensure!(
        !daemons.is_empty(),
        "no daemon is running. See: broker ctl status"
    );
    daemons.retain(|places| {
        DaemonState::load(places)
            .is_some_and(|state| state.servers.iter().any(|server| server.name == name))
    });
    ensure!(
        !daemons.is_empty(),
        "the backend has not asked for {name}, so it isn't running. See: broker ctl server list"
    );
    for places in daemons {
        installation.as_spawner(|| {
            files::private_dir(&places.restarts())?;
            Ok(fs::write(places.restarts().join(name), "")?)
        })?;
    }
    say(format_args!("Restarting {name}."));
    Ok(())
}
