//! The gateway of `broker up`: a process of its own, confined to its data once it has its socket. It also
//! does tunneld's work, and speaks to the spawner on its standard input.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Command, ExitCode};

use anyhow::Result;
use broker_disk::state::Identity;
use broker_disk::{Places, sibling};
use broker_gateway::local::DEVICE;
use broker_gateway::serve::{Options, OwnDevice, Storage, serve};
use broker_ipc::signals::wait;
use broker_sandbox::{Role, sys};
use broker_tunneld::InProcess;
use nix::poll::{PollFd, PollFlags};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::child::Child;

#[derive(clap::Args)]
pub struct Args {
    listen: SocketAddr,
    data: std::path::PathBuf,
    call_timeout: Option<u32>,
}

/// Starts the gateway, and waits until it listens. Returns the address that it got.
pub(super) fn start(
    listen: SocketAddr,
    call_timeout: Option<u32>,
    places: &Places,
    spawner: UnixStream,
) -> Result<(Child, SocketAddr)> {
    let mut command = Command::new(sibling("broker")?);
    command
        .arg("up-gateway")
        .arg(listen.to_string())
        .arg(places.gateway())
        .args(call_timeout.map(|seconds| seconds.to_string()))
        .stdin(OwnedFd::from(spawner))
        .env_clear()
        .envs(broker_sandbox::variables());

    let log = places.logs.join("gateway.log");
    let mut child = Child::start("the gateway", command, Some(log))?;
    let address = child.first_line()?.trim().parse()?;
    Ok((child, address))
}

/// The gateway's process, which is `broker` run again as `broker up-gateway`.
pub fn run(
    Args {
        listen,
        data,
        call_timeout,
    }: Args,
) -> Result<ExitCode> {
    #[expect(unsafe_code)]
    // SAFETY: only the command line has been parsed so far, which opens nothing.
    unsafe {
        sys::close_inherited()
    };
    // In a session of its own it doesn't get the terminal's Ctrl-C. `broker up` stops it, after the
    // servers.
    nix::unistd::setsid()?;
    let storage = Storage {
        data: Some(data.clone()),
        database: None,
    };
    let mut options = Options::on(listen);
    options.call_timeout = call_timeout.unwrap_or(options.call_timeout);
    serve(&storage, options, Some(own_device()), &|address| {
        broker_sandbox::confine(&Role::Gateway { data: data.clone() })?;
        println!("{address}");
        std::thread::spawn(stop_when_parent_ends);
        Ok(())
    })?;
    Ok(ExitCode::SUCCESS)
}

fn own_device() -> OwnDevice {
    let device_label = broker_dial::login::hostname();
    Box::new(|backend_url, gateway| {
        let identity = Identity {
            backend_url,
            installation: String::new(),
            device_id: DEVICE.into(),
            device_label,
        };
        Box::pin(async move {
            let tunneld = tokio::task::spawn_blocking(InProcess::meet_spawner).await??;
            Ok(tunneld.serve(identity, gateway).await?)
        })
    })
}

/// Waits until `broker up` has closed its end of our stdout, whether it chose to or was killed.
fn stop_when_parent_ends() {
    let stdout = io::stdout();
    let mut parent = [PollFd::new(stdout.as_fd(), PollFlags::POLLHUP)];
    // A signal ends the wait too, with no event on the pipe.
    while wait(&mut parent, None).is_ok() && parent[0].any() == Some(false) {}
    // The gateway then finishes its calls and writes out its audit trail, as on any SIGTERM.
    // musl's `raise` makes a call that our seccomp filter can't limit to this process, and so denies.
    let _ = kill(Pid::this(), Signal::SIGTERM);
}
