//! An id found in the ends of a reply is that reply's own, or an error would end the wrong call.
#![no_main]

use broker_schema::id_of_cut_reply;
use serde_json::{Value, json};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [head, tail, bytes @ ..] = input else {
        return;
    };
    let id = |bytes: &[u8]| {
        let (head, tail) = (
            bytes.len().min((*head).into()),
            bytes.len().saturating_sub((*tail).into()),
        );
        id_of_cut_reply(&bytes[..head], &bytes[tail..]).map(|id| json!(id))
    };
    id(bytes);
    let result = serde_json::from_slice(bytes)
        .unwrap_or_else(|_| Value::from(String::from_utf8_lossy(bytes)));
    for reply in [
        format!(r#"{{"id":7,"result":{result}}}"#),
        format!(r#"{{"result":{result},"id":7}}"#),
    ] {
        assert!(id(reply.as_bytes()).is_none_or(|id| id == 7), "{reply}");
    }
});
