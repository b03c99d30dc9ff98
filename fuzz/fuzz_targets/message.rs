//! The gateway's JSON scanner takes just the text that serde_json takes, and a message leaves as one line that
//! means what it meant.
#![no_main]

use broker_mcp::{Json, Message};
use serde_json::Value;
use serde_json::value::RawValue;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Ok(input) = str::from_utf8(input) else {
        return;
    };
    let as_result = format!(r#"{{"jsonrpc":"2.0","id":1,"result":{{"a":{input}}}}}"#);
    for text in [input, &as_result] {
        let is_json = serde_json::from_str::<&RawValue>(text).is_ok();
        assert_eq!(Json::parse(text).is_some(), is_json);

        let Ok(message) = Message::parse(text) else {
            continue;
        };
        let line = message.to_text().into_string();
        assert!(is_json && !line.contains(['\n', '\r']));
        assert!(serde_json::from_str::<&RawValue>(&line).is_ok());

        // serde_json can't hold every well-formed value: not 1e999, nor half a surrogate pair.
        let Ok(before) = serde_json::from_str::<Value>(text) else {
            continue;
        };
        let after: Value = serde_json::from_str(&line).unwrap();
        for (name, value) in after.as_object().unwrap() {
            // Absent params, and a result of null, are written as an empty object.
            let is_filled_in = before[name].is_null() && *value == serde_json::json!({});
            assert!(is_filled_in || before[name] == *value, "{name}");
        }
    }
});
