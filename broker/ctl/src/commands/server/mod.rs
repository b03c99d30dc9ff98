//! `server`: the rules of this device, and what the backend knows of them.

mod add;
mod approve;
mod grant;
mod list;
mod review;
mod secret;
mod trial;

use std::fs;
use std::path::PathBuf;

pub use add::{save, submit};
use anyhow::{Context, Result, ensure};
use broker_disk::state::{self, DaemonState};
use broker_disk::{Places, files};
use broker_policy::{Policy, Rule};
use broker_text::name::is_server_name;
pub use grant::describe;
use serde_json::json;

use crate::backend::Session;
use crate::device::Device;
use crate::policy_file::PolicyFile;
use crate::terminal::{say, warn};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Allow a server on this device, and ask the backend for it
    Add(Box<add::Add>),
    /// List the servers that this device or the backend knows
    List(list::List),
    /// Stop a server and delete its rule and secrets, then tell the backend
    Remove(Named),
    /// Have the daemon restart a server
    Restart(Named),
    /// Change what a server can reach. With no option, show it
    Grant(grant::Grant),
    /// Start a server in its sandbox and list its tools
    Test(trial::Trial),
    /// Ask the backend for servers that have a rule already
    Submit {
        #[arg(required = true, value_name = "NAME", value_parser = name)]
        names: Vec<String>,
    },
    /// Show what awaits your approval
    Pending(approve::List),
    /// Allow a server that the backend asked for, or pinned tools that changed
    Approve(approve::Approve),
    /// Keep a value for a server that the backend never sees
    #[command(subcommand)]
    Secret(secret::Command),
}

#[derive(clap::Args)]
pub struct Named {
    #[arg(value_parser = name)]
    name: String,
}

/// Names end up in paths and URLs, so no other gets past the command line.
pub fn name(text: &str) -> Result<String, &'static str> {
    is_server_name(text)
        .then(|| text.into())
        .ok_or("a name is 1 to 64 letters, digits and `-`")
}

impl Command {
    pub fn run(self, device: &Device) -> Result<()> {
        match self {
            Self::Add(add) => add.run(device),
            Self::List(list) => list.run(device),
            Self::Remove(Named { name }) => remove(&name, device),
            Self::Restart(Named { name }) => restart(&name, device),
            Self::Grant(grant) => grant.run(device),
            Self::Test(trial) => trial.run(device),
            Self::Submit { names } => {
                let policy = device.policy()?;
                Session::saved(device)?
                    .with_context(|| format!("not logged in. {}", crate::login::advice()))?;
                let servers = names
                    .iter()
                    .map(|name| Ok((name.as_str(), None, rule(&policy, name)?)));
                submit(&servers.collect::<Result<Vec<_>>>()?, device)
            }
            Self::Pending(list) => list.run(device),
            Self::Approve(approve) => approve.run(device),
            Self::Secret(command) => command.run(device),
        }
    }
}

fn rule<'a>(policy: &'a Policy, name: &str) -> Result<&'a Rule> {
    policy
        .servers
        .get(name)
        .with_context(|| format!("there is no rule named {name}. See: broker ctl server list"))
}

fn pins_file(places: &Places, name: &str) -> PathBuf {
    places.pins().join(format!("{name}.json"))
}

fn audit(device: &Device, event: &str, name: &str, details: serde_json::Value) -> Result<()> {
    device.as_spawner(|| {
        broker_disk::log::audit(&device.places, event, name, details);
        Ok(())
    })
}

fn remove(name: &str, device: &Device) -> Result<()> {
    let places = &device.places;
    let mut file = PolicyFile::open(&places.policy())?;
    let had_rule = file.remove(name);
    if had_rule {
        file.save()?;
        audit(device, "removal", name, json!({}))?;
        say(format_args!(
            "Removed the rule for {name}: it can no longer run here."
        ));
    }
    device.as_spawner(|| Ok(fs::remove_file(pins_file(places, name)).is_ok()))?;
    let had_secrets = secret::edit(name, device, |kept| !std::mem::take(kept).is_empty())?;
    drop(file);

    let was_here = had_rule || had_secrets;
    match Session::saved(device)
        .and_then(|session| session.map_or(Ok(false), |session| session.remove(name)))
    {
        Ok(true) => say(format_args!("Removed {name} from the backend.")),
        Ok(false) => ensure!(
            was_here,
            "there is no server named {name}. See: broker ctl server list"
        ),
        Err(error) if was_here => warn(format_args!("the backend may still list it: {error:#}")),
        Err(error) => return Err(error),
    }
    Ok(())
}

fn restart(name: &str, device: &Device) -> Result<()> {
    let places = &device.places;
    rule(&device.policy()?, name)?;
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
    device.as_spawner(|| {
        files::private_dir(&places.restarts())?;
        Ok(fs::write(places.restarts().join(name), "")?)
    })?;
    say(format_args!("Restarting {name}."));
    Ok(())
}
