//! How either end says that something went wrong.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::lenient::{null_as_default, unknown_as_absent};
use crate::{ProcessId, RequestId, ServerId};

/// A failure of one call, of one server or, without `server_id`, of the connection.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "json-schema", derive(schemars::JsonSchema))]
pub struct TunnelError {
    pub server_id: Option<ServerId>,
    /// The call that failed, if the error is about one.
    pub related_jsonrpc_id: Option<RequestId>,
    pub code: ErrorCode,
    /// For people to read. No program should depend on its wording.
    #[serde(default, deserialize_with = "null_as_default")]
    pub message: String,
    /// With `spawn_failed`: the same value as in the `server_spawn_result` before it.
    #[serde(
        default,
        deserialize_with = "unknown_as_absent",
        skip_serializing_if = "Option::is_none"
    )]
    pub failure_kind: Option<FailureKind>,
    /// With `instances`: the process that the error is about, if it is about one.
    #[serde(
        default,
        deserialize_with = "unknown_as_absent",
        skip_serializing_if = "Option::is_none"
    )]
    pub process: Option<ProcessId>,
}

/// What a `tunnel_error` reports.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "json-schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum ErrorCode {
    /// Follows a failed `server_spawn_result`.
    SpawnFailed,
    /// The process has ended, and every call in flight with it.
    ServerOffline,
    /// The named call was not delivered: the server is down, or its queue is full.
    ServerUnavailable,
    /// The server stopped reading, and is being restarted.
    ServerUnresponsive,
    /// A message was dropped for its size. The call is named if its id could be read.
    FrameTooLarge,
    /// A code that broker doesn't send, such as `stdio_tunnel_disabled`.
    #[serde(untagged)]
    Other(String),
}

/// Writes the code as it is on the wire.
impl fmt::Display for ErrorCode {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(formatter)
    }
}

/// Why a device did not start a server. This is broker's addition to the protocol, so other daemons
/// leave it out and other backends ignore it. A value that the receiver doesn't know counts as absent.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "json-schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum FailureKind {
    /// Refused: no rule of the device's policy matches the server. Its owner can approve it.
    Unapproved,
    /// Refused: the server's id is not a valid name, or differs from its `name`.
    BadName,
    /// Refused: the rule doesn't admit the value that a placeholder was given.
    BadValue,
    /// Refused: one of the rule's placeholders has no value.
    MissingValue,
    /// Refused: the device has too many servers, or this one's description or values are too large.
    OverLimit,
    /// The policy allows the server, but its process could not be started.
    NotStarted,
    /// With `instances`: the server has all that it may have. It can have another once one is stopped.
    TooManyInstances,
    /// The same for all of the device's servers together.
    TooManyProcesses,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Control, Frame};

    fn parse(text: &str) -> Control {
        match Frame::parse(text) {
            Ok(Frame::Control(control)) => control,
            _ => panic!("not a control frame: {text}"),
        }
    }

    /// The kind that each of the two frames is read to have, when `member` is added to it.
    fn kinds(member: &str) -> [Option<FailureKind>; 2] {
        let frames = [
            r#""type":"server_spawn_result","server_id":"s","ok":false"#,
            r#""type":"tunnel_error","server_id":"s","code":"spawn_failed""#,
        ];
        frames.map(|members| match parse(&format!("{{{members}{member}}}")) {
            Control::ServerSpawnResult { failure_kind, .. }
            | Control::TunnelError(TunnelError { failure_kind, .. }) => failure_kind,
            other => panic!("read as {other:?}"),
        })
    }

    #[test]
    fn a_known_kind_is_read_and_any_other_value_is_absent() {
        assert_eq!(
            kinds(r#","failure_kind":"unapproved""#),
            [Some(FailureKind::Unapproved); 2]
        );
        assert_eq!(kinds(""), [None; 2]);
        for value in ["null", r#""out_of_ink""#, "7", r#"{"a":[1]}"#] {
            let member = format!(r#","failure_kind":{value}"#);
            assert_eq!(kinds(&member), [None; 2], "{value}");
        }
    }

    #[test]
    fn a_frame_without_a_kind_is_written_without_the_member() {
        for text in [
            r#"{"type":"server_spawn_result","server_id":"s","ok":true,"error":null}"#,
            r#"{"type":"tunnel_error","server_id":"s","related_jsonrpc_id":1,"code":"server_unavailable","message":""}"#,
        ] {
            assert_eq!(parse(text).to_json(), text);
        }
    }

    #[test]
    fn a_code_keeps_its_spelling_whether_or_not_we_know_it() {
        for (text, code) in [
            ("frame_too_large", ErrorCode::FrameTooLarge),
            ("disabled", ErrorCode::Other("disabled".into())),
        ] {
            let json = serde_json::Value::from(text);
            assert_eq!(ErrorCode::deserialize(&json).unwrap(), code);
            assert_eq!(serde_json::to_value(&code).unwrap(), json);
            assert_eq!(code.to_string(), text);
        }
    }
}
