//! `broker ctl`: the owner's commands.
//!
//! They change things by editing files, which the daemon follows. None talks to the daemon, so no
//! socket can widen the policy, and none prints a secret.
#![forbid(unsafe_code)]

mod backend;
mod credential;
mod device;
mod doctor;
pub mod draft;
mod import;
mod login;
mod logs;
pub mod manual;
pub mod policy_file;
mod secrecy;
mod server;
mod service;
mod settings;
mod status;
mod terminal;
pub mod typed;
pub mod vet;

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::{self, ExitCode};

use anyhow::Result;
use device::Device;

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
    /// Take over the servers of Claude Desktop, Claude Code, Cursor, VS Code and Codex, and stdiod's login
    Import(import::Import),
    /// Show the services, the connection and each server. Exits 0 if all is well, 3 if no daemon runs, else 1
    Status(status::Status),
    /// Show the daemon's log, or a server's
    Logs(logs::Logs),
    /// Check files, network, credential, sandbox and programs, and say how to fix each fault
    Doctor,
    /// Run the daemon as a pair of services
    Install(service::Install),
    /// Stop and remove the services
    Uninstall(service::Uninstall),
    /// The same as `broker run`
    #[command(disable_help_flag = true)]
    Run {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        options: Vec<OsString>,
    },
}

pub fn run(args: Args) -> Result<ExitCode> {
    let ours = || Device::find()?.require_ours();
    match args.command {
        Command::Status(status) => return status.run(&Device::find()?),
        Command::Doctor => return Ok(doctor::run(&ours()?)),
        Command::Run { options } => Err(process::Command::new(env::current_exe()?)
            .arg("run")
            .args(options)
            .exec()
            .into()),
        Command::Login(login) => login.run(&ours()?),
        Command::Logout => login::logout(&ours()?),
        Command::Server(command) => command.run(&ours()?),
        Command::Import(import) => import.run(&ours()?),
        Command::Logs(logs) => logs.run(&ours()?),
        Command::Install(install) => install.run(),
        Command::Uninstall(uninstall) => uninstall.run(&ours()?),
    }
    .map(|()| ExitCode::SUCCESS)
}

fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
}
