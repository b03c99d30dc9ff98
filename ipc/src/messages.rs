//! All that tunneld and the spawner can say to each other.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use broker_disk::state::{ConnectionState, Identity};
use broker_disk::{SecretVariables, Values};
use serde::de::IntoDeserializer;
use serde::{Deserialize, Serialize};

use crate::Message;

/// Both processes must be of one release, because the encoding has no field names.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// From tunneld, and so from whoever controls the network. None of these names a path to open,
/// widens the policy or asks for a stored value. No name in them has been checked.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Request {
    /// Sent first, and once. `None` means that there is no credential.
    Hello(Option<Identity>),
    /// How the connection to the backend is doing, for `state.json`.
    Connection {
        state: ConnectionState,
        error: Option<String>,
    },
    /// The backend has greeted us: stop every server but these.
    KeepOnly(BTreeSet<String>),
    /// Run this server if the policy allows it. Answered by one [`Event::Settled`].
    Want(DesiredServer),
    /// Stop a server, and with `forget` delete the values that the backend sent for it.
    Drop {
        server: String,
        forget: bool,
    },
    /// Add to a server's stored values, and restart it, if its rule admits them. Answered by one
    /// [`Event::Settled`].
    Store {
        server: String,
        values: Values,
    },
    /// Replace this process, which is of no use any more.
    Unresponsive {
        server: String,
        process: ProcessId,
        symptom: Symptom,
    },
    /// A line of the server's stdout that is no message, for its log.
    StrayLine {
        server: String,
        process: ProcessId,
        line: String,
        /// This is only the start of the line, so it may end in the first part of a secret.
        is_cut: bool,
    },
    /// Whether tunneld is part way through writing a line to the server. If it dies then, the next
    /// tunneld must end that line before it writes another.
    Writing {
        server: String,
        process: ProcessId,
        mid_line: bool,
    },
    /// Delete the stored values of every server but these. A server's number tells it from an earlier one
    /// of the same name.
    KeepValues(BTreeMap<String, u64>),
    /// Change a server's stored values, and restart it if they then differ. Answered by one
    /// [`Event::ValuesEdited`] with the same `request`.
    EditValues {
        request: u64,
        server: String,
        set: Values,
        unset: Vec<String>,
    },
    /// As `Want`, but start no process yet. Answered also by [`Event::Offered`] or [`Event::Failed`].
    WantOnDemand(DesiredServer),
    /// Start one more process of a server that is wanted on demand. Answered by
    /// [`InstanceNews::Started`] or [`InstanceNews::Failed`].
    StartInstance {
        server: String,
        request: InstanceRequest,
    },
    StopInstance {
        server: String,
        process: ProcessId,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct InstanceRequest {
    /// The answer quotes it.
    pub number: u64,
    /// Whom the process is for, only to be shown. Absent if it is no one client's.
    pub client: Option<String>,
    /// The backend's id for the user whose home it is to have. Absent for the owner.
    pub colleague: Option<String>,
}

impl Message for Request {
    const MAX_BYTES: usize = 256 << 10;
}

/// Names one process. The spawner never gives an id twice, so a request that was meant for a process which
/// has ended can't act on its successor.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessId(pub u64);

/// How a process that still runs has shown that it is stuck.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Symptom {
    NotReading,
    ClosedOutput,
    /// The backend has had no answer from it, even to a ping.
    NotAnswering,
}

/// A server as the backend describes it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct DesiredServer {
    pub id: String,
    pub name: String,
    pub command: String,
    pub args: Vec<String>,
    pub env: SecretVariables,
    pub working_dir: Option<String>,
}

