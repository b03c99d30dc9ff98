//! `is_object` agrees with serde_json, and what it accepts can't break out of its envelope.
#![no_main]

use broker_schema::{Frame, is_object, mcp_frame};
use serde_json::value::RawValue;

fn serde_reads_an_object(text: &str) -> bool {
    serde_json::from_str::<&RawValue>(text).is_ok_and(|value| value.get().starts_with('{'))
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Ok(text) = str::from_utf8(input) else {
        return;
    };
    match Frame::parse(text) {
        Ok(Frame::Mcp { frame, .. }) => assert!(serde_reads_an_object(frame)),
        Ok(Frame::Control(control)) => assert!(Frame::parse(&control.to_json()).is_ok()),
        Err(_) => {}
    }
    // Vectorised code takes another path once a string fills a register.
    for message in [
        text,
        &format!(r#"{{"a":{text}}}"#),
        &format!(r#"{{"a":"{text}{:70}"}}"#, ""),
    ] {
        assert_eq!(
            is_object(message),
            serde_reads_an_object(message),
            "{message:?}"
        );
        if is_object(message) {
            let wrapped = mcp_frame("s", message);
            let Ok(Frame::Mcp {
                server_id, frame, ..
            }) = Frame::parse(&wrapped)
            else {
                panic!("{wrapped:?}")
            };
            assert_eq!((&*server_id, frame), ("s", message.trim_ascii()));
        }
    }
});
