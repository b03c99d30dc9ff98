//! An id found in the ends of a reply is that reply's own, or an error would end the wrong call.
#![no_main]

use broker_schema::{RequestId, id_of_cut_reply};
use serde_json::Value;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    // The first two bytes choose how much of each end is kept.
    let [head_size, tail_size, bytes @ ..] = input else {
        return;
    };
    let id_from_ends = |line: &[u8]| {
        let head = &line[..line.len().min((*head_size).into())];
        let tail = &line[line.len().saturating_sub((*tail_size).into())..];
        id_of_cut_reply(head, tail)
    };
    // Any bytes at all must not make it panic.
    id_from_ends(bytes);

    let result = serde_json::from_slice(bytes)
        .unwrap_or_else(|_| Value::from(String::from_utf8_lossy(bytes)));
    for reply in [
        format!(r#"{{"id":7,"result":{result}}}"#),
        format!(r#"{{"result":{result},"id":7}}"#),
    ] {
        let id = id_from_ends(reply.as_bytes());
        assert!(matches!(id, None | Some(RequestId::Integer(7))), "{reply}");
    }
});
