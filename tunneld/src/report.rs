//! The frames that tell the backend how a server fares, and their wording.

use broker_ipc::Failure;
use broker_schema::{Control, ErrorCode, FailureKind, ProcessId, RequestId, ServerId, TunnelError};
use broker_text::head;

use crate::hub::Undeliverable;

/// An id that was refused for its length is repeated only up to here.
const MAX_QUOTED_ID: usize = 256;

/// `process` is given only to a backend with the `process_ids` extension, here and below.
pub fn started(server: &ServerId, process: Option<ProcessId>, already_running: bool) -> Control {
    Control::ServerSpawnResult {
        server_id: server.clone(),
        ok: true,
        error: None,
        failure_kind: None,
        process,
        already_running,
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
        process: None,
        already_running: false,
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
fn on_the_wire(kind: broker_ipc::FailureKind) -> FailureKind {
    use broker_ipc::FailureKind as Ipc;

    match kind {
        Ipc::Unapproved => FailureKind::Unapproved,
        Ipc::BadName => FailureKind::BadName,
        Ipc::BadValue => FailureKind::BadValue,
        Ipc::MissingValue => FailureKind::MissingValue,
        Ipc::OverLimit => FailureKind::OverLimit,
        Ipc::NotStarted => FailureKind::NotStarted,
    }
}

pub fn offline(server: &ServerId, process: Option<ProcessId>, why: String) -> Control {
    about_process(server, process, ErrorCode::ServerOffline, why)
}

pub fn unresponsive(server: &ServerId, process: Option<ProcessId>, waiting: usize) -> Control {
    let message = format!(
        "{server} has stopped reading, with {waiting} bytes waiting; it is being restarted"
    );
    about_process(server, process, ErrorCode::ServerUnresponsive, message)
}

/// A call from the backend was not given to the server.
pub fn undelivered(server: &ServerId, call: RequestId, reason: Undeliverable) -> Control {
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
    let message = format!("{server} {why}; the call was not delivered");
    error(server, Some(call), code, message)
}

/// A line from the server was not given to the backend. `call` is the one that it answered.
pub fn output_dropped(server: &ServerId, call: Option<RequestId>) -> Control {
    let message = format!(
        "{server} wrote a message that was dropped: it is over 64 MiB, or the device has 512 MiB waiting"
    );
    error(server, call, ErrorCode::FrameTooLarge, message)
}

fn about_process(
    server: &ServerId,
    process: Option<ProcessId>,
    code: ErrorCode,
    message: String,
) -> Control {
    Control::TunnelError(TunnelError {
        server_id: Some(server.clone()),
        related_jsonrpc_id: None,
        code,
        message,
        failure_kind: None,
        process,
    })
}

fn error(server: &ServerId, call: Option<RequestId>, code: ErrorCode, message: String) -> Control {
    Control::TunnelError(TunnelError {
        server_id: Some(server.clone()),
        related_jsonrpc_id: call,
        code,
        message,
        failure_kind: None,
        process: None,
    })
}
