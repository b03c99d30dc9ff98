//! The spawner's side of a server's supervisor: hearing what was denied, and how the server ended.
//!
//! A supervisor reads what its server chooses, so what it says is only ever shown, and is bounded.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use broker_disk::{Denial, Places};
use broker_ipc::Channel;
use broker_keeper::{Ending, Notice};
use broker_policy::Launch;
use broker_sandbox::Mode;
use broker_text::name::ServerName;

use crate::journal::Journal;

const MAX_DENIALS: usize = 256;

pub struct Supervisor {
    /// Absent once the other end is closed. A keeper that starts no supervisor closes it at once.
    channel: Option<Channel<Notice, Notice>>,
    is_expected: bool,
    server: ServerName,
    log: Journal,
    /// The oldest first.
    pub denials: Vec<Denial>,
    ending: Option<Ending>,
}

impl Supervisor {
    /// Also returns the other end of the channel, for the keeper to pass on.
    pub fn new(launch: &Launch, places: &Places, echo: bool) -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let mode = launch.grant.as_ref().map(|grant| grant.mode);
        let supervisor = Self {
            channel: Some(Channel::new(ours)),
            is_expected: cfg!(target_os = "linux") && matches!(mode, Some(Mode::Supervised(_))),
            server: launch.name.clone(),
            log: Journal {
                path: places.server_log(&launch.name),
                echo,
            },
            denials: Vec::new(),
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
                Notice::Denied(denial) if self.denials.len() < MAX_DENIALS => {
                    self.log.say(denial.advice(&self.server));
                    self.denials.push(denial);
                }
                Notice::Denied(_) => {}
                Notice::Ended(ending) => self.ending = Some(ending),
            }
        }
        has_any
    }

    pub fn last_denial(&self) -> Option<&Denial> {
        self.denials.last()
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
