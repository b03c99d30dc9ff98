//! The command line of `broker ctl`, with a module for each command.

mod client;
mod dashboard;
mod doctor;
mod import;
mod install;
mod login;
mod logs;
pub mod manual;
mod server;
mod status;
mod uninstall;

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::{self, ExitCode};

use anyhow::Result;

use crate::installation::Installation;
use crate::system;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Connect this device to a backend
    Login(login::Login),
    /// Delete the credential, then ask the backend to revoke it
    Logout,
    /// Add, approve, inspect and remove servers
    #[command(subcommand)]
    Server(server::Command),
    /// Add servers that the gateway's admins have listed
    #[command(subcommand)]
    Catalog(server::catalog::Command),
    /// Add broker to the MCP clients on this machine, or take it out
    #[command(subcommand)]
    Client(client::Command),
    /// Take over your MCP clients' servers and switch the clients to broker, or take over stdiod's login
    Import(import::Import),
    /// Show the services, the connection and each server. Exits 0 if all is well, 3 if no daemon runs, else 1
    Status(status::Status),
    /// Open the dashboard of `broker up`, signed in, or else the backend's
    Dashboard(dashboard::Dashboard),
    /// Show the daemon's log, or a server's
    Logs(logs::Logs),
    /// Check files, network, credential, sandbox and programs, and say how to fix each fault
    Doctor(doctor::Doctor),
    #[command(hide = true)]
    SandboxProbe(system::probe::Args),
    /// Run the daemon as a pair of services, or with --local `broker up` as one
    Install(install::Install),
    /// Stop and remove the services
    Uninstall(uninstall::Uninstall),
    /// The same as `broker run`
    #[command(disable_help_flag = true)]
    Run {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        options: Vec<OsString>,
    },
}

pub fn run(args: Args) -> Result<ExitCode> {
    let owned = Installation::find_as_owner;
    match args.command {
        Command::Login(login) => login.run(&owned()?)?,
        Command::Logout => login::logout(&owned()?)?,
        Command::Server(command) => command.run(&owned()?)?,
        Command::Catalog(command) => command.run(&owned()?)?,
        Command::Client(command) => command.run()?,
        Command::Import(import) => import.run(&owned()?)?,
        Command::Dashboard(dashboard) => dashboard.run(&owned()?)?,
        Command::Logs(logs) => logs.run(&owned()?)?,
        Command::Install(install) => install.run()?,
        Command::Uninstall(uninstall) => uninstall.run(&owned()?)?,
        // These two report their findings in the exit code. Any account may see the status.
        Command::Status(status) => return status.run(&Installation::find()?),
        Command::Doctor(doctor) => return doctor.run(),
        Command::SandboxProbe(probe) => probe.run()?,
        Command::Run { options } => {
            let mut broker = process::Command::new(env::current_exe()?);
            return Err(broker.arg("run").args(options).exec().into());
        }
    }
    Ok(ExitCode::SUCCESS)
}
