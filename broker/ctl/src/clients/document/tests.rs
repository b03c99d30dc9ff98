use proptest::prelude::*;
use serde_json::json;

use super::*;

fn keys(path: &str) -> Vec<String> {
    path.split('.').map(String::from).collect()
}

fn document(name: &str, text: &str) -> Document {
    Document::parse(Path::new(name), text.as_bytes()).unwrap()
}

fn inserted(name: &str, text: &str) -> String {
    let mut document = document(name, text);
    document
        .insert(&keys("s.new"), &json!({"url": "u"}))
        .unwrap();
    document.text
}

fn removed(name: &str, text: &str, path: &str) -> String {
    let mut document = document(name, text);
    document.remove(&keys(path)).unwrap();
    document.text
}

#[test]
fn a_json_member_is_written_in_the_style_of_its_file_and_leaves_without_a_trace() {
    for (before, after) in [
        (r#"{"s":{"a":1}}"#, r#"{"s":{"new": {"url":"u"},"a":1}}"#),
        (r#"{"s":{}}"#, r#"{"s":{"new": {"url":"u"}}}"#),
        (
            "{\r\n\t\"s\": { // mine\r\n\t\t\"a\": 1, // é\r\n\t},\r\n}",
            "{\r\n\t\"s\": { // mine\r\n\t\t\"new\": {\r\n\t\t\t\"url\": \"u\"\r\n\t\t},\r\n\t\t\"a\": 1, // é\r\n\t},\r\n}",
        ),
        (
            "{\n \"s\": {}\n}",
            "{\n \"s\": {\n  \"new\": {\n   \"url\": \"u\"\n  }\n }\n}",
        ),
    ] {
        assert_eq!(inserted("a.json", before), after);
        assert_eq!(removed("a.json", after, "s.new"), before);
    }
    assert_eq!(
        inserted("a.json", "// nothing yet"),
        "// nothing yet\n{\n  \"s\": {\n    \"new\": {\n      \"url\": \"u\"\n    }\n  }\n}\n"
    );
}

#[test]
fn a_json_member_takes_one_comma_and_no_comment_with_it() {
    for (before, after) in [
        ("{\"a\":1, // one\n \"b\":2\n}", "{\"a\":1 // one\n}"),
        ("{\"b\":2 /* , */ ,\"a\":1}", "{ /* , */ \"a\":1}"),
        ("{\"a\":1, // one\n \"b\":2}", "{\"a\":1 // one\n }"),
        ("{\"b\":1,\"a\":1,\"b\":2}", "{\"a\":1}"),
    ] {
        assert_eq!(removed("a.json", before, "b"), after);
    }
}

#[test]
fn a_toml_table_is_added_and_leaves_without_a_trace() {
    for (before, after) in [
        ("", "[s.new]\nurl = \"u\"\n"),
        (
            "x = 1 # é\r\n",
            "x = 1 # é\r\n\r\n[s.new]\r\nurl = \"u\"\r\n",
        ),
        (
            "s.a.x = 1\ny = 2\ns.a.z = 3\n",
            "s.a.x = 1\ny = 2\ns.a.z = 3\n\n[s.new]\nurl = \"u\"\n",
        ),
        ("s = { a = {} }", "s = { new = { url = \"u\" }, a = {} }"),
        ("s = {}", "s = { new = { url = \"u\" }}"),
    ] {
        assert_eq!(inserted("a.toml", before), after);
        assert_eq!(removed("a.toml", after, "s.new"), before);
    }
}

#[test]
fn a_toml_table_is_removed_and_put_back_however_it_is_written() {
    for (before, after) in [
        (
            "[s.a]\n# why\nx = [\n 1,\n] # one\ne.k = 1\n\n# other\n[t]\n\n[s.a.env]\nK = \"\"\"\n[u]\"\"\"",
            "\n# other\n[t]\n",
        ),
        ("[s]\na.x = 1\nb.x = 2\na.y = 3\n", "[s]\nb.x = 2\n"),
        ("[s]\na = { x = 1 }\nb = {}\n", "[s]\nb = {}\n"),
        ("s = { b = {}, a = { x = 1 } }\n", "s = { b = {} }\n"),
        ("[s.a.env]\nK = 1\n[[s.a.list]]\nx = 1\n[s.b]\n", "[s.b]\n"),
    ] {
        assert_eq!(removed("a.toml", before, "s.a"), after);
        let old = document("a.toml", before);
        let mut new = document("a.toml", after);
        new.put_back(&keys("s.a"), &old).unwrap();
        assert_eq!(new.value, old.value);
        assert_eq!(new.text.contains("# why"), before.contains("# why"));
    }
}

#[test]
fn what_is_no_table_is_left_alone() {
    for (name, text) in [
        ("a.json", "[]"),
        ("a.json", r#"{"s": []}"#),
        ("a.toml", "s = 1"),
    ] {
        let mut document = document(name, text);
        assert!(document.insert(&keys("s.new"), &json!({})).is_err());
        assert_eq!(document.text, text);
    }
}

/// An object `s` whose members `m0`, `m1` and so on have any space and comments around them.
fn odd_json() -> impl Strategy<Value = (String, usize)> {
    let gap = || prop::sample::select(vec!["", " ", "\n  ", "\r\n\t", " // ,}\n", "/* é,\n */"]);
    let members = prop::collection::vec((gap(), gap()), 1..4);
    (members, gap(), any::<bool>()).prop_map(|(members, last_gap, has_trailing_comma)| {
        let member = |(index, (before, after))| format!("{before}\"m{index}\": [{index}]{after}");
        let written: Vec<_> = members.into_iter().enumerate().map(member).collect();
        let comma = if has_trailing_comma { "," } else { "" };
        let text = format!(
            "{{\n  \"s\": {{{}{comma}{last_gap}}}\n}}",
            written.join(",")
        );
        (text, written.len())
    })
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]
    #[test]
    fn json_in_any_layout_keeps_its_meaning_and_comments((text, count) in odd_json(), first in 0..3usize) {
        let old = document("a.json", &text);
        let mut new = old.clone();
        let member = |index: usize| keys(&format!("s.m{}", (first + index) % count));
        new.insert(&keys("s.new"), &json!({"url": "u"})).unwrap();
        for index in 0..count {
            new.remove(&member(index)).unwrap();
        }
        new.remove(&keys("s.new")).unwrap();
        for index in 0..count {
            new.put_back(&member(index), &old).unwrap();
        }
        prop_assert_eq!(&new.value, &old.value);
        for comment in ["// ,}", "/* é,\n */"] {
            prop_assert_eq!(new.text.matches(comment).count(), text.matches(comment).count());
        }
    }
}
