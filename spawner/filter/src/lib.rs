//! The tool filter: a process in the pipes of a server whose rule has `tools`.
//!
//! It parses what the network sent, so it is confined and holds only the pipes. It has neither a
//! keeper's power to signal nor the server's secrets, and it writes no file: it reports each call
//! and each change of the pins to the spawner, which records them.
#![forbid(unsafe_code)]

mod access;
mod guard;
mod messages;
mod pinning;
mod relay;
mod strict;

pub use guard::{Guard, Verdict};
pub use messages::{Finding, Findings, Outcome, Setup};
pub use relay::{Error, run};
