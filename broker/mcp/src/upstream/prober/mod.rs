//! Finding out which era a server speaks, without harming it. No I/O: events go in, and actions come
//! out.
//!
//! Each era has its *greeting*: `server/discover` in the modern one and `initialize` in the legacy
//! one. The *first* greeting is that of the era that worked before, or else the modern one, since a
//! server that speaks both would settle for the legacy one. The *second* is the other era's. A server
//! may answer the wrong greeting with an error, ignore it, or exit.
//!
//! | State | Event | Action | Next state |
//! |---|---|---|---|
//! | any | opened, with a stored legacy handshake | check | `CheckingStored` |
//! | any | opened otherwise | first greeting | `AwaitingFirst` |
//! | `CheckingStored` | check passed | open as stored | `Idle` |
//! | | check failed | first greeting | `AwaitingFirst` |
//! | `AwaitingFirst` | first accepted | open | `Idle` |
//! | | first refused | second greeting | `FirstRefused` |
//! | | the wire failed | give up | |
//! | | deadline | second greeting | `AwaitingBoth` |
//! | `AwaitingBoth` | first accepted | | `FirstAccepted` |
//! | | first refused | | `FirstRefused` |
//! | | second accepted | open | `Idle` |
//! | | second refused | | `SecondRefused` |
//! | `FirstAccepted` | second accepted | open in the second era | `Idle` |
//! | | second refused, or deadline | open in the first era | `Idle` |
//! | `FirstRefused` | second accepted | open | `Idle` |
//! | | second refused | give up | |
//! | `SecondRefused` | first accepted | open | `Idle` |
//! | | first refused, or deadline | give up | |
//! | `CheckingAssumed` | check passed | open as assumed | `Idle` |
//! | | check failed | refuse | `Idle` |
//! | any | stopped | | `Idle` |
//!
//! [`history`] has what carries over from one process to the next.
//!
//! To *give up* is to refuse, unless the process was running before: a legacy server refuses a second
//! `initialize`. Its stored handshake is then used after all, and an assumed one is checked in
//! `CheckingAssumed`. A *check* is a request that a legacy server answers only once it is initialized.

mod history;
#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

use self::history::History;
use super::Handshake;
use crate::{Era, Error, Method, Revision, code};

/// How long a greeting may go unanswered before it is taken to have been ignored.
const PATIENCE: Duration = Duration::from_secs(3);
/// The same, for a server that has answered that greeting before and is probably slow to start.
const LONG_PATIENCE: Duration = Duration::from_secs(90);

/// What it means when a greeting gets no answer.
#[derive(Clone, Copy, PartialEq)]
pub enum WireKind {
    /// On stdio, the server may have ignored it.
    MayStaySilent,
    /// Over HTTP, every request ends in an answer or a failure, so the server is still at work.
    ReportsFailures,
}

/// What the shell must do next.
#[derive(Debug)]
pub enum Action {
    /// Send this era's greeting, and report its outcome with [`Prober::greeted`].
    Greet(Era),
    /// Send this request, and report with [`Prober::checked`] whether it succeeded.
    Check(Method),
    /// The server is open.
    Open {
        handshake: Handshake,
        /// It has just accepted `initialize`, so it must be sent `notifications/initialized`.
        confirm: bool,
    },
    /// The server can't be opened.
    Refuse(Error),
}

enum State {
    Idle,
    CheckingStored(Handshake),
    AwaitingFirst {
        deadline: Option<Instant>,
    },
    AwaitingBoth,
    /// The second greeting is on its way too, and a server that accepts it has switched to that era.
    FirstAccepted {
        handshake: Handshake,
        deadline: Instant,
    },
    FirstRefused(Error),
    SecondRefused {
        error: Error,
        deadline: Instant,
    },
    /// `error` is why the greetings failed.
    CheckingAssumed {
        assumed: Handshake,
        error: Error,
    },
}

/// Opens each process of one server in turn, and remembers what worked.
pub struct Prober {
    wire: WireKind,
    state: State,
    history: History,
    /// What a process that was already running is thought to have said before.
    earlier: Option<Handshake>,
}

impl Prober {
    pub fn new(known: Option<Era>, wire: WireKind) -> Self {
        Self {
            wire,
            state: State::Idle,
            history: known.map_or(History::Unknown, History::Speaks),
            earlier: None,
        }
    }

