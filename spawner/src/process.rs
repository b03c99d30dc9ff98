//! One launch of one server, as the spawner holds it: its keeper, its filter, its pipes and its log.

use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};
use std::{fmt, io};

use broker_disk::{Places, audit};
use broker_ipc::ProcessId;
use broker_keeper::{Ending, Order, Report};
use broker_policy::Launch;
use broker_scrubber::StreamId;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde_json::json;

use crate::filter::Filter;
use crate::helper::{Helper, Kind};
use crate::journal::Journal;
use crate::process_id;
use crate::scrubber::{self, Scrubber, Stream};
use crate::start::{Pipes, StartError, check_spare_descriptors};
use crate::supervisor::Supervisor;

/// A keeper needs 3.4 s at most to end a tree. One that takes longer has itself been stopped or has
/// hung, and we do its work.
const STOP_LIMIT: Duration = Duration::from_secs(4);

pub const SETTINGS_CHANGED: &str = "its settings on the device changed";

pub enum Change {
    Started,
    /// Follow this with [`Process::finish`].
    Ended,
}

pub struct Process {
    pub id: ProcessId,
    pub launch: Launch,
    /// The server's own, once it has started.
    pub pid: Option<Pid>,
    pub filter: Option<Filter>,
    pub supervisor: Supervisor,
    pub stderr: StreamId,
    /// tunneld's last word on whether it has written half a line to the server.
    pub mid_line: bool,
    places: Places,
    /// Absent once it has ended.
    keeper: Option<Helper<Order, Report>>,
    /// Our copies, which let the server outlive a tunneld. Closed when it is stopped.
    pipes: Option<Pipes>,
    /// Copies for tunneld, made beforehand so that a server which has started can always be reached.
    first_copies: Vec<OwnedFd>,
    /// From the keeper's last report, if it lived to send that.
    ending: Option<Ending>,
    /// Set once it is being stopped.
    give_up_at: Option<Instant>,
}

impl Process {
    /// With `echo`, its stderr is also shown on ours.
    pub fn start(
        launch: Launch,
        places: &Places,
        scrubber: &mut Scrubber,
        echo: bool,
    ) -> Result<Self, StartError> {
        check_spare_descriptors()?;
        let (stdin, input) = io::pipe().map_err(StartError::Pipes)?;
        let (output, stdout) = io::pipe().map_err(StartError::Pipes)?;
        let (log_pipe, stderr) = scrubber::pipe().map_err(StartError::Pipes)?;
        let pipes = Pipes {
            input: input.into(),
            output: output.into(),
        };
        let (filter, pipes) = match &launch.tools {
            Some(tools) => {
                let log = stderr.try_clone().map_err(StartError::Pipes)?;
                let (filter, pipes) = Filter::start(&launch, tools, places, pipes, log.into())?;
                (Some(filter), pipes)
            }
            None => (None, pipes),
        };
        let first_copies = pipes.copy().map_err(StartError::Pipes)?;
        let (supervisor, notices) =
            Supervisor::new(&launch, places, echo).map_err(StartError::Pipes)?;
        let descriptors = vec![stdin.into(), stdout.into(), stderr.into(), notices];
        let keeper = Helper::start(
            Kind::Keeper,
            Some(&launch.name),
            &Order::from(&launch),
            descriptors,
        )
        .map_err(StartError::Keeper)?;
        let stderr = scrubber.open(Stream {
            pipe: log_pipe,
            secrets: launch.secrets.clone(),
            journal: Journal {
                path: places.server_log(&launch.name),
                echo,
            },
            prefix: "",
        });
        Ok(Self {
            id: process_id::next(),
            launch,
            pid: None,
            filter,
            supervisor,
            stderr,
            mid_line: false,
            places: places.clone(),
            keeper: Some(keeper),
            pipes: Some(pipes),
            first_copies,
            ending: None,
            give_up_at: None,
        })
    }

    /// Its stdin and stdout, for the tunneld that is told of its start. Empty if it is being stopped.
    pub fn take_first_copies(&mut self) -> Vec<OwnedFd> {
        std::mem::take(&mut self.first_copies)
    }

    /// The same for a later tunneld.
    pub fn copy_pipes(&self) -> io::Result<Vec<OwnedFd>> {
        self.pipes.as_ref().map_or(Ok(Vec::new()), Pipes::copy)
    }

    pub fn take_pipes(&mut self) -> Option<Pipes> {
        self.first_copies.clear();
        self.pipes.take()
    }

    /// Closes our end of its input, and tells its keeper to end it.
    pub fn stop(&mut self) {
        self.take_pipes();
        self.give_up_at.get_or_insert(Instant::now() + STOP_LIMIT);
        if let Some(keeper) = &self.keeper {
            let _ = keeper.channel.socket().shutdown(Shutdown::Write);
        }
    }

