//! What the spawner and a filter say to each other.

use broker_disk::stored::Pins;
use broker_ipc::Message;
use broker_policy::Tools;
use broker_sandbox::Account;
use broker_text::name::ServerName;
use serde::{Deserialize, Serialize};

/// Room for the largest pins, and for what goes with them.
const MAX_MESSAGE: usize = 12 << 20;

/// The spawner's only message. It comes with five pipes: to the server, from the server, from the
/// client, to the client, and to the server's log.
#[derive(Serialize, Deserialize)]
pub struct Setup {
    pub server: ServerName,
    pub tools: Tools,
    pub pins: Pins,
    pub account: Account,
}

impl Message for Setup {
    const MAX_BYTES: usize = MAX_MESSAGE;
    const MAX_DESCRIPTORS: usize = 5;
}

/// All that the filter has found since its last message.
#[derive(Serialize, Deserialize)]
pub struct Findings(pub Vec<Finding>);

impl Message for Findings {
    const MAX_BYTES: usize = MAX_MESSAGE;
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Finding {
    /// A tool call has ended.
    Call {
        tool: String,
        outcome: Outcome,
        milliseconds: u64,
    },
    /// A listing has changed the pins to these.
    Pins(Pins),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Ok,
    Error,
    Refused,
    Cancelled,
    /// The server ended first, or the call had no id to match its reply by.
    Unknown,
}
