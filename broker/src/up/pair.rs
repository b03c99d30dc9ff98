//! The two children of `broker up`, which share one socket and so start and end together.

use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use anyhow::Result;
use broker_disk::Places;

use super::child::Child;
use super::{Args, gateway};

pub struct Pair {
    pub address: SocketAddr,
    // Fields are dropped in order, so the servers end before their gateway does.
    daemon: Child,
    gateway: Child,
}

impl Pair {
    pub fn start(listen: SocketAddr, args: &Args, places: &Places) -> Result<Self> {
        let (gateways_end, spawners_end) = UnixStream::pair()?;
        let (gateway, address) = gateway::start(listen, args.call_timeout, places, gateways_end)?;
        let mut command = crate::run::spawner_command(args.user.as_deref())?;
        command.arg("--under-up").stdin(OwnedFd::from(spawners_end));
        if !args.command.is_empty() {
            command.arg("--temporary-rule");
        }
        Ok(Self {
            address,
            daemon: Child::start("the daemon", command, None)?,
            gateway,
        })
    }

    /// Fails if either has ended. The other follows it, so the error is of the one that has a reason.
    pub fn check_running(&mut self) -> Result<()> {
        if !self.daemon.has_ended() && !self.gateway.has_ended() {
            return Ok(());
        }
        self.daemon.stop()?;
        self.gateway.stop()?;
        anyhow::bail!("the gateway and the daemon have stopped")
    }
}
