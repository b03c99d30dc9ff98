//! The frames that tell the backend how a server fares, and their wording.

use broker_ipc::Failure;
use broker_schema::{
    Control, ErrorCode, FailureKind, Instances, Offer, ProcessId, RequestId, ServerId, TunnelError,
};
use broker_text::head;

use crate::hub::Undeliverable;

/// An id that was refused for its length is repeated only up to here.
const MAX_QUOTED_ID: usize = 256;

/// The process that a frame is from or about.
#[derive(Clone)]
pub struct Subject {
    pub server: ServerId,
    /// Absent for a server's one process, which the backend doesn't know by an id.
    pub instance: Option<ProcessId>,
}

impl Subject {
    /// Each has a lane of its own on the link, so that it holds up no other.
    pub fn lane(&self) -> String {
        match self.instance {
            Some(process) => format!("{} {process}", self.server),
            None => self.server.to_string(),
        }
    }
}

pub fn started(server: &ServerId) -> Control {
    Control::ServerSpawnResult {
        server_id: server.clone(),
        ok: true,
        error: None,
        failure_kind: None,
    }
}

/// The protocol has a failed start said twice: as the attempt's result, and then as an error.
pub fn not_started(server: &ServerId, failure: Failure) -> [Control; 2] {
    let server = ServerId::from(head(server, MAX_QUOTED_ID));
    let failure_kind = Some(on_the_wire(failure.kind));
    let result = Control::ServerSpawnResult {
        server_id: server.clone(),
        ok: false,
        error: Some(failure.message.clone()),
        failure_kind,
    };
    let error = Control::TunnelError(TunnelError {
        server_id: Some(server),
        related_jsonrpc_id: None,
        code: ErrorCode::SpawnFailed,
        message: failure.message,
        failure_kind,
        process: None,
    });
    [result, error]
}

/// The two enums are apart because the spawner doesn't link the wire types, and so that its messages can
/// change without changing the protocol.
pub fn on_the_wire(kind: broker_ipc::FailureKind) -> FailureKind {
    use broker_ipc::FailureKind as Ipc;

    match kind {
        Ipc::Unapproved => FailureKind::Unapproved,
        Ipc::BadName => FailureKind::BadName,
        Ipc::BadValue => FailureKind::BadValue,
        Ipc::MissingValue => FailureKind::MissingValue,
        Ipc::OverLimit => FailureKind::OverLimit,
        Ipc::NotStarted => FailureKind::NotStarted,
        Ipc::TooManyInstances => FailureKind::TooManyInstances,
        Ipc::TooManyProcesses => FailureKind::TooManyProcesses,
    }
}

pub fn offer(server: ServerId, offer: broker_ipc::Offer, running: Vec<ProcessId>) -> Control {
    let offer = Offer {
        revision: offer.revision,
        instances: match offer.instances {
            broker_ipc::Instances::Client => Instances::Client,
            broker_ipc::Instances::Session => Instances::Session,
            broker_ipc::Instances::Shared => Instances::Shared,
        },
        idle_seconds: offer.idle.map(|idle| idle.as_secs() as u32),
        is_pinned: offer.is_pinned,
        has_secrets: offer.has_secrets,
        is_shareable: offer.is_shareable,
    };
    Control::ServerOffer {
        server_id: server,
        offer,
        running,
    }
}

pub fn offline(subject: &Subject, why: String) -> Control {
    error(subject, None, ErrorCode::ServerOffline, why)
}

pub fn unresponsive(subject: &Subject, waiting: usize) -> Control {
    let server = &subject.server;
    let message = format!(
        "{server} has stopped reading, with {waiting} bytes waiting; it is being restarted"
    );
    error(subject, None, ErrorCode::ServerUnresponsive, message)
}

/// A call from the backend was not given to the server.
pub fn undelivered(subject: &Subject, call: RequestId, reason: Undeliverable) -> Control {
    let code = match reason {
        Undeliverable::TooLarge => ErrorCode::FrameTooLarge,
        _ => ErrorCode::ServerUnavailable,
    };
    let why = match reason {
        Undeliverable::TooLarge => "can't be sent a message over 64 MiB",
        Undeliverable::QueueFull => {
            "has too much input waiting (128 MiB for a server, 512 MiB for the device)"
        }
        Undeliverable::NeedsHandshake => "has stopped, and needs a new handshake",
        Undeliverable::NotRunning => "is not running",
        Undeliverable::ProcessEnded => "has stopped",
        Undeliverable::NotStarted => "could not be started",
    };
    let message = format!("{} {why}; the call was not delivered", subject.server);
    error(subject, Some(call), code, message)
}

/// A line from the server was not given to the backend. `call` is the one that it answered.
pub fn output_dropped(subject: &Subject, call: Option<RequestId>) -> Control {
    let server = &subject.server;
    let message = format!(
        "{server} wrote a message that was dropped: it is over 64 MiB, or the device has 512 MiB waiting"
    );
    error(subject, call, ErrorCode::FrameTooLarge, message)
}

fn error(subject: &Subject, call: Option<RequestId>, code: ErrorCode, message: String) -> Control {
    Control::TunnelError(TunnelError {
        server_id: Some(subject.server.clone()),
        related_jsonrpc_id: call,
        code,
        message,
        failure_kind: None,
        process: subject.instance,
    })
}
