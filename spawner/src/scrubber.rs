//! The spawner's side of the log scrubber: handing it pipes, and appending what comes back.
//!
//! We keep a copy of each pipe and never read it. If the scrubber dies, the servers' output waits
//! in those pipes for the next one.

use std::collections::BTreeMap;
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use broker_ipc::signals::wait;
use broker_policy::Launch;
use broker_sandbox::Account;
use broker_scrubber::{Command, Output, StreamId, Summary};
use broker_text::Secret;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::PollFd;
use nix::unistd::Pid;

use crate::helper::{Helper, Kind};
use crate::journal::Journal;

/// A scrubber that takes longer than this to close a stream has been stopped, and is replaced.
const CLOSE_LIMIT: Duration = Duration::from_secs(2);
/// A scrubber is started at most this often.
const RESTART_INTERVAL: Duration = Duration::from_secs(1);
/// With this many commands unsent, stray lines are dropped rather than kept in our memory.
const MAX_BACKLOG: usize = 512;

/// One process's stderr, and where its lines go.
pub struct Stream {
    pub pipe: PipeReader,
    pub secrets: Vec<Secret>,
    pub journal: Journal,
    /// Put before each line.
    pub prefix: &'static str,
}

/// A pipe for a process's stderr. The scrubber must never block on it.
pub fn pipe() -> io::Result<(PipeReader, PipeWriter)> {
    let (reader, writer) = io::pipe()?;
    fcntl(&reader, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    Ok((reader, writer))
}

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error(transparent)]
    Channel(#[from] broker_ipc::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("{0}")]
    Reported(String),
    #[error("it stopped answering")]
    Silent,
}

pub struct Scrubber {
    helper: Option<Helper<Command, Output>>,
    account: Account,
    /// Where the scrubber's own failures are logged.
    journal: Journal,
    streams: BTreeMap<StreamId, Stream>,
    next_id: u64,
    next_start: Instant,
}

impl Scrubber {
    pub fn start(account: Account, journal: Journal) -> Self {
        let now = Instant::now();
        let mut scrubber = Self {
            helper: None,
            account,
            journal,
            streams: BTreeMap::new(),
            next_id: 0,
            next_start: now,
        };
        scrubber.tend(now);
        scrubber
    }

    pub fn pid(&self) -> Option<Pid> {
        self.helper.as_ref().map(Helper::pid)
    }

    pub fn poll_fd(&self) -> Option<PollFd<'_>> {
        self.helper.as_ref().map(|helper| helper.channel.poll_fd())
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.helper.is_none().then_some(self.next_start)
    }

    /// Appends the lines that have come, and starts a scrubber if there is none.
    pub fn tend(&mut self, now: Instant) {
        if self.helper.is_none() && self.next_start <= now {
            self.next_start = now + RESTART_INTERVAL;
            self.attempt(Self::start_helper);
        }
        self.attempt(Self::receive);
    }

    pub fn open(&mut self, stream: Stream) -> StreamId {
        let id = StreamId(self.next_id);
        self.next_id += 1;
        self.streams.insert(id, stream);
        self.attempt(|scrubber| scrubber.hand_over(id, false));
        id
    }

    /// Logs a line that a server printed on its stdout.
    pub fn stray_line(&mut self, id: StreamId, line: String, is_cut: bool) {
        if self
            .helper
            .as_ref()
            .is_some_and(|helper| helper.channel.backlog() < MAX_BACKLOG)
        {
            self.attempt(|scrubber| {
                scrubber.send(&Command::StrayLine { id, line, is_cut }, vec![])
            });
        }
    }

    /// Logs the rest of a stream whose process has ended. Given the server's `launch`, the summary
    /// may have a hint. This waits for the scrubber, so that the log is whole when the end is reported.
    pub fn close(&mut self, id: StreamId, launch: Option<&Launch>) -> Summary {
        let sandboxed =
            launch.and_then(|launch| Some((launch.name.clone(), Box::new(launch.grant.clone()?))));
        let summary = self.attempt(|scrubber| {
            scrubber.send(&Command::Close { id, sandboxed }, vec![])?;
            scrubber.await_summary()
        });
        self.streams.remove(&id);
        summary.unwrap_or_default()
    }

    /// Runs `step`. After any fault the scrubber is killed, to be replaced in `tend`.
    fn attempt<T>(&mut self, step: impl FnOnce(&mut Self) -> Result<T, Fault>) -> Option<T> {
        match step(self) {
            Ok(outcome) => Some(outcome),
            Err(fault) => {
                self.helper = None;
                self.journal.say(format!("the log scrubber ended: {fault}"));
                None
            }
        }
    }

    fn start_helper(&mut self) -> Result<(), Fault> {
        let first = Command::Start(self.account.clone());
        self.helper = Some(Helper::start(Kind::Scrubber, None, &first, vec![])?);
        for id in self.streams.keys().copied().collect::<Vec<_>>() {
            self.hand_over(id, true)?;
        }
        Ok(())
    }

    fn hand_over(&mut self, id: StreamId, is_resumed: bool) -> Result<(), Fault> {
        let stream = &self.streams[&id];
        let pipe = stream.pipe.as_fd().try_clone_to_owned()?;
        let secrets = stream.secrets.clone();
        self.send(
            &Command::Open {
                id,
                secrets,
                is_resumed,
            },
            vec![pipe],
        )
    }

    fn send(&mut self, command: &Command, descriptors: Vec<OwnedFd>) -> Result<(), Fault> {
        if let Some(helper) = &mut self.helper {
            helper.channel.send(command, descriptors)?;
        }
        Ok(())
    }

    /// Appends the lines that have come, and returns a summary if one came with them.
    fn receive(&mut self) -> Result<Option<Summary>, Fault> {
        let Some(helper) = &mut self.helper else {
            return Ok(None);
        };
        helper.channel.flush()?;
        let mut closed = None;
        for (output, _) in helper.channel.receive_some()? {
            match output {
                Output::Lines(id, lines) => {
                    if let Some(Stream {
                        journal, prefix, ..
                    }) = self.streams.get(&id)
                    {
                        journal.append(lines.iter().map(|line| format!("{prefix}{line}")));
                    }
                }
                Output::Closed(summary) => closed = Some(summary),
                Output::Failed(why) => return Err(Fault::Reported(why)),
            }
        }
        Ok(closed)
    }

    fn await_summary(&mut self) -> Result<Summary, Fault> {
        let deadline = Instant::now() + CLOSE_LIMIT;
        while let Some(channel) = self.poll_fd() {
            wait(&mut [channel], Some(deadline))?;
            if let Some(summary) = self.receive()? {
                return Ok(summary);
            }
            if Instant::now() >= deadline {
                return Err(Fault::Silent);
            }
        }
        Ok(Summary::default())
    }
}
