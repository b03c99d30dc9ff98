use std::fs;

use broker_disk::{Places, Values};
use broker_policy::{Policy, decide};
use broker_sandbox::Account;

use super::*;
use crate::rules::name_for;

fn words(line: &str) -> Vec<String> {
    shlex::split(line).unwrap()
}

fn machine(top: &Path) -> Machine {
    let account = Account {
        name: "a".into(),
        uid: 1,
        gid: 1,
        home: top.join("home"),
    };
    Machine::new(
        Places::under(&top.join("broker")),
        account,
        Default::default(),
    )
}

fn draft_in(top: &Path, line: &str) -> RuleDraft {
    let spec = ServerSpec {
        command: words(line),
        working_dir: Some(top.into()),
        ..ServerSpec::default()
    };
    RuleDraft::new(&spec, &machine(top)).unwrap()
}

#[test]
fn a_known_secret_that_looks_like_a_setting_is_hidden_whole() {
    let spec = ServerSpec {
        command: words("cat ab=cd --x=ab=cd"),
        known_secrets: vec!["ab=cd".into()],
        ..ServerSpec::default()
    };
    let RuleDraft { rule, secrets, .. } =
        RuleDraft::new(&spec, &machine(Path::new("/absent"))).unwrap();
    assert_eq!(rule.args, ["{SECRET}", "--x={SECRET_2}"]);
    assert!(secrets.values().map(Secret::expose).eq(["ab=cd"; 2]));
}

#[test]
fn secrets_leave_the_arguments_and_the_rule_still_admits_the_server() {
    let top = tempfile::tempdir().unwrap();
    let line = "cat postgres://me:hush1@db/x --api-key hush2== --token=hush3 -e DB_PASS=hush4 \
        'Host=db;Password=hush5' mysql://me:hush6@db --port 80 --password a=hush7 --auth --verbose";
    let RuleDraft { rule, secrets, .. } = draft_in(top.path(), line);
    let sent = "{URL} --api-key {API_KEY} --token={TOKEN} -e DB_PASS={DB_PASS} {SECRET} {URL_2} --port 80 \
        --password {PASSWORD} --auth --verbose";
    assert_eq!(rule.args, words(sent));
    assert_eq!(
        (
            secrets["API_KEY"].expose().as_str(),
            secrets["PASSWORD"].expose().as_str()
        ),
        ("hush2==", "a=hush7")
    );

    let desired = rule.as_desired("a");
    let policy = Policy {
        servers: [("a".into(), rule)].into(),
    };
    assert!(decide(&policy, &desired, &Values::default(), &secrets, |_| None).is_ok());
}

#[test]
fn folders_in_arguments_become_absolute_and_are_proposed() {
    let folder = tempfile::tempdir().unwrap();
    let top = folder.path().canonicalize().unwrap();
    for name in ["notes", "serve", "data", "broker"] {
        fs::create_dir(top.join(name)).unwrap();
    }
    fs::write(top.join("a.json"), "").unwrap();
    let draft = draft_in(
        &top,
        "cat serve ./notes/ --root=serve/../data a.json ./absent ./absent.py / /usr ./broker",
    );

    let at = |name: &str| absolute(&top.join(name)).unwrap();
    let rooted = format!("--root={}", at("data"));
    assert_eq!(
        draft.rule.args[..5],
        ["serve", &at("notes"), &rooted, &at("a.json"), &at("absent")]
    );
    let proposed = [
        (".", false),
        ("notes", true),
        ("data", true),
        ("a.json", false),
        ("absent", true),
    ];
    assert_eq!(
        draft.proposals,
        proposed.map(|(name, write)| ProposedGrant {
            path: at(name),
            write
        })
    );
    assert_eq!(draft.notes.len(), 4, "{:?}", draft.notes);
    assert!(draft.notes[1].starts_with("./absent.py doesn't exist"));
    assert!(
        draft
            .rule
            .path
            .iter()
            .any(|folder| Path::new(folder).join("cat").exists())
    );
}

#[test]
fn a_server_is_named_after_its_package_or_program() {
    for (line, name) in [
        (
            "npx -y @modelcontextprotocol/server-filesystem@1.2 /srv",
            "filesystem",
        ),
        ("npx @playwright/mcp@latest", "playwright"),
        (
            "uvx --from git+https://a.example/x mcp-server-git==1.0",
            "git",
        ),
        ("uv --directory /srv/x run weather.py", "weather"),
        ("python3.12 -m mcp_server_time", "time"),
        ("node /srv/acme/dist/index.js", "acme"),
        ("/usr/bin/github-mcp-server stdio", "github"),
        ("mcp", "server"),
    ] {
        assert_eq!(name_for(&words(line)), name);
    }
}
