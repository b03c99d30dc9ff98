use super::*;

fn guard(allow: Option<&[&str]>, pin: bool) -> Guard {
    let allow = allow.map(|globs| globs.iter().map(|&glob| glob.into()).collect());
    Guard::new(
        "s".parse().unwrap(),
        Tools {
            allow,
            deny: vec!["write_*".into()],
            pin,
        },
        Pins::default(),
    )
}

fn call(tool: &str) -> String {
    format!(r#"{{"id":1,"method":"tools/call","params":{{"name":"{tool}"}}}}"#)
}

fn listing(tools: &str) -> String {
    format!(r#"{{"id":9,"result":{{"tools":[{tools}],"big":1.10}}}}"#)
}

#[test]
fn a_denied_tool_is_neither_listed_nor_called() {
    let mut guard = guard(None, false);
    assert_eq!(
        guard.reply(&listing(r#"{"name":"write_file"},{"name":"read"}"#)),
        Verdict::Answer(listing(r#"{"name":"read"}"#))
    );
    assert!(
        matches!(guard.request(&call("write_file")), Verdict::Answer(error) if error.contains("-32602"))
    );
    assert_eq!(guard.request(&call("read")), Verdict::Pass);
    assert_eq!(
        guard.reply(r#"{"id":1,"result":{"isError":true}}"#),
        Verdict::Pass
    );
    assert!(matches!(
        guard.findings[..],
        [
            Finding::Call {
                outcome: Outcome::Refused,
                ..
            },
            Finding::Call {
                outcome: Outcome::Error,
                ..
            }
        ]
    ));
}

#[test]
fn nothing_ambiguous_reaches_the_server() {
    for line in [
        r#"{"id":1,"method":"tools/call","params":{"name":"read","name":"write_file"}}"#,
        r#"{"id":1,"method":"tools/call","params":{"name":"read","Name":"write_file"}}"#,
        r#"{"id":1,"method":"tools/call","params":{"name":"read","n\u0061me":"write_file"}}"#,
        r#"{"id":1,"method":"tools/call","params":{"name":"read"},"paramſ":{"name":"write_file"}}"#,
        r#"{"id":1,"method":"tools/call","params":["write_file"]}"#,
        r#"{"id":1,"method":"ping","method":"tools/call","params":{"name":"write_file"}}"#,
        r#"{"id":1,"Method":"tools/call","params":{"name":"write_file"}}"#,
        r#"{"id":1,"method\u0000":"tools/call","params":{"name":"write_file"}}"#,
        r#"{"id":1,"method":"Tools/Call","params":{"name":"write_file"}}"#,
        r#"{"id":1,"method":["tools/call"],"params":{"name":"write_file"}}"#,
        r#"{"id":1,"__proto__":{"method":"tools/call","params":{"name":"write_file"}}}"#,
        r#"{"method":"tools/call","params":{"name":"write_file"}}"#,
        &call(r"\u0077rite_file"),
        &call(" write_file"),
        &format!("[{}]", call("write_file")),
        &format!("{} {}", call("read"), call("write_file")),
        &format!("{{\"a\":\r{}\r}}", call("write_file")),
    ] {
        assert_ne!(guard(None, false).request(line), Verdict::Pass, "{line}");
    }
}

#[test]
fn allow_closes_resources_and_prompts_unless_it_names_them() {
    let mut guard = guard(Some(&["read", "prompts/*"]), false);
    let mut ask = |method: &str| guard.request(&format!(r#"{{"id":1,"method":"{method}"}}"#));
    assert!(
        matches!(ask("resources/list"), Verdict::Answer(list) if list.contains(r#""resources":[]"#))
    );
    assert!(matches!(ask("resources/read"), Verdict::Answer(error) if error.contains("-32601")));
    assert!(matches!(ask("vendor/run"), Verdict::Answer(_)));
    assert_eq!(
        [ask("prompts/get"), ask("initialize")],
        [Verdict::Pass, Verdict::Pass]
    );
}

#[test]
fn a_tool_that_changes_or_appears_after_the_first_listing_is_withheld() {
    let (mut guard, first) = (guard(None, true), r#"{"name":"a","description":"x"}"#);
    assert_ne!(guard.request(&call("a")), Verdict::Pass);
    assert_eq!(
        guard.reply(&listing(first)),
        Verdict::Answer(listing(first))
    );
    assert_eq!(guard.request(&call("a")), Verdict::Pass);

    assert_eq!(
        guard.reply(&listing(r#"{"name":"a","description":"y"},{"name":"b"}"#)),
        Verdict::Answer(listing(""))
    );
    for tool in ["a", "b"] {
        assert!(
            matches!(guard.request(&call(tool)), Verdict::Answer(error) if error.contains("server approve s"))
        );
    }
    assert_eq!(
        guard.reply(&listing(r#"{"description":"x", "name":"a"}"#)),
        Verdict::Answer(listing(first))
    );
    assert_eq!(guard.request(&call("a")), Verdict::Pass);
}

#[test]
fn the_first_listing_ends_even_if_every_page_names_a_next() {
    let page = |tool: &str| {
        format!(r#"{{"id":9,"result":{{"tools":[{{"name":"{tool}"}}],"nextCursor":""}}}}"#)
    };
    let ask_again = r#"{"id":9,"method":"tools/list","params":{"cursor":""}}"#;
    for then in [ask_again, &call("a")] {
        let mut guard = guard(None, true);
        guard.reply(&page("a"));
        assert_eq!(guard.request(then), Verdict::Pass);
        guard.reply(&page("a"));
        guard.reply(&page("later"));
        assert_eq!(guard.request(&call("a")), Verdict::Pass);
        assert_ne!(guard.request(&call("later")), Verdict::Pass);
    }
}

const HOST_GREETING: &str =
    r#"{"id":0,"result":{"capabilities":{},"serverInfo":{"title":"broker host tools"}}}"#;

#[test]
fn neither_spelling_of_a_host_tool_gets_round_a_denial() {
    for denied in ["files/*", "files_*", "files/read", "files_read", "*/read"] {
        let mut guard = guard(None, false);
        guard.tools.deny = vec![denied.into()];
        for tool in ["files/read", "files_read"] {
            assert_ne!(guard.request(&call(tool)), Verdict::Pass, "{denied} {tool}");
        }
        assert_eq!(guard.request(&call("cpu_list")), Verdict::Pass);
    }
}

#[test]
fn allow_covers_the_other_spelling_only_on_the_host_tools() {
    for (allowed, tool) in [("files/*", "files_read"), ("files_read", "files/read")] {
        let mut guard = guard(Some(&[allowed]), false);
        assert_ne!(guard.request(&call(tool)), Verdict::Pass);
        guard.reply(HOST_GREETING);
        assert_eq!(guard.request(&call(tool)), Verdict::Pass);
        assert_ne!(guard.request(&call("cpu_list")), Verdict::Pass);
    }
}

#[test]
fn a_pin_of_a_former_name_does_not_vouch_for_the_renamed_tool() {
    let mut guard = guard(None, true);
    guard.reply(HOST_GREETING);
    guard.reply(&listing(r#"{"name":"files/read"}"#));
    guard.reply(&listing(r#"{"name":"files_read"}"#));
    for tool in ["files/read", "files_read"] {
        assert_ne!(guard.request(&call(tool)), Verdict::Pass);
    }
    guard.pins.approved = std::mem::take(&mut guard.pins.withheld);
    for tool in ["files/read", "files_read"] {
        assert_eq!(guard.request(&call(tool)), Verdict::Pass);
    }
}
