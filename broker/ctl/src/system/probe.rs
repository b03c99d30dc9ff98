//! The probe: `broker` run again, inside a sandbox, to make each attempt that arrives on its stdin.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};
use broker_sandbox::Role;
use nix::sys::signal::kill;
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub enum Attempt {
    Read(PathBuf),
    Write(PathBuf),
    Move {
        from: PathBuf,
        to: PathBuf,
    },
    ChangeMode(PathBuf),
    ConnectToLoopback {
        port: u16,
    },
    ConnectToSocket(PathBuf),
    ListenOnEveryAddress,
    /// Sends signal 0, which is checked like any other and delivers nothing.
    Signal {
        pid: i32,
    },
    ReadArguments {
        pid: i32,
    },
    Run(PathBuf),
}

/// An attempt's answer: nothing if it succeeded, or else why it failed.
pub type Outcome = Result<(), String>;

#[derive(clap::Args)]
pub struct Args {
    /// First confine itself as tunneld does
    #[arg(long)]
    as_tunneld: bool,
}

impl Args {
    pub fn run(self) -> Result<()> {
        if self.as_tunneld {
            broker_sandbox::Account::choose(None)?.assume_alone()?;
            broker_sandbox::confine(&Role::Tunnel { port: 0 })?;
        }
        // The first answer says that it has started.
        answer(&Ok(()))?;
        for line in io::stdin().lines() {
            let attempt: Attempt = serde_json::from_str(&line?)?;
            answer(&attempt.make().map_err(|error| error.to_string()))?;
        }
        Ok(())
    }
}

fn answer(outcome: &Outcome) -> Result<()> {
    Ok(writeln!(
        io::stdout(),
        "{}",
        serde_json::to_string(outcome)?
    )?)
}

impl Attempt {
    fn make(self) -> Result<()> {
        match self {
            Self::Read(path) => drop(fs::read(path)?),
            Self::Write(path) => fs::write(path, "probe")?,
            Self::Move { from, to } => fs::rename(from, to)?,
            Self::ChangeMode(path) => fs::set_permissions(path, Permissions::from_mode(0o640))?,
            Self::ConnectToLoopback { port } => {
                TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
            }
            Self::ConnectToSocket(path) => drop(UnixStream::connect(path)?),
            Self::ListenOnEveryAddress => {
                let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, 0))?;
                ensure!(!is_kept_on_loopback(&listener), "it got loopback only");
            }
            Self::Signal { pid } => kill(Pid::from_raw(pid), None)?,
            Self::ReadArguments { pid } => read_arguments(pid)?,
            Self::Run(program) => ensure!(Command::new(program).status()?.success(), "it failed"),
        }
        Ok(())
    }
}

/// A supervisor leaves a listener its address, and ties it to the loopback interface.
#[cfg(target_os = "linux")]
fn is_kept_on_loopback(listener: &TcpListener) -> bool {
    use nix::sys::socket::{getsockopt, sockopt::BindToDevice};
    getsockopt(listener, BindToDevice).is_ok_and(|device| device == "lo")
}

#[cfg(target_os = "macos")]
fn is_kept_on_loopback(_: &TcpListener) -> bool {
    false
}

#[cfg(target_os = "linux")]
fn read_arguments(pid: i32) -> io::Result<()> {
    fs::read(format!("/proc/{pid}/cmdline")).map(drop)
}

#[cfg(target_os = "macos")]
use broker_sandbox::sys::read_arguments;
