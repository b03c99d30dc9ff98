//! The spawner's helpers: this program run again, each time for one job.
//!
//! A helper is started afresh and not forked, so its memory holds only what it is sent: a keeper
//! knows one server's secrets, and a filter knows none.

use std::ffi::CStr;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use broker_ipc::{Channel, Message};
use broker_keeper::platform;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::waitpid;
use nix::unistd::Pid;

#[derive(Clone, Copy)]
pub enum Kind {
    /// One for each server, with our rights.
    Keeper,
    /// One for each server whose rule has `tools`. It is confined.
    Filter,
    /// One for all servers. It is confined.
    Scrubber,
    /// For a moment, whenever the file with the token has been touched.
    Digest,
}

impl Kind {
    /// Its word on the command line, and the name of its process.
    pub fn names(self) -> (&'static str, &'static CStr) {
        match self {
            Self::Keeper => ("keep", c"broker-keeper"),
            Self::Filter => ("filter", c"broker-filter"),
            Self::Scrubber => ("scrub", c"broker-scrubber"),
            Self::Digest => ("digest", c"broker-digest"),
        }
    }

    pub fn named(word: &str) -> Option<Self> {
        [Self::Keeper, Self::Filter, Self::Scrubber, Self::Digest]
            .into_iter()
            .find(|kind| kind.names().0 == word)
    }
}

/// A running helper, and our end of the channel on its stdin. Dropping it kills the process.
pub struct Helper<Out, In> {
    child: Child,
    /// It never blocks.
    pub channel: Channel<Out, In>,
}

impl<Out: Message, In: Message> Helper<Out, In> {
    /// Starts a helper, and sends it its `first` message with `descriptors`.
    pub fn start(
        kind: Kind,
        server: Option<&str>,
        first: &Out,
        descriptors: Vec<OwnedFd>,
    ) -> Result<Self, broker_ipc::Error> {
        let (ours, theirs) = UnixStream::pair()?;
        let child = Command::new(platform::own_program()?)
            .arg0("broker-spawner")
            .arg(kind.names().0)
            .args(server.map(|name| ["--", name]).into_iter().flatten())
            .env_clear()
            .envs(broker_sandbox::variables())
            .current_dir("/")
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        let mut helper = Self {
            child,
            channel: Channel::new(ours),
        };
        // This one send may block. The helper has seen no stranger's bytes yet, so it will read.
        helper.channel.send(first, descriptors)?;
        helper.channel.socket().set_nonblocking(true)?;
        Ok(helper)
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    /// Ends it, and returns whether it had already finished its job and exited.
    pub fn end(mut self) -> bool {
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

/// Kills every child of ours that is not in `known`. We are a subreaper, so when a keeper is
/// killed, what is left of its server's tree becomes our children, one generation at a time.
pub fn end_orphans(known: &[Pid]) {
    loop {
        let mut orphans = platform::children();
        orphans.retain(|child| !known.contains(child) && kill(*child, Signal::SIGKILL).is_ok());
        if orphans.is_empty() {
            return;
        }
        for orphan in orphans {
            let _ = waitpid(orphan, None);
        }
    }
}
