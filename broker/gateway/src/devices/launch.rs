//! Which process a handshake was made with, in the form in which the store keeps that.

use broker_mcp::Json;
use broker_schema::{ProcessId, Server};
use parking_lot::Mutex;

use crate::secret;

pub struct Launch {
    /// A hash of the server's description. What we know of a server holds only while that is the same.
    /// For a device without process ids it also has to stand for the process.
    description: String,
    process: Mutex<Option<ProcessId>>,
}

impl Launch {
    pub fn new(server: &Server) -> Self {
        Self {
            description: secret::hash(&Json::of(server).text()),
            process: Mutex::new(None),
        }
    }

    /// The latest process that the device has named.
    pub fn process(&self) -> Option<ProcessId> {
        *self.process.lock()
    }

    pub fn set_process(&self, process: ProcessId) {
        *self.process.lock() = Some(process);
    }

    /// What is stored with a handshake of `process`.
    pub fn name(&self, process: Option<ProcessId>) -> String {
        match process {
            Some(process) => format!("{} {process}", self.description),
            None => self.description.clone(),
        }
    }

    /// Whether `name` is that of any process with this description.
    pub fn has_description_of(&self, name: &str) -> bool {
        name.starts_with(&self.description)
    }
}
