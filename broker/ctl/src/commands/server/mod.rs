//! `server`: the rules of this device, and what the backend knows of them.

mod add;
mod approve;
pub mod catalog;
mod denied;
mod grant;
mod list;
mod login;
mod questions;
mod remove;
mod restart;
mod saving;
mod secret;
mod spec_options;
mod stop;
pub mod submit;
mod test;
mod trace;
mod update;

use anyhow::Result;
use broker_text::name::ServerName;

use crate::installation::Installation;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Allow a server on this device, and ask the backend for it
    Add(Box<add::Add>),
    /// Change a server's command or URL, and keep its grants, secrets and tool limits
    Update(Box<update::Update>),
    /// Log in to a server that was added with --url
    Login(Box<login::Login>),
    /// Delete the login to such a server
    Logout { name: ServerName },
    /// List the servers that this device or the backend knows
    List(list::List),
    /// Stop a server and delete its rule and secrets, then tell the backend
    Remove { name: ServerName },
    /// Stop a server, and keep its rule and secrets
    Disable { name: ServerName },
    /// Let a disabled server run again
    Enable { name: ServerName },
    /// Have the daemon restart a server
    Restart { name: ServerName },
    /// Change what a server can reach. With no option, show it
    Grant(grant::EditGrants),
    /// Start a server in its sandbox and list its tools
    Test(test::Test),
    /// Show a server's messages as they pass, with secrets masked. Nothing is stored
    Trace(trace::Trace),
    /// Ask the backend for servers that have a rule already
    Submit {
        #[arg(required = true, value_name = "NAME")]
        names: Vec<ServerName>,
    },
    /// Show what awaits your approval
    Pending(approve::ShowPending),
    /// Allow a server that the backend asked for, or pinned tools that changed
    Approve(approve::Approve),
    /// Keep a value for a server that the backend never sees
    #[command(subcommand)]
    Secret(secret::SecretCommand),
}

impl Command {
    pub fn run(self, installation: &Installation) -> Result<()> {
        match self {
            Self::Add(add) => add.run(installation),
            Self::Update(update) => update.run(installation),
            Self::Login(login) => login.run(installation),
            Self::Logout { name } => login::logout(&name, installation),
            Self::List(list) => list.run(installation),
            Self::Remove { name } => remove::run(&name, installation),
            Self::Disable { name } => stop::disable(&name, installation),
            Self::Enable { name } => stop::enable(&name, installation),
            Self::Restart { name } => restart::run(&name, installation),
            Self::Grant(grant) => grant.run(installation),
            Self::Test(test) => test.run(installation),
            Self::Trace(trace) => trace.run(installation),
            Self::Submit { names } => submit::run(&names, installation),
            Self::Pending(pending) => pending.run(installation),
            Self::Approve(approve) => approve.run(installation),
            Self::Secret(command) => command.run(installation),
        }
    }
}
