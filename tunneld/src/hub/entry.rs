//! The states of one server, and where its messages go in each.
//!
//! | [`Phase`] | Process | Its stdin | Entered at |
//! |---|---|---|---|
//! | `Down` | None | | The start; `Ended` |
//! | `Running` | Alive | Open | `Started` or `Resumed`, with pipes |
//! | `Stopping` | Alive, and may still reply | Closed | `Stopping`; the backend removes or disables it |
//!
//! | Unsettled requests | Phase | A message is | When the last is settled, those held are |
//! |---|---|---|---|
//! | None | `Running` | Written | |
//! | None | `Down`, `Stopping` | Refused | |
//! | Some | `Running` | Held | Written |
//! | Some | `Down`, `Stopping` | Held | Refused |
//!
//! Messages are held because frames apply in order. One that follows a new description or new values
//! is meant for the process that comes of them, and must not reach the one that is being replaced.
//!
//! With the `instances` extension no process is attached here: `pump::instances` has them.
//!
//! In any state, a message is refused if it is over a limit or was meant for a process that has died.

use broker_schema::limit;

use super::events::{Backlog, Change, Delivery, Report, Step, Undeliverable};
use super::process_identity::ProcessIdentity;

/// A server may have this much waiting even when the device is at its limit, so that other servers'
/// backlogs can't fail its small calls.
const GUARANTEED_ROOM: usize = 64 << 10;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Down,
    Running,
    Stopping,
}

/// What the hub knows of one server.
#[derive(Default)]
pub struct Entry {
    phase: Phase,
    /// Whether the backend wants it running. That holds in any phase, and whatever the policy says.
    wanted: bool,
    /// Our `Want` and `Store` requests that the spawner has yet to answer, each with one `Settled`.
    unsettled: u32,
    identity: ProcessIdentity,
}

impl Entry {
    pub fn is_wanted(&self) -> bool {
        self.wanted
    }

    pub fn is_running_and_announced(&self) -> bool {
        self.phase == Phase::Running && !self.identity.missed_announcement()
    }

    /// There is nothing left to remember.
    pub fn is_vacant(&self) -> bool {
        !self.wanted && self.phase == Phase::Down && self.unsettled == 0
    }

    pub fn route(&mut self, message: &str, backlog: Backlog) -> Delivery {
        let delivery = self.route_by_guess(message);
        check_room(message, backlog).map_or_else(Delivery::Refuse, |()| delivery)
    }

    fn route_by_guess(&mut self, message: &str) -> Delivery {
        if !self.identity.admits(message) {
            Delivery::Refuse(Undeliverable::NeedsHandshake)
        } else if self.unsettled > 0 {
            Delivery::Hold
        } else if self.phase == Phase::Running {
            Delivery::Write
        } else {
            Delivery::Refuse(Undeliverable::NotRunning)
        }
    }

    /// The spawner has been asked to run it.
    pub fn want(&mut self) {
        self.wanted = true;
        self.unsettled += 1;
        self.identity.wanted_again();
    }

    /// The spawner has been given values for it.
    pub fn store(&mut self) {
        self.unsettled += 1;
    }

    /// The backend's hello left it out. If it has a process, the spawner's `Stopping` follows.
    pub fn unwant(&mut self) {
        self.wanted = false;
    }

    /// The backend has removed or disabled it, so no later message may reach its process.
    pub fn dismiss<P>(&mut self) -> Vec<Step<P>> {
        self.wanted = false;
        self.close_input()
    }

    pub fn announced(&mut self, flushed: bool) {
        self.identity.announced(flushed);
    }

    pub fn apply<P>(&mut self, change: Change<P>) -> Vec<Step<P>> {
        match change {
            Change::Resumed { pipes, mid_line } => {
                self.wanted = true;
                self.identity.resumed();
                let mut steps = self.attach(pipes);
                if mid_line && self.phase == Phase::Running {
                    steps.push(Step::EndLine);
                }
                steps
            }
            Change::InstanceResumed => {
                self.wanted = true;
                Vec::new()
            }
            Change::Started { pipes } => {
                // The report is first, so that the backend hears of a process before its first line.
                let mut steps = vec![Step::Report(Report::Started)];
                steps.extend(self.attach(pipes));
                steps
            }
            Change::Failed(failure) => vec![Step::Report(Report::Failed(failure))],
            Change::Stopping => self.close_input(),
            Change::Ended { why } => {
                let mut steps = self.close_input();
                self.phase = Phase::Down;
                match why {
                    Some(_) => self.identity.ended_unasked(),
                    None => self.identity.ended_as_asked(),
                }
                steps.push(Step::Report(Report::Ended { why }));
                steps
            }
            Change::Settled => self.settle(),
        }
    }

    /// Without pipes the process is of no use to us, and the phase stays as it is.
    fn attach<P>(&mut self, pipes: Option<P>) -> Vec<Step<P>> {
        let Some(pipes) = pipes else {
            return Vec::new();
        };
        self.phase = Phase::Running;
        vec![Step::Attach(pipes)]
    }

    fn close_input<P>(&mut self) -> Vec<Step<P>> {
        if self.phase != Phase::Running {
            return Vec::new();
        }
        self.phase = Phase::Stopping;
        vec![Step::CloseInput]
    }

    fn settle<P>(&mut self) -> Vec<Step<P>> {
        self.unsettled = self.unsettled.saturating_sub(1);
        if self.unsettled > 0 {
            return Vec::new();
        }
        let missed_announcement = self.identity.take_missed_announcement();
        match self.phase {
            Phase::Running if missed_announcement => {
                vec![Step::WriteHeld, Step::Report(Report::Started)]
            }
            Phase::Running => vec![Step::WriteHeld],
            Phase::Down | Phase::Stopping => vec![Step::RefuseHeld],
        }
    }
}

/// Whether `message` is within the limits on what may wait for a process.
pub fn check_room(message: &str, backlog: Backlog) -> Result<(), Undeliverable> {
    if message.len() > limit::FRAME {
        Err(Undeliverable::TooLarge)
    } else if !has_room(backlog, message.len()) {
        Err(Undeliverable::QueueFull)
    } else {
        Ok(())
    }
}

fn has_room(backlog: Backlog, bytes: usize) -> bool {
    let for_server = backlog.server + bytes;
    let for_device = backlog.device + bytes;
    for_server <= GUARANTEED_ROOM
        || (for_server <= limit::BUFFERED_PER_SERVER && for_device <= limit::BUFFERED_PER_DEVICE)
}
