//! `server disable` and `server enable`, and the stop that `server remove` shares with them.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use broker_disk::state::DaemonState;
use broker_disk::{Places, files, stop_marks};
use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::unistd::Pid;
use serde_json::json;

use crate::installation::Installation;
use crate::rules::{PolicyFile, rule_named};
use crate::terminal::{say, warn};

/// The daemon needs about 5 s for a server that ignores every signal but the last.
const PATIENCE: Duration = Duration::from_secs(15);
const POLL_INTERVAL: Duration = Duration::from_millis(25);

pub fn disable(name: &str, installation: &Installation) -> Result<()> {
    let edit = |file: &mut PolicyFile| {
        let Some(mut rule) = file.policy().servers.get(name).cloned() else {
            return Ok(false);
        };
        rule.enabled = Some(false);
        file.set(name, &rule)?;
        Ok(true)
    };
    ensure!(
        forbid(name, "disable", edit, installation)?,
        "there is no rule named {name}. See: broker ctl server list"
    );
    installation.audit("disable", name, json!({}))?;
    wait_until_stopped(name, installation)?;
    say(format_args!(
        "Disabled {name}. To run it again: broker ctl server enable {name}"
    ));
    Ok(())
}

pub fn enable(name: &str, installation: &Installation) -> Result<()> {
    let mut file = PolicyFile::open(&installation.places.policy())?;
    let mut rule = rule_named(file.policy(), name)?.clone();
    if !rule.is_enabled() {
        rule.enabled = None;
        file.set(name, &rule)?;
        file.save()?;
    }
    installation.as_spawner(|| Ok(stop_marks::clear(&installation.places, name)?))?;
    installation.audit("enable", name, json!({}))?;
    say(format_args!("Enabled {name}."));
    Ok(())
}

/// Applies `edit`, which disables or removes the server's rule. Both return whether there was a rule.
///
/// If the policy can't be changed, as when it has a syntax error, a stop mark does the forbidding.
/// The owner is then told to run `command` again once the file is mended.
pub fn forbid(
    name: &str,
    command: &str,
    edit: impl FnOnce(&mut PolicyFile) -> Result<bool>,
    installation: &Installation,
) -> Result<bool> {
    let places = &installation.places;
    let edited = PolicyFile::open(&places.policy()).and_then(|mut file| {
        let has_rule = edit(&mut file)?;
        if has_rule {
            file.save()?;
        }
        Ok(has_rule)
    });
    match edited {
        Ok(has_rule) => {
            installation.as_spawner(|| Ok(stop_marks::clear(places, name)?))?;
            Ok(has_rule)
        }
        Err(fault) if may_have_rule(name, installation) => {
            installation.as_spawner(|| Ok(stop_marks::set(places, name)?))?;
            warn(format_args!("{fault:#}"));
            warn(format_args!(
                "The rule for {name} is still in that file, and is held disabled. \
                Mend the file, then run again: broker ctl server {command} {name}"
            ));
            Ok(true)
        }
        Err(fault) => Err(fault),
    }
}

/// A guess, for when the policy doesn't parse. It is false only if the name is neither in a daemon's
/// state nor anywhere in the policy's text.
fn may_have_rule(name: &str, installation: &Installation) -> bool {
    let places = &installation.places;
    let states = [places, &places.of_local_daemon()].map(DaemonState::load);
    let mut servers = states.iter().flatten().flat_map(|state| &state.servers);
    servers.any(|server| server.name == name)
        || files::read_settings(&places.policy()).map_or(true, |text| text.contains(name))
}

/// Fails if the daemon still runs the server after [`PATIENCE`].
pub fn wait_until_stopped(name: &str, installation: &Installation) -> Result<()> {
    let deadline = Instant::now() + PATIENCE;
    while is_running(name, installation) {
        ensure!(
            Instant::now() < deadline,
            "{name} may no longer run, but the daemon has not stopped it. Stop the daemon, and see: broker ctl logs"
        );
        thread::sleep(POLL_INTERVAL);
    }
    Ok(())
}

fn is_running(name: &str, installation: &Installation) -> bool {
    let daemons = installation.running_daemons();
    daemons.iter().any(|places| has_process(name, places))
}

fn has_process(name: &str, places: &Places) -> bool {
    let state = DaemonState::load(places).unwrap_or_default();
    let mut servers = state.servers.iter().chain(&state.stopping);
    // A daemon that can't write `state.json` goes on showing a process that has ended.
    let has_ended = |pid| kill(Pid::from_raw(pid), None) == Err(Errno::ESRCH);
    servers.any(|server| {
        server.name == name && server.confinement.is_some() && !server.pid.is_some_and(has_ended)
    })
}
