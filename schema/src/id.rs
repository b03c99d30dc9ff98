//! Finding which call a message belongs to, for an error about that message.

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::RequestId;

/// An id is repeated in an error, which must stay a small frame.
const MAX_ID: usize = 1 << 10;

#[derive(Deserialize)]
struct Members {
    #[serde(default, deserialize_with = "short_id")]
    id: Option<RequestId>,
    method: Option<String>,
    result: Option<IgnoredAny>,
    error: Option<IgnoredAny>,
}

fn short_id<'de, D: Deserializer<'de>>(from: D) -> Result<Option<RequestId>, D::Error> {
    let text = <&RawValue>::deserialize(from)?.get();
    Ok(Some(text)
        .filter(|text| text.len() <= MAX_ID)
        .and_then(|text| serde_json::from_str(text).ok()))
}

/// The id of a message that awaits an answer.
pub fn id_of_call(message: &str) -> Option<RequestId> {
    let members: Members = serde_json::from_str(message).ok()?;
    members
        .id
        .filter(|_| members.result.is_none() && members.error.is_none())
}

pub fn method_of(message: &str) -> Option<String> {
    serde_json::from_str::<Members>(message).ok()?.method
}

/// The id of a reply of which only the two ends were kept. SDKs write it at one end or the other.
pub fn id_of_cut_reply(head: &[u8], tail: &[u8]) -> Option<RequestId> {
    // Cut at a comma and closed with a brace, an end parses only if that comma was at the top level.
    let commas = |bytes: &[u8]| {
        (0..bytes.len())
            .filter(|&at| bytes[at] == b',')
            .collect::<Vec<_>>()
    };
    let head = &head[head.iter().position(|&byte| byte == b'{')?..];
    let parse = |parts: [&[u8]; 2]| serde_json::from_slice::<Members>(&parts.concat()).ok();
    let first = commas(head)
        .into_iter()
        .rev()
        .find_map(|at| parse([&head[..at], b"}"]));
    let last = commas(tail)
        .into_iter()
        .find_map(|at| parse([b"{", &tail[at + 1..]]));
    let ends = [first, last].into_iter().flatten().collect::<Vec<_>>();
    // A server's own request has an id too, which is none of the backend's.
    ends.iter()
        .all(|end| end.method.is_none())
        .then(|| ends.into_iter().find_map(|end| end.id))?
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