    /// The era to greet first at the server's next start, if that is known.
    pub fn known_era(&self) -> Option<Era> {
        match self.history {
            History::Speaks(era) => Some(era),
            _ => None,
        }
    }

    /// Another process of the server has shown that it speaks `era`.
    pub fn learn(&mut self, era: Era) {
        self.history = History::Speaks(era);
    }

    /// What was given to [`Self::open`] for the present process.
    pub fn earlier(&self) -> Option<&Handshake> {
        self.earlier.as_ref()
    }

    /// When [`Self::tick`] is due.
    pub fn deadline(&self) -> Option<Instant> {
        match self.state {
            State::AwaitingFirst { deadline } => deadline,
            State::FirstAccepted { deadline, .. } | State::SecondRefused { deadline, .. } => {
                Some(deadline)
            }
            _ => None,
        }
    }

    /// Begins to open a process. `earlier` is given for one that may have been opened before.
    pub fn open(&mut self, earlier: Option<Handshake>, now: Instant) -> Action {
        self.earlier = earlier;
        match self.earlier_legacy() {
            Some(stored) if !stored.is_assumed() => {
                let check = check_for(&stored);
                self.state = State::CheckingStored(stored);
                check
            }
            _ => self.greet_first(now),
        }
    }

    /// The greeting of `era` was answered, or could not be sent.
    pub fn greeted(
        &mut self,
        era: Era,
        answer: Result<Handshake, Error>,
        now: Instant,
    ) -> Option<Action> {
        if era == self.history.first_era() {
            self.first_answered(answer, now)
        } else {
            self.second_answered(answer, now)
        }
    }

    fn first_answered(&mut self, answer: Result<Handshake, Error>, now: Instant) -> Option<Action> {
        let first = self.history.first_era();
        match (self.take_state(), answer) {
            (State::AwaitingFirst { .. } | State::SecondRefused { .. }, Ok(handshake)) => {
                Some(self.accept(handshake, first))
            }
            // A failure of the wire says nothing of the era. Trying the other greeting could also make
            // `broker connect` start a second login.
            (State::AwaitingFirst { .. }, Err(error)) if self.is_wire_failure(&error) => {
                Some(self.give_up(error))
            }
            (State::AwaitingFirst { .. }, Err(error)) => {
                self.state = State::FirstRefused(error);
                Some(Action::Greet(first.other()))
            }
            (State::AwaitingBoth, Ok(handshake)) => self.wait_in(State::FirstAccepted {
                handshake,
                deadline: now + PATIENCE,
            }),
            (State::AwaitingBoth, Err(error)) => self.wait_in(State::FirstRefused(error)),
            (State::SecondRefused { error: second, .. }, Err(first)) => {
                Some(self.give_up(more_telling(first, second)))
            }
            (unchanged, _) => self.wait_in(unchanged),
        }
    }

    fn second_answered(
        &mut self,
        answer: Result<Handshake, Error>,
        now: Instant,
    ) -> Option<Action> {
        let first = self.history.first_era();
        match (self.take_state(), answer) {
            (State::AwaitingBoth | State::FirstRefused(_), Ok(handshake)) => {
                Some(self.accept(handshake, first.other()))
            }
            (State::AwaitingBoth, Err(error)) => self.wait_in(State::SecondRefused {
                error,
                deadline: now + PATIENCE,
            }),
            // Either way the first greeting works, and next time it is given longer to.
            (State::FirstAccepted { .. }, Ok(handshake))
            | (State::FirstAccepted { handshake, .. }, Err(_)) => {
                Some(self.accept(handshake, first))
            }
            (State::FirstRefused(first), Err(second)) => {
                Some(self.give_up(more_telling(first, second)))
            }
            (unchanged, _) => self.wait_in(unchanged),
        }
    }

    /// The request of [`Action::Check`] was answered, or could not be sent.
    pub fn checked(&mut self, passed: bool, now: Instant) -> Option<Action> {
        match (self.take_state(), passed) {
            (State::CheckingStored(stored), true) => Some(carry_on_with(stored)),
            (State::CheckingStored(_), false) => Some(self.greet_first(now)),
            (State::CheckingAssumed { assumed, .. }, true) => Some(carry_on_with(Handshake {
                version: Revision::LATEST_LEGACY.to_string(),
                ..assumed
            })),
            (State::CheckingAssumed { error, .. }, false) => Some(Action::Refuse(error)),
            (unchanged, _) => self.wait_in(unchanged),
        }
    }

