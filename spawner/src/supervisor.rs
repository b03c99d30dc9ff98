//! The spawner's side of a server's supervisor: hearing what was denied, and how the server ended.
//!
//! A supervisor reads what its server chooses, so what it says is only ever shown, and is bounded.

use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use broker_disk::Places;
use broker_ipc::Channel;
use broker_keeper::{Ending, Notice};
use broker_policy::Launch;
use broker_sandbox::Mode;

use crate::denials::DenialLog;

pub struct Supervisor {
    pub denials: DenialLog,
    /// Absent once the other end is closed. A keeper that starts no supervisor closes it at once.
    channel: Option<Channel<Notice, Notice>>,
    is_expected: bool,
    awaits_acknowledgement: bool,
    ending: Option<Ending>,
}

impl Supervisor {
    /// Also returns the other end of the channel, for the keeper to pass on.
    pub fn new(launch: &Launch, places: &Places, echo: bool) -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let mode = launch.grant.as_ref().map(|grant| grant.mode);
        let supervisor = Self {
            denials: DenialLog::open(launch, places, echo),
            channel: Some(Channel::new(ours)),
            is_expected: cfg!(target_os = "linux") && matches!(mode, Some(Mode::Supervised(_))),
            awaits_acknowledgement: false,
            ending: None,
        };
        Ok((supervisor, theirs.into()))
    }

    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.channel.as_ref().map(Channel::as_fd)
    }

    /// Takes in some of what it has sent, and returns whether there was anything.
    pub fn receive(&mut self) -> bool {
        let Some(Ok(notices)) = self.channel.as_mut().map(Channel::receive_some) else {
            self.channel = None;
            return false;
        };
        let has_any = !notices.is_empty();
        for (notice, _) in notices {
            match notice {
                Notice::Denied { denial, is_routine } => {
                    self.denials.record(denial, is_routine);
                    self.awaits_acknowledgement = true;
                }
                Notice::Ended(ending) => self.ending = Some(ending),
            }
        }
        has_any
    }

    /// Call this once its denials have been passed on. The denied call waits for it, so that
    /// whoever sees the server fail can already know why.
    pub fn acknowledge(&mut self) {
        if let Some(channel) = &self.channel
            && std::mem::take(&mut self.awaits_acknowledgement)
        {
            let _ = channel.socket().write(&[0]);
        }
    }

    /// `of_child` is the keeper's last report, so the supervisor is gone and has said all it will.
    pub fn ending_of_server(&mut self, of_child: Ending) -> Ending {
        if !self.is_expected || matches!(of_child, Ending::NotStarted { .. }) {
            return of_child;
        }
        while self.receive() {}
        self.ending.take().unwrap_or(Ending::LostSupervisor)
    }
}
