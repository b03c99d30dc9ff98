//! What the spawner and a keeper say to each other.

use broker_disk::Denial;
use broker_ipc::Message;
use broker_policy::{Launch, LaunchDetails};
use broker_sandbox::MemorySize;
use serde::{Deserialize, Serialize};

/// The spawner's only message. It comes with the server's stdin, stdout and stderr, and a socket
/// for its supervisor's [`Notice`]s. To stop the server the spawner closes the channel, which also
/// happens by itself if the spawner dies.
#[derive(Serialize, Deserialize)]
pub struct Order(pub(crate) LaunchDetails);

impl From<&Launch> for Order {
    fn from(launch: &Launch) -> Self {
        Self(LaunchDetails::clone(launch))
    }
}

impl Message for Order {
    const MAX_BYTES: usize = 8 << 20;
    const MAX_DESCRIPTORS: usize = 4;
}

#[derive(Serialize, Deserialize)]
pub enum Report {
    Started {
        pid: i32,
    },
    /// The keeper's last message: no descendant is left.
    Ended(Ending),
}

impl Message for Report {
    const MAX_BYTES: usize = 64 << 10;
}

/// What a supervisor tells the spawner. It reads what the server chooses, so nothing here is more
/// than text to show.
#[derive(Serialize, Deserialize)]
pub enum Notice {
    /// The spawner acknowledges one or more of these with a single byte.
    Denied { denial: Denial, is_routine: bool },
    /// Its keeper's report is then about the supervisor itself.
    Ended(Ending),
}

impl Message for Notice {
    const MAX_BYTES: usize = 64 << 10;
}

/// How a server ended. Its text completes a sentence that begins with the server's name.
#[derive(Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum Ending {
    #[error("{program} could not be started: {cause}")]
    NotStarted { program: String, cause: String },
    #[error("exited with status {0}")]
    Exited(i32),
    /// With the signal's name. A real-time signal has none.
    #[error("was ended by {}", .0.as_deref().unwrap_or("a signal"))]
    Signalled(Option<String>),
    #[error("was ended for using more memory than its cap, `memory = \"{0}\"`")]
    OverMemory(MemorySize),
    #[error("was ended for having more processes than its cap, `processes = {0}`")]
    OverProcesses(u32),
    #[error("lost its supervisor")]
    LostSupervisor,
}