    /// Time has passed. Before the [`Self::deadline`], this does nothing.
    pub fn tick(&mut self, now: Instant) -> Option<Action> {
        if now < self.deadline()? {
            return None;
        }
        let first = self.history.first_era();
        match self.take_state() {
            State::AwaitingFirst { .. } => {
                self.state = State::AwaitingBoth;
                Some(Action::Greet(first.other()))
            }
            State::FirstAccepted { handshake, .. } => Some(self.accept(handshake, first)),
            State::SecondRefused { error, .. } => Some(self.give_up(error)),
            unchanged => self.wait_in(unchanged),
        }
    }

    /// The process has exited. Returns whether the modern greeting is suspected of causing that, in
    /// which case the next process is greeted with `initialize`.
    pub fn exited(&mut self) -> bool {
        let was_greeted = !matches!(self.state, State::Idle | State::CheckingStored(_));
        if was_greeted {
            self.history = self.history.after_exiting_on_a_greeting();
        }
        self.stop();
        was_greeted && self.history == History::ProbeSuspected
    }

    /// The process is gone or out of reach, for a reason that says nothing of its era.
    pub fn stop(&mut self) {
        self.state = State::Idle;
        self.earlier = None;
    }

    /// A modern process needs no earlier handshake: it answers `server/discover` at any time.
    fn earlier_legacy(&self) -> Option<Handshake> {
        let earlier = self.earlier.as_ref()?;
        (earlier.era() == Era::Legacy).then(|| earlier.clone())
    }

    fn is_wire_failure(&self, error: &Error) -> bool {
        self.wire == WireKind::ReportsFailures && error.code() == code::UNAVAILABLE
    }

    /// Leaves `Idle` in its place, which is where a transition that opens or refuses ends.
    fn take_state(&mut self) -> State {
        std::mem::replace(&mut self.state, State::Idle)
    }

    fn wait_in(&mut self, state: State) -> Option<Action> {
        self.state = state;
        None
    }

    fn greet_first(&mut self, now: Instant) -> Action {
        let patience = match (self.wire, self.history) {
            (WireKind::ReportsFailures, _) => None,
            (WireKind::MayStaySilent, History::Unknown) => Some(PATIENCE),
            (WireKind::MayStaySilent, History::Speaks(Era::Modern)) => Some(LONG_PATIENCE),
            // It has been sent `initialize`. It is only slow, and `server/discover` might make it exit.
            (WireKind::MayStaySilent, _) => None,
        };
        self.state = State::AwaitingFirst {
            deadline: patience.map(|patience| now + patience),
        };
        Action::Greet(self.history.first_era())
    }

    /// The greeting of `era` was accepted. If both were, `era` is the first's and `handshake` the second's.
    fn accept(&mut self, handshake: Handshake, era: Era) -> Action {
        self.history = self.history.after_accepting(era);
        Action::Open {
            confirm: handshake.era() == Era::Legacy,
            handshake,
        }
    }

    /// No greeting was accepted.
    fn give_up(&mut self, error: Error) -> Action {
        match self.earlier_legacy() {
            None => Action::Refuse(error),
            Some(assumed) if assumed.is_assumed() => {
                let check = check_for(&assumed);
                self.state = State::CheckingAssumed { assumed, error };
                check
            }
            Some(stored) => carry_on_with(stored),
        }
    }
}

/// A server may answer `ping` before it is initialized, so a listing is preferred.
fn check_for(handshake: &Handshake) -> Action {
    Action::Check(if handshake.has(&["tools"]) {
        Method::ListTools
    } else {
        Method::Ping
    })
}

/// Opens a process that has had its handshake before.
fn carry_on_with(handshake: Handshake) -> Action {
    Action::Open {
        handshake,
        confirm: false,
    }
}

/// Of the refusals of both greetings, the one that says more than "wrong era".
fn more_telling(first: Error, second: Error) -> Error {
    let is_wrong_era = |error: &Error| {
        matches!(
            error.code(),
            code::METHOD_NOT_FOUND | code::VERSION_UNSUPPORTED
        )
    };
    if is_wrong_era(&second) && !is_wrong_era(&first) {
        first
    } else {
        second
    }
}
