//! The log scrubber: the one process that reads what servers and tunneld print on stderr.
//!
//! That text is a stranger's, and the spawner may be root, so the spawner never parses it. The
//! scrubber cuts it into lines, masks the server's secrets, and sends the lines back to be
//! appended to the log. When a server has ended, it says which of the last lines are fit to leave
//! the machine, and which grant the server seems to have lacked.
//!
//! It is confined, and can open no file or socket.
#![forbid(unsafe_code)]

mod hint;
mod messages;
mod service;
mod stream;

pub use messages::{Command, Output, StreamId, Summary};
pub use service::{Error, run};
