use std::path::Path;

use broker_disk::paths::resolve;
use proptest::prelude::*;

use super::*;

const POLICY: &str = r#"
[servers.files]
command = "serve"
args = ["--root={DIR}/docs", "{MODE}", "{NOTE}", "{URL}", '{"json":{}}']
placeholders.DIR = { under = "/granted" }
placeholders.MODE = { one_of = ["fast", "slow"] }
placeholders.NOTE = { any = true }
placeholders.URL = { secret = true }
remote_env = ["TOKEN"]
"#;

fn pairs(pairs: &[(&str, &str)]) -> SecretVariables {
    pairs
        .iter()
        .map(|&(name, value)| (name.into(), value.into()))
        .collect()
}

/// The arguments that would run, after `change` has had its way with a request that is allowed.
fn outcome(change: impl FnOnce(&mut DesiredServer, &mut Values)) -> Result<Vec<String>, Refusal> {
    let policy = Policy::parse(Path::new("policy.toml"), POLICY).unwrap();
    let mut desired = policy.servers["files"].as_desired("files");
    let args = pairs(&[
        ("{DIR}", "/granted/a"),
        ("{MODE}", "fast"),
        ("{NOTE}", "{URL}"),
        ("{URL}", "theirs"),
    ]);
    let mut stored = Values {
        env: pairs(&[("TOKEN", "t")]),
        args,
    };
    change(&mut desired, &mut stored);
    let resolve = |path: &str| resolve(path, Path::new("/granted"));
    decide(
        &policy,
        &desired,
        &stored,
        &pairs(&[("URL", "ours")]),
        resolve,
    )
    .map(|allowed| allowed.args.into_exposed())
}

fn with_value(key: &str, value: &str) -> Result<Vec<String>, Refusal> {
    outcome(|_, stored| drop(stored.args.insert(key.into(), value.into())))
}

#[test]
fn values_are_filled_in_once_and_the_owners_secret_wins() {
    assert_eq!(
        outcome(|_, _| {}).unwrap(),
        [
            "--root=/granted/a/docs",
            "fast",
            "{URL}",
            "ours",
            r#"{"json":{}}"#
        ]
    );
}

#[test]
fn any_departure_from_the_rule_asks_for_approval() {
    let changes: [fn(&mut DesiredServer, &mut Values); 7] = [
        |desired, _| {
            desired.id = "other".into();
            desired.name = "other".into();
        },
        |desired, _| desired.command = "/bin/serve".into(),
        |desired, _| desired.args.push("-c".into()),
        |desired, _| desired.working_dir = Some("/tmp".into()),
        |_, stored| stored.env = pairs(&[("NODE_OPTIONS", "")]),
        |desired, stored| {
            desired.env = pairs(&[("PATH", "/x")]);
            stored.env = SecretVariables::new();
        },
        |_, stored| drop(stored.args.insert("--root".into(), "--eval".into())),
    ];
    for change in changes {
        let refusal = outcome(change).unwrap_err();
        assert_eq!(refusal.kind(), FailureKind::Unapproved);
        assert!(refusal.to_string().contains("broker ctl server approve"));
    }
    assert_eq!(
        outcome(|desired, _| desired.id = "../files".into()),
        Err(Refusal::BadName)
    );
}

#[test]
fn a_value_outside_its_bounds_is_refused() {
    for (key, value) in [
        ("{DIR}", "/granted/../etc"),
        ("{DIR}", "/granted-not"),
        ("{DIR}", "a"),
        ("{MODE}", "x"),
        ("{NOTE}", "-e"),
    ] {
        assert!(
            matches!(with_value(key, value), Err(Refusal::BadValue { .. })),
            "{key} = {value}"
        );
    }
    assert!(matches!(
        outcome(|_, stored| stored.args.clear()),
        Err(Refusal::NoValue { .. })
    ));
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..Default::default() })]
    #[test]
    fn no_value_leaves_its_folder_or_becomes_an_option(
        dir in r"(/granted|~|/)(/|\.\.|/\.\.|/\.|/a|\{NOTE\}|=){0,6}",
        note in r"(-|\{|\}|URL|a| ){0,5}",
    ) {
        let values = pairs(&[("{DIR}", &dir), ("{NOTE}", &note)]);
        if let Ok(args) = outcome(|_, stored| stored.args.extend(values)) {
            prop_assert!(args[0].starts_with("--root=/granted/") && !args[0].contains("/../"));
            prop_assert!(args[2] == note && !note.starts_with('-'));
        }
    }
}
