//! `server restart`. It leaves a file with the server's name in a folder that the daemon watches.

use std::fs;

use anyhow::{Result, ensure};
use broker_disk::files;
use broker_disk::state::{self, DaemonState};

use crate::installation::Installation;
use crate::rules::rule_named;
use crate::terminal::say;

pub fn run(name: &str, installation: &Installation) -> Result<()> {
    let places = &installation.places;
    rule_named(&installation.policy()?, name)?;
    ensure!(
        state::is_running(places),
        "no daemon is running. See: broker ctl status"
    );
    let is_wanted = DaemonState::load(places)
        .is_some_and(|state| state.servers.iter().any(|server| server.name == name));
    ensure!(
        is_wanted,
        "the backend has not asked for {name}, so it isn't running. See: broker ctl server list"
    );
    installation.as_spawner(|| {
        files::private_dir(&places.restarts())?;
        Ok(fs::write(places.restarts().join(name), "")?)
    })?;
    say(format_args!("Restarting {name}."));
    Ok(())
}