    /// Why it has to be replaced, if a new process would be started as `launch`.
    pub fn why_outdated(&self, launch: &Launch) -> Option<&'static str> {
        if *launch != self.launch {
            return Some(SETTINGS_CHANGED);
        }
        let has_old_pins = self.filter.as_ref().is_some_and(Filter::is_outdated);
        has_old_pins.then_some("its owner approved new tool definitions")
    }

    pub fn helpers(&self) -> impl Iterator<Item = Pid> {
        self.keeper
            .iter()
            .map(Helper::pid)
            .chain(self.filter.as_ref().and_then(Filter::pid))
    }

    /// Call [`advance`](Self::advance) when one of these is readable, or at the deadline.
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let keeper = self.keeper.iter().map(|keeper| keeper.channel.as_fd());
        keeper
            .chain(self.supervisor.descriptor())
            .chain(self.filter.as_ref().and_then(Filter::descriptor))
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.give_up_at
    }

    /// Takes in what its helpers have sent. Call it again after `Started`.
    pub fn advance(&mut self, now: Instant) -> Option<Change> {
        let is_overdue = self.give_up_at.is_some_and(|at| at <= now);
        if let Some(filter) = &mut self.filter {
            if is_overdue {
                filter.kill();
            }
            filter.receive();
            // Without its filter the server can't be reached. The filter also ends, and rightly,
            // when the server closes its output.
            if !filter.is_running() {
                self.stop();
            }
        }
        self.supervisor.receive();
        if let Some(keeper) = &mut self.keeper {
            match keeper.channel.receive() {
                Ok(None) if !is_overdue => return None,
                Ok(Some((Report::Started { pid }, _))) => {
                    self.record_start(pid);
                    return Some(Change::Started);
                }
                Ok(Some((Report::Ended(ending), _))) => {
                    self.ending = Some(self.supervisor.ending_of_server(ending))
                }
                // The keeper has hung or died.
                Ok(None) | Err(_) => {
                    if let Some(group) = self.pid {
                        let _ = killpg(group, Signal::SIGKILL);
                    }
                }
            }
            self.keeper = None;
            self.stop();
        }
        // After an orderly end, the filter may still be passing on the server's last reply.
        let is_draining =
            self.ending.is_some() && self.filter.as_ref().is_some_and(Filter::is_running);
        (!is_draining).then_some(Change::Ended)
    }

    fn record_start(&mut self, pid: i32) {
        self.pid = Some(Pid::from_raw(pid));
        let program = self.launch.program.to_string_lossy();
        let details =
            json!({"program": program, "pid": pid, "sandbox": self.launch.grant.is_some()});
        audit::event(&self.places, "launch", &self.launch.name, details);
    }

    /// Completes the log of a process that has ended, and says how it ended.
    pub fn finish(self, scrubber: &mut Scrubber) -> ExitReport {
        let summary = scrubber.close(self.stderr, Some(&self.launch));
        let name = &self.launch.name;
        let mut headline = match &self.ending {
            _ if self.filter.is_some_and(|filter| filter.has_failed) => {
                format!("{name} lost its tool filter.")
            }
            Some(ending @ Ending::NotStarted { .. }) => format!("{name}: {ending}."),
            Some(ending @ Ending::OverMemory(cap)) => format!(
                "{name} {ending}. To raise it, run on the device: broker ctl server grant {name} --memory {}",
                cap.doubled()
            ),
            Some(ending) => format!("{name} {ending}."),
            None => format!("{name} lost its keeper."),
        };
        // The supervisor knows what was denied. The scrubber can only guess it from the last output.
        let denied = self.supervisor.denials.advice_at_end();
        if let Some(hint) = denied.or(summary.hint) {
            headline = format!("{headline} {hint}");
        }
        ExitReport {
            headline,
            last_output: summary.tail,
            had_started: self.pid.is_some(),
            ending: self.ending,
        }
    }
}

/// How a process ended. Its text, with the last output, is what the backend is told.
pub struct ExitReport {
    /// What happened and what would mend it, on one line.
    pub headline: String,
    last_output: Vec<String>,
    pub had_started: bool,
    /// `None` if its keeper didn't live to end the tree: see [`crate::helper::end_orphans`].
    pub ending: Option<Ending>,
}

impl fmt::Display for ExitReport {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.headline)?;
        if !self.last_output.is_empty() {
            write!(
                formatter,
                "\nIts last output:\n{}",
                self.last_output.join("\n")
            )?;
        }
        Ok(())
    }
}
