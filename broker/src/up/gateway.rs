//! The gateway of `broker up`: a process of its own, confined to its data once it has its socket.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::process::{Command, ExitCode, Stdio};

use anyhow::Result;
use broker_disk::{Places, sibling};
use broker_gateway::serve::{Options, Storage, serve};
use broker_ipc::signals::wait;
use broker_sandbox::{Role, sys};
use nix::poll::{PollFd, PollFlags};

use super::child::Child;

#[derive(clap::Args)]
pub struct Args {
    listen: SocketAddr,
    data: std::path::PathBuf,
}

/// Returns the address that it listens on.
pub(super) fn start(listen: SocketAddr, places: &Places) -> Result<(Child, SocketAddr)> {
    let mut command = Command::new(sibling("broker")?);
    command
        .arg("up-gateway")
        .arg(listen.to_string())
        .arg(places.gateway())
        .stdin(Stdio::null())
        .env_clear();
    command.envs(std::env::vars_os().filter(|(name, _)| name == "BROKER_LANDLOCK_ABI"));

    let mut child = Child::start(
        "the gateway",
        command,
        Some(places.logs.join("gateway.log")),
    )?;
    let address = child.first_line()?.trim().parse()?;
    Ok((child, address))
}

pub fn run(Args { listen, data }: Args) -> Result<ExitCode> {
    #[expect(unsafe_code)]
    // SAFETY: only the command line has been parsed so far, which opens nothing.
    unsafe {
        sys::close_inherited()
    };
    nix::unistd::setsid()?;
    let storage = Storage {
        data: Some(data.clone()),
        database: None,
    };
    serve(&storage, Options::on(listen), |address| {
        broker_sandbox::confine(&Role::Gateway { data })?;
        println!("{address}");
        std::thread::spawn(|| {
            let stdout = io::stdout();
            let mut parent = [PollFd::new(stdout.as_fd(), PollFlags::POLLHUP)];
            while wait(&mut parent, None).is_ok() && parent[0].any() == Some(false) {}
            // It drains and writes out its audit trail, as on any SIGTERM.
            let _ = nix::sys::signal::raise(nix::sys::signal::SIGTERM);
        });
        Ok(())
    })?;
    Ok(ExitCode::SUCCESS)
}
