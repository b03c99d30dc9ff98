//! What the spawner and the scrubber say to each other.

use broker_ipc::Message;
use broker_sandbox::{Account, Grant};
use broker_text::Secret;
use broker_text::name::ServerName;
use serde::{Deserialize, Serialize};

/// One process's stderr. The spawner never uses an id twice.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct StreamId(pub u64);

#[derive(Serialize, Deserialize)]
pub enum Command {
    /// Sent first, and once: become this account, and confine yourself.
    Start(Account),
    /// Read the pipe that comes with this, which doesn't block.
    Open {
        id: StreamId,
        secrets: Vec<Secret>,
        /// An earlier scrubber has read from the pipe, and may have stopped inside a secret.
        is_resumed: bool,
    },
    /// A line that the server printed on stdout and that is no message. With `is_cut`, this is
    /// only its start.
    StrayLine {
        id: StreamId,
        line: String,
        is_cut: bool,
    },
    /// Read what is left, forget the stream, and answer with [`Output::Closed`]. With `sandboxed`,
    /// also look for a path that the server's grant lacks.
    Close {
        id: StreamId,
        sandboxed: Option<(ServerName, Box<Grant>)>,
    },
}

impl Message for Command {
    const MAX_BYTES: usize = 8 << 20;
    const MAX_DESCRIPTORS: usize = 1;
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Output {
    /// Lines for the stream's log, with its secrets masked.
    Lines(StreamId, Vec<String>),
    Closed(Summary),
    /// The scrubber can't go on, for this reason.
    Failed(String),
}

impl Message for Output {
    const MAX_BYTES: usize = 1 << 20;
}

/// What may be said beyond this machine about how a process ended.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Summary {
    /// Its last lines: masked, escaped, and without any that seems to quote a credential.
    pub tail: Vec<String>,
    /// A sentence with the command that grants the path which it was denied.
    pub hint: Option<String>,
}