/// From the spawner.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Event {
    /// Sent first. Carries the log pipe and, if the token came by flag or variable, its sealed file.
    Welcome {
        version: String,
    },
    /// A server that outlived the last tunneld. Carries its stdin and stdout. `mid_line` is the
    /// last that [`Request::Writing`] said of it.
    Resumed {
        server: String,
        process: ProcessId,
        mid_line: bool,
    },
    /// Every running server has been named in a `Resumed`.
    Ready,
    /// A new process. Carries its stdin and stdout.
    Started {
        server: String,
        process: ProcessId,
    },
    /// No process was started.
    Failed {
        server: String,
        failure: Failure,
    },
    /// Close the server's stdin: it is being stopped.
    Stopping {
        server: String,
        process: ProcessId,
    },
    /// The process tree is gone. `why` is absent if the backend asked for that.
    Ended {
        server: String,
        process: ProcessId,
        why: Option<String>,
    },
    /// One request about this server has had its whole effect.
    Settled {
        server: String,
    },
    /// The edit is on the disk, or was refused and has changed nothing.
    ValuesEdited {
        request: u64,
        server: String,
        refusal: Option<String>,
        /// The names that have a value now.
        names: Vec<String>,
        /// The names that its rule lets the backend set.
        admitted: Vec<String>,
        is_restarting: bool,
    },
    /// Advice on what the server's sandbox has denied: on the latest denials that its rule has not
    /// lifted, and on those of just now, each with whether runtimes cause it as a matter of course.
    Denials {
        server: String,
        /// The instance that was denied something just now, if any.
        process: Option<ProcessId>,
        standing: Vec<String>,
        fresh: Vec<(String, bool)>,
    },
    /// Instances of the server may be asked for. It is sent again whenever the offer changes, until a
    /// [`Event::Failed`] withdraws it.
    Offered {
        server: String,
        offer: Offer,
        running: Vec<ProcessId>,
    },
    Instance {
        server: String,
        news: InstanceNews,
    },
    /// The owner wants to see this server's messages. Carries the FIFO to write them to.
    Trace {
        server: String,
    },
}

/// The terms on which a server's rule lets it run.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    /// It changes with whatever may change the server's lists.
    pub revision: u64,
    pub instances: Instances,
    /// Absent if an instance is never stopped for being idle.
    pub idle: Option<Duration>,
    pub is_pinned: bool,
    pub has_secrets: bool,
    pub is_shareable: bool,
}

/// Who gets a process of their own.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Instances {
    #[default]
    Client,
    Session,
    Shared,
}

impl fmt::Display for Instances {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(formatter)
    }
}

impl FromStr for Instances {
    type Err = serde::de::value::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::deserialize(text.into_deserializer())
    }
}

/// As the [`Event`]s of the same names, for one instance.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum InstanceNews {
    Started {
        request: u64,
        process: ProcessId,
        /// tunneld is to log the first errors with which the process answers. This is set if it has
        /// secrets and was started for no particular client.
        logs_errors: bool,
    },
    Resumed {
        process: ProcessId,
        mid_line: bool,
    },
    Failed {
        request: u64,
        failure: Failure,
    },
    Stopping {
        process: ProcessId,
    },
    Ended {
        process: ProcessId,
        why: Option<String>,
    },
}

impl Message for Event {
    const MAX_BYTES: usize = 1 << 20;
    const MAX_DESCRIPTORS: usize = 2;
}

/// Why a server was not started. Programs act on `kind`, and `message` is only for people.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
}

impl Failure {
    pub fn new(kind: FailureKind, message: impl ToString) -> Self {
        Self {
            kind,
            message: message.to_string(),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum FailureKind {
    /// No rule matches. The server waits for its owner's approval.
    Unapproved,
    /// The id is no valid name, or differs from the name.
    BadName,
    /// A placeholder's value is not one that the rule admits.
    BadValue,
    /// A placeholder has no value.
    MissingValue,
    /// The description, the values or the number of servers is past the device's limit.
    OverLimit,
    /// The policy allows it, but it could not be started. The spawner tries again.
    NotStarted,
    /// The server has all the instances that it may have.
    TooManyInstances,
    /// The device has all the processes that it may have.
    TooManyProcesses,
}
