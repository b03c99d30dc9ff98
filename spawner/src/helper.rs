//! Keepers and filters as children of ours, and what one that was killed leaves behind.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use broker_ipc::{Channel, Message};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::waitpid;
use nix::unistd::Pid;

use crate::{Result, platform};

/// This program again, in another part, with a channel for its standard input.
pub struct Helper<Out, In> {
    child: Child,
    pub channel: Channel<Out, In>,
}

impl<Out: Message, In: Message> Helper<Out, In> {
    pub fn start(part: &str, server: &str, order: &Out, descriptors: Vec<OwnedFd>) -> Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        let child = Command::new(platform::own_program()?)
            .arg0("broker-spawner")
            .args([part, server])
            .env_clear()
            .envs(std::env::vars_os().filter(|(name, _)| name == "BROKER_LANDLOCK_ABI"))
            .current_dir("/")
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        let mut helper = Self {
            child,
            channel: Channel::new(ours),
        };
        helper.channel.send(order, descriptors)?;
        helper.channel.socket().set_nonblocking(true)?;
        Ok(helper)
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    /// Ends it, and says whether it had already left of its own accord.
    pub fn had_finished(mut self) -> bool {
        let _ = self.child.kill();
        self.child.wait().is_ok_and(|status| status.success())
    }
}

impl<Out, In> Drop for Helper<Out, In> {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Ends every child of ours but `known`: they are what a killed keeper left behind.
pub fn end_orphans(known: &[Pid]) {
    loop {
        let orphans: Vec<_> = platform::children()
            .into_iter()
            .filter(|child| !known.contains(child))
            .collect();
        let killed: Vec<_> = orphans
            .into_iter()
            .filter(|&orphan| kill(orphan, Signal::SIGKILL).is_ok())
            .collect();
        if killed.is_empty() {
            return;
        }
        for orphan in killed {
            let _ = waitpid(orphan, None);
        }
    }
}
