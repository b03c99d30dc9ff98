//! What a device reports as wrong with a server, as the error that callers get.

use broker_mcp::{Error, Json, Object, code};
use broker_schema::FailureKind;
use serde::{Deserialize, Serialize};

/// The member of an error's `data` that carries the failure, to clients and to other replicas.
const MEMBER: &str = "serverTrouble";

/// A daemon that sends no [`FailureKind`] is known to have refused a server only by this wording.
const UNTYPED_REFUSAL: &str = "server approve";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ServerFailure {
    /// The device's policy has no rule for it, and its owner can approve it.
    Refused,
    NotStarted,
    Stopped,
    Undelivered,
}

impl ServerFailure {
    pub(super) fn of_spawn(kind: Option<FailureKind>, report: &str) -> Self {
        match kind {
            Some(FailureKind::Unapproved) => Self::Refused,
            None if report.contains(UNTYPED_REFUSAL) => Self::Refused,
            _ => Self::NotStarted,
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

pub(super) fn full() -> Error {
    let why = "Too much is already waiting to go to the device, so this was not sent";
    Error::new(code::OVER_LIMIT, why)
}

pub(super) fn disconnected() -> Error {
    Error::unavailable("The device has disconnected, so this was not sent")
}
