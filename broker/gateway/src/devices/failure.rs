//! What a device reports as wrong with a server, as the error that callers get.

use broker_mcp::{Error, Json, Object, Upstream, code};
use broker_schema::{ErrorCode, FailureKind, TunnelError};
use broker_text::secrets::quotes_a_credential;
use serde::{Deserialize, Serialize};

use super::ServerState;

pub(super) const NOT_LISTED: &str = "Its tools could not be listed";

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

    /// The state of a server that is down with this error.
    pub(super) fn state_after(error: &Error) -> ServerState {
        match Self::of(error) {
            Some(Self::Refused) => ServerState::Refused,
            _ => ServerState::Failed,
        }
    }

    /// For a caller who may not read the device's report.
    pub fn without_report(self, server: &str) -> Error {
        self.error(server, "its owner can see why on the dashboard")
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

pub(super) fn is_death(failure: &TunnelError) -> bool {
    matches!(
        failure.code,
        ErrorCode::ServerOffline | ErrorCode::ServerUnresponsive
    )
}

/// Ends the call that `failure` is about, if there is one.
pub(super) fn fail_call(upstream: &Upstream, server: &str, failure: &TunnelError) {
    let Some(id) = &failure.related_jsonrpc_id else {
        return;
    };
    let message = &failure.message;
    let error = match failure.code {
        ErrorCode::FrameTooLarge => Error::new(code::OVER_LIMIT, format!("{message:.2000}")),
        _ => ServerFailure::Undelivered.error(server, message),
    };
    upstream.fail(&Json::of(id), error);
}

/// A server's own error, for its status. That may quote a secret, and only the device knows those. So
/// for a server `with_secrets` the text stays in the device's log, where it is masked. The gateway can't
/// have the device mask a text for it, since that would let a backend test its guesses.
pub(super) fn quote(what: &str, error: &Error, with_secrets: Option<&str>) -> String {
    let text = error.to_string();
    let code = error.code();
    let is_ours = matches!(code, code::UNAVAILABLE | code::TIMED_OUT | code::OVER_LIMIT);
    match with_secrets {
        Some(server) if !is_ours => format!(
            "{what}, with error {code}. Its text may quote a secret, so read it on the device: \
             broker ctl logs {server}"
        ),
        _ if quotes_a_credential(&text) => {
            format!("{what}, with error {code}, whose text seems to quote a credential")
        }
        _ => format!("{what}: {text:.2000}"),
    }
}

pub(super) fn full() -> Error {
    let why = "Too much is already waiting to go to the device, so this was not sent";
    Error::new(code::OVER_LIMIT, why)
}

pub(super) fn disconnected() -> Error {
    Error::unavailable("The device has disconnected, so this was not sent")
}
