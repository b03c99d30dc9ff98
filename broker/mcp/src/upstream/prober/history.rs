//! What a server's earlier processes have shown about its era.
//!
//! Some legacy servers exit when they get `server/discover`. But a server may also exit at its start
//! for a reason of its own, such as a missing key. So an exit is only a suspicion, and the next process
//! decides:
//!
//! | State | Greeted first | A greeting is accepted | It exits while being greeted |
//! |---|---|---|---|
//! | `Unknown` | modern | `Speaks` | `ProbeSuspected` |
//! | `ProbeSuspected` | legacy | `Speaks` | `Crashing` |
//! | `Crashing` | legacy | `Unknown` if that was the legacy one, else `Speaks` | `Crashing` |
//! | `Speaks` | that era | `Speaks` | unchanged |
//!
//! Only `Speaks` is stored.

use crate::Era;

#[derive(Clone, Copy, PartialEq)]
pub enum History {
    Unknown,
    /// The last process exited after it was sent `server/discover`.
    ProbeSuspected,
    /// A process exited after `initialize` too, so the exits say nothing about the era. That greeting
    /// still comes first, because it can't be what keeps the server from coming up.
    Crashing,
    /// This era's greeting has been accepted.
    Speaks(Era),
}

impl History {
    pub fn first_era(self) -> Era {
        match self {
            Self::Unknown => Era::Modern,
            Self::ProbeSuspected | Self::Crashing => Era::Legacy,
            Self::Speaks(era) => era,
        }
    }

    pub fn after_accepting(self, era: Era) -> Self {
        match (self, era) {
            // It may speak the modern era as well, which its next process is asked.
            (Self::Crashing, Era::Legacy) => Self::Unknown,
            _ => Self::Speaks(era),
        }
    }

    pub fn after_exiting_on_a_greeting(self) -> Self {
        match self {
            Self::Unknown => Self::ProbeSuspected,
            Self::ProbeSuspected | Self::Crashing => Self::Crashing,
            Self::Speaks(_) => self,
        }
    }
}
