//! The little that the tunnel reads inside an MCP message: its id, so that an error can name the call
//! that it is about, and its method.

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

/// A longer id counts as absent, since an id is repeated in an error, which must stay a small frame.
const MAX_ID: usize = 1 << 10;

/// How much of each end of a large message is searched for the id of the call that it answers.
const SEARCHED_END: usize = 128;

/// A JSON-RPC id.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "json-schema", derive(schemars::JsonSchema))]
#[serde(untagged)]
pub enum RequestId {
    Integer(i64),
    Text(String),
}

/// The top-level members that tell a request, a notification and a reply apart.
#[derive(Deserialize)]
struct Members {
    #[serde(default, deserialize_with = "repeatable_id")]
    id: Option<RequestId>,
    method: Option<String>,
    result: Option<IgnoredAny>,
    error: Option<IgnoredAny>,
}

/// An id that is too long, or neither a string nor an integer, must not hide the other members.
fn repeatable_id<'de, D: Deserializer<'de>>(from: D) -> Result<Option<RequestId>, D::Error> {
    let text = <&RawValue>::deserialize(from)?.get();
    if text.len() > MAX_ID {
        return Ok(None);
    }
    Ok(serde_json::from_str(text).ok())
}

/// The id of a message that awaits an answer.
pub fn id_of_call(message: &str) -> Option<RequestId> {
    let members: Members = serde_json::from_str(message).ok()?;
    let is_reply = members.result.is_some() || members.error.is_some();
    if is_reply { None } else { members.id }
}

/// The method of a request or a notification.
pub fn method_of(message: &str) -> Option<String> {
    serde_json::from_str::<Members>(message).ok()?.method
}

/// Whether `message` is a reply with an error.
pub fn is_error(message: &[u8]) -> bool {
    serde_json::from_slice::<Members>(message).is_ok_and(|members| members.error.is_some())
}

/// The id of the call that `message` cancels, if it is a cancellation.
pub fn id_of_cancelled(message: &str) -> Option<RequestId> {
    #[derive(Deserialize)]
    struct Notification {
        method: String,
        params: Params,
    }
    #[derive(Deserialize)]
    struct Params {
        #[serde(rename = "requestId", deserialize_with = "repeatable_id")]
        call: Option<RequestId>,
    }

    let notification: Notification = serde_json::from_str(message).ok()?;
    let is_cancellation = notification.method == "notifications/cancelled";
    notification.params.call.filter(|_| is_cancellation)
}

/// The id of a reply that was too large to keep, from its first and last bytes. SDKs write the id
/// either before the result or after it, so it is in one of the two.
///
/// Each end is cut at a comma and given the brace that it lacks. What results is a JSON object only
/// if that comma was between two top-level members, so an `id` inside the result is never taken.
pub fn id_of_cut_reply(head: &[u8], tail: &[u8]) -> Option<RequestId> {
    let opening = head.iter().position(|&byte| byte == b'{')?;
    let ends = [leading_members(&head[opening..]), trailing_members(tail)];
    // With a method it is the server's own request, whose id names none of the backend's calls.
    if ends.iter().flatten().any(|end| end.method.is_some()) {
        return None;
    }
    ends.into_iter().flatten().find_map(|end| end.id)
}

/// The id of a large reply, found without reading what lies between its ends.
pub fn id_of_large_reply(message: &[u8]) -> Option<RequestId> {
    if message.len() < 8 * SEARCHED_END {
        return None;
    }
    let tail = &message[message.len() - SEARCHED_END..];
    id_of_cut_reply(&message[..SEARCHED_END], tail)
}

/// As many of an object's first members as are whole in `head`.
fn leading_members(head: &[u8]) -> Option<Members> {
    commas(head)
        .rev()
        .find_map(|comma| parse_joined(&head[..comma], b"}"))
}

/// As many of an object's last members as are whole in `tail`.
fn trailing_members(tail: &[u8]) -> Option<Members> {
    commas(tail).find_map(|comma| parse_joined(b"{", &tail[comma + 1..]))
}

fn commas(bytes: &[u8]) -> impl DoubleEndedIterator<Item = usize> {
    (0..bytes.len()).filter(|&at| bytes[at] == b',')
}

fn parse_joined(first: &[u8], second: &[u8]) -> Option<Members> {
    serde_json::from_slice(&[first, second].concat()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(head: &str, tail: &str) -> Option<RequestId> {
        id_of_cut_reply(head.as_bytes(), tail.as_bytes())
    }

    #[test]
    fn only_a_replys_own_id_is_found_at_either_end() {
        assert_eq!(
            id(
                r#"{"jsonrpc":"2.0","id":4,"result":{"id":1,"a":"x"#,
                r#"x","id":2}}"#
            ),
            Some(RequestId::Integer(4))
        );
        assert_eq!(
            id(
                r#"{"result":{"id":1,"a":"x"#,
                r#"x"},"id":"a,b","jsonrpc":"2.0"}"#
            ),
            Some(RequestId::Text("a,b".into()))
        );
        assert_eq!(id(r#"{"result":{"id":1,"a":"x"#, r#"x","id":2}}"#), None);
        assert_eq!(
            id(
                r#"{"method":"sampling/createMessage","params":{"#,
                r#"x"},"id":0}"#
            ),
            None
        );
    }

    #[test]
    fn an_id_that_cannot_be_repeated_hides_no_method() {
        for id in [
            format!("{:?}", "x".repeat(MAX_ID)),
            "1.5".into(),
            "[[]]".into(),
        ] {
            let call = format!(r#"{{"id":{id},"method":"initialize"}}"#);
            assert_eq!(
                (id_of_call(&call), method_of(&call)),
                (None, Some("initialize".into()))
            );
        }
    }

    #[test]
    fn a_reply_or_notification_is_no_call() {
        assert_eq!(
            id_of_call(r#"{"id":0,"method":"ping"}"#),
            Some(RequestId::Integer(0))
        );
        assert_eq!(
            [r#"{"id":0,"result":{}}"#, r#"{"method":"x"}"#].map(id_of_call),
            [None, None]
        );
    }
}
