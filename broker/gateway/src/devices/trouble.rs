//! What a device reports as wrong with a server, as the error that callers get.

use broker_mcp::{Error, Json, Object};
use serde::{Deserialize, Serialize};

/// The member of an error's `data` that carries it, to other replicas too.
const MEMBER: &str = "serverTrouble";

/// The tunnel has no code for a refusal. A device's policy names this command in it.
const REFUSAL: &str = "server approve";

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Trouble {
    Refused,
    NotStarted,
    Stopped,
    Undelivered,
}

impl Trouble {
    pub(super) fn of_spawn(report: &str) -> Self {
        if report.contains(REFUSAL) {
            Self::Refused
        } else {
            Self::NotStarted
        }
    }

    pub fn of(error: &Error) -> Option<Self> {
        error.0.child("data").get(MEMBER)?.read()
    }

    /// The device's `report` may quote anything that the server printed.
    pub fn error(self, server: &str, report: &str) -> Error {
        let what = match self {
            Self::Refused => "was refused",
            Self::NotStarted => "could not be started",
            Self::Stopped => "has stopped",
            Self::Undelivered => "did not get the call",
        };
        let data = Object::new().with(MEMBER, Json::of(&self));
        Error::unavailable(format!("Server {server} {what}: {report:.16000}")).with_data(data)
    }
}
