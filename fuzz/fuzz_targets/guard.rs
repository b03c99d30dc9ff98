//! Read by another parser, nothing that the tool filter lets through calls or lists a denied tool.
#![no_main]

use broker_filter::{Guard, Verdict};
use broker_policy::Tools;
use broker_schema::is_object;
use serde_json::Value;

/// Every member that a parser which ignores case could take for `key`.
fn members<'a>(value: &'a Value, key: &'a str) -> impl Iterator<Item = &'a Value> {
    let alike = move |(name, value): (&String, _)| name.eq_ignore_ascii_case(key).then_some(value);
    value.as_object().into_iter().flatten().filter_map(alike)
}

fn is_denied(tool: &Value) -> bool {
    members(tool, "name")
        .filter_map(Value::as_str)
        .any(|name| name.trim().starts_with("write"))
}

fn tree(line: &str) -> Value {
    serde_json::from_str(line).unwrap_or_default()
}

fn check_for_client(line: &str) {
    assert!(is_object(line), "{line}");
    let message = tree(line);
    let lists = members(&message, "result").flat_map(|result| members(result, "tools"));
    assert!(
        !lists.filter_map(Value::as_array).flatten().any(is_denied),
        "{line}"
    );
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((mode, Ok(text))) = input
        .split_first()
        .map(|(mode, rest)| (mode, str::from_utf8(rest)))
    else {
        return;
    };
    let allow = (mode & 1 == 1).then(|| vec!["r*".into(), "write".into()]);
    let tools = Tools {
        allow,
        deny: vec!["write*".into()],
        pin: mode & 2 == 2,
    };
    let mut guard = Guard::new("s".parse().unwrap(), tools, Default::default());
    for line in text.split('\n') {
        match guard.request(line) {
            Verdict::Pass => {
                assert!(is_object(line) && !line.contains('\r'));
                let message = tree(line);
                let calls = members(&message, "method").any(|method| method == "tools/call");
                assert!(
                    !(calls && members(&message, "params").any(is_denied)),
                    "{line}"
                );
            }
            Verdict::Answer(answer) => check_for_client(&answer),
            Verdict::Drop => {}
        }
        match guard.reply(line) {
            Verdict::Pass => check_for_client(line),
            Verdict::Answer(answer) => check_for_client(&answer),
            Verdict::Drop => {}
        }
    }
    guard.abandon();
});
