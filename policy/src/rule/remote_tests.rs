use std::path::Path;

use broker_disk::remote::{LOGIN_SECRET, SERVER_VARIABLE};
use broker_disk::{SecretVariables, Values};

use super::*;
use crate::{Policy, Refusal, decide};

fn policy(keys: &str) -> Result<Policy, String> {
    Policy::parse(Path::new("policy.toml"), &format!("[servers.a]\n{keys}"))
        .map_err(|error| error.to_string())
}

#[test]
fn a_url_gives_one_host_with_its_port() {
    for (url, host) in [
        ("https://MCP.example.com/mcp?a=b@c", "mcp.example.com:443"),
        ("http://nas:8000", "nas:8000"),
        ("http://[::1]/{KEY}", "[::1]:80"),
    ] {
        assert_eq!(host_of(url).unwrap().to_string(), host);
    }
    for url in [
        "example.com/mcp",
        "ftp://example.com/",
        "https://",
        "https://public/",
        "https://*.example.com/",
        "https://me:hush@example.com/",
        "https://example.com{PATH}",
        "https://example.com\\@other.example/",
    ] {
        assert_eq!(host_of(url), None, "{url}");
    }
}

#[test]
fn a_remote_rule_leaves_the_backend_nothing_to_set() {
    for (keys, fault) in [
        ("command = 'cat'", "remove `command`"),
        ("remote_env = ['HTTPS_PROXY']", "remove `remote_env`"),
        ("placeholders.P = { any = true }", "remove `placeholders.P`"),
        ("network = false", "needs the network"),
        ("headers = { Host = 'other' }", "Host can't be set"),
        ("headers = { 'A b' = 'hush' }", "header's name"),
        ("headers = { A = \"hush\\nB: c\" }", "line break"),
    ] {
        let error = policy(&format!("url = 'https://a.example/{{P}}'\n{keys}")).unwrap_err();
        assert!(error.contains(fault) && !error.contains("hush"), "{error}");
    }
    let error = policy("command = 'cat'\nheaders = { A = 'b' }").unwrap_err();
    assert!(error.contains("add that"), "{error}");
}

#[test]
fn only_the_owners_secrets_reach_the_url_and_headers() {
    let policy = policy("url = 'https://a.example/{P}'\nheaders = { A = 'Bearer {T}' }").unwrap();
    let rule = &policy.servers["a"];
    let mut desired = rule.as_desired("a");
    let mut sent = Values::default();
    sent.args.insert("{P}".into(), "theirs".into());
    sent.args.insert("{ARG_2}".into(), "theirs".into());
    let mut secrets = SecretVariables::from([("T".into(), "{P}".into())]);
    let refusal = decide(&policy, &desired, &sent, &secrets, |_| None).err();
    assert!(matches!(refusal, Some(Refusal::NoSecret { key, .. }) if key == "P"));

    secrets.insert("P".into(), "ours".into());
    let allowed = decide(&policy, &desired, &sent, &secrets, |_| None).unwrap();
    assert!(allowed.secret_env.keys().eq([SERVER_VARIABLE]));
    assert_eq!(
        allowed.secret_env[SERVER_VARIABLE].expose(),
        r#"{"name":"a","url":"https://a.example/ours","headers":{"A":"Bearer {P}"}}"#
    );

    desired.args[1] = "https://b.example/".into();
    let refusal = decide(&policy, &desired, &sent, &secrets, |_| None).err();
    assert!(matches!(refusal, Some(Refusal::Unapproved { .. })));
}

#[test]
fn a_login_is_never_passed_to_a_command() {
    let policy = policy("command = 'cat'").unwrap();
    let desired = policy.servers["a"].as_desired("a");
    let secrets = SecretVariables::from([(LOGIN_SECRET.into(), "tokens".into())]);
    let allowed = decide(&policy, &desired, &Values::default(), &secrets, |_| None).unwrap();
    assert!(allowed.secret_env.is_empty());
}
