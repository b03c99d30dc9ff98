//! All that tunneld and the spawner can say to each other.

use std::collections::BTreeSet;

use broker_policy::{Desired, Values};
use serde::{Deserialize, Serialize};

use crate::Message;

/// Both processes must be of one release: the encoding has no field names.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// From tunneld, and so from whoever controls the network. None of these names a path to open, widens
/// the policy or asks for a stored value.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Request {
    /// Sent once, first. `None` means that there is no credential.
    Hello(Option<Identity>),
    Connection {
        state: ConnectionState,
        error: Option<String>,
    },
    /// The backend greeted us: stop every server but these.
    KeepOnly(BTreeSet<String>),
    /// Run this server if the policy allows it. Answered by one [`Event::Settled`].
    Want(Desired),
    /// Stop a server, and with `forget` delete the values that the backend sent for it.
    Drop { server: String, forget: bool },
    /// Merge values into the store, and restart the server. Answered by one [`Event::Settled`].
    Store { server: String, values: Values },
    /// The server has stopped reading its input.
    Unresponsive { server: String },
    /// A line of its output that is no message, for its log.
    Noise { server: String, line: String },
    /// Whether a line of its input may be half written, should we die now.
    Writing { server: String, torn: bool },
}

impl Message for Request {
    const MAX_BYTES: usize = 256 << 10;
}

/// From the spawner.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Event {
    /// Sent first. Carries the log pipe and, if the token came by flag or variable, its sealed file.
    Welcome {
        version: String,
    },
    /// A server that outlived the last tunneld. Carries its stdin and stdout.
    Resumed {
        server: String,
        torn: bool,
    },
    /// Every running server has been named.
    Ready,
    /// A new process. Carries its stdin and stdout.
    Started {
        server: String,
    },
    Failed {
        server: String,
        error: String,
    },
    /// Close the server's stdin: it is being stopped.
    Stopping {
        server: String,
    },
    /// The process tree is gone. `why` is absent if the backend asked for that.
    Ended {
        server: String,
        why: Option<String>,
    },
    /// One request about this server has had its whole effect.
    Settled {
        server: String,
    },
}

impl Message for Event {
    const MAX_BYTES: usize = 1 << 20;
    const MAX_DESCRIPTORS: usize = 2;
}

/// Whom this device is to which backend. Stored values belong to one backend, installation and device.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub backend_url: String,
    pub installation: String,
    pub device_id: String,
    pub device_label: String,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ConnectionState {
    #[default]
    Starting,
    Connected,
    Reconnecting,
    NeedsReauth,
    NeedsUpgrade,
}
