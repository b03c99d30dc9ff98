//! Seatbelt can't run here. These read the profiles with a model of its path rules: the last rule
//! that matches decides, paths are compared without regard to case, and regular expressions with it.

use std::iter::Peekable;
use std::str::Chars;

use super::*;
use crate::{Network, Proxy, ProxyProtocol, protected};

enum Form {
    Word(String),
    List(Vec<Form>),
}

impl Form {
    fn word(&self) -> &str {
        match self {
            Self::Word(word) => word,
            Self::List(_) => "",
        }
    }
}

/// Reads forms up to a closing bracket, or the end.
fn parse(text: &mut Peekable<Chars>, depth: u32) -> Vec<Form> {
    let mut forms = Vec::new();
    while let Some(letter) = text.next() {
        let mut word = String::new();
        match letter {
            ' ' | '\n' => {}
            '(' => forms.push(Form::List(parse(text, depth + 1))),
            ')' => {
                assert!(depth > 0, "a bracket too many");
                return forms;
            }
            '"' => {
                while let Some(letter) = text.next().filter(|letter| *letter != '"') {
                    word.extend(if letter == '\\' {
                        text.next()
                    } else {
                        Some(letter)
                    });
                }
                forms.push(Form::Word(word));
            }
            _ => {
                word.push(letter);
                while let Some(letter) = text.next_if(|letter| !" \n()".contains(*letter)) {
                    word.push(letter);
                }
                forms.push(Form::Word(word));
            }
        }
    }
    assert_eq!(depth, 0, "a bracket is left open");
    forms
}

fn matches(filter: &Form, path: &str, kind: &str) -> bool {
    let Form::List(parts) = filter else {
        return false;
    };
    let folded = path.to_lowercase();
    let operand = parts[1].word().to_lowercase();
    match parts[0].word() {
        "require-all" => parts[1..].iter().all(|part| matches(part, path, kind)),
        "require-not" => !matches(&parts[1], path, kind),
        "literal" => folded == operand,
        "prefix" => folded.starts_with(&operand),
        "subpath" => Path::new(&folded).starts_with(operand),
        "regex" => regex::Regex::new(parts[1].word()).unwrap().is_match(path),
        "vnode-type" => parts[1].word() == kind,
        other => panic!("the model has no {other}"),
    }
}

/// Whether a server with `grant` may do `operation` to a file of `kind` at `path`.
fn allows(grant: &Grant, operation: &str, path: &str, kind: &str) -> bool {
    let names_it = |name: &Form| match name.word().strip_suffix('*') {
        Some(family) => operation.starts_with(family),
        None => name.word() == operation,
    };
    let mut is_allowed = false;
    for rule in parse(&mut server(grant).chars().peekable(), 0) {
        let Form::List(parts) = rule else {
            panic!("a word outside any rule");
        };
        if parts.iter().any(names_it) && parts.iter().any(|part| matches(part, path, kind)) {
            is_allowed = parts[0].word() == "allow";
        }
    }
    is_allowed
}

fn may_create(grant: &Grant, path: &str) -> bool {
    allows(grant, "file-write-create", path, "REGULAR-FILE")
}

fn area(root: &str) -> Area {
    Area {
        root: root.into(),
        except: vec![],
        homes: vec![],
        projects: vec![],
    }
}

fn writing(areas: impl Into<Vec<Area>>) -> Grant {
    Grant {
        write: areas.into(),
        ..Grant::default()
    }
}

fn with_hosts(hosts: &str) -> Grant {
    let proxy = Proxy {
        protocol: ProxyProtocol::Http,
        host: "127.0.0.1".into(),
        port: 3128,
        login: None,
    };
    Grant {
        network: Network::Hosts {
            allowed: hosts.split(' ').map(|host| host.parse().unwrap()).collect(),
            proxies: vec![proxy],
        },
        ..Grant::default()
    }
}

#[test]
fn every_profile_denies_what_deny_default_leaves_out_and_names_no_port_0() {
    let roles = [
        Role::Filter,
        Role::Scrubber,
        Role::Tunnel { port: 0 },
        Role::Tunnel { port: 443 },
        Role::Gateway { data: "/d".into() },
    ];
    for profile in roles.iter().map(own).chain([server(&with_hosts("public"))]) {
        parse(&mut profile.chars().peekable(), 0);
        let denied = profile.find("(deny process-info*)").unwrap();
        assert!(denied < profile.find("(allow process-info*").unwrap());
        for rule in [
            "(deny default)",
            "(deny nvram*)",
            "(deny iokit-get-properties)",
            "80 110",
        ] {
            assert!(profile.contains(rule), "{rule}");
        }
        assert!(!profile.contains(":0\""));
    }
    assert!(files_only(&Grant::default()).contains("80 110"));
}

#[test]
fn tunneld_gets_one_port_and_no_process() {
    let profile = own(&Role::Tunnel { port: 443 });
    assert!(profile.contains(r#"(remote tcp "*:443")"#));
    assert!(!profile.contains("process-exec") && !profile.contains("process-fork"));
}

#[test]
fn a_path_stays_text_and_an_area_keeps_its_holes() {
    let home = r#"/Users/a\") (allow default"#;
    let area = Area {
        except: vec![format!("{home}/code/run").into()],
        homes: vec![home.into()],
        ..area(home)
    };
    let grant = writing([area.clone()]);
    for name in [
        "new",
        "code/new",
        "code/run/x",
        "code/run2",
        ".ssh/key",
        "library/x",
        "bin",
    ] {
        let path = format!("{home}/{name}");
        let is_covered = area.covers(Path::new(&path));
        assert_eq!(may_create(&grant, &path), is_covered, "{name}");
        assert_eq!(allows(&grant, "file-read-data", &path, ""), is_covered);
    }
    assert!(!may_create(&grant, "/Users/b"));
    assert!(!allows(
        &grant,
        "file-write-unlink",
        &format!("{home}/code"),
        ""
    ));
    let may_link = |name| {
        allows(
            &grant,
            "file-write-create",
            &format!("{home}/{name}"),
            "SYMLINK",
        )
    };
    assert_eq!(
        ["a", "code/a", "code/b/a"].map(may_link),
        [false, false, true]
    );
}

#[test]
fn protected_names_are_read_only_unless_the_rule_names_them() {
    let grant = Grant {
        home: Some("/home".into()),
        ..writing(["/home", "/p", "/p/.vscode", "/p/.git/hooks", "/q/.git"].map(area))
    };
    for name in protected::NAMES {
        assert!(
            !may_create(&grant, &format!("/p/a/{}/b", name.to_uppercase())),
            "{name}"
        );
    }
    for path in [
        "/p/.envrc",
        "/p/a/.v\u{17f}code",
        "/p/a.code-workspace",
        "/p/a/.git",
        "/p/.git/con\u{fb01}g",
        "/p/.git/modules/a/b/hooks/x",
        "/p/.git/worktrees/a/commondir",
        "/p/bare.git/hooks",
        "/p/.vscode/.envrc",
        "/q/.git/hooks/x",
    ] {
        assert!(!may_create(&grant, path), "{path}");
        assert!(allows(&grant, "file-read-data", path, ""), "{path}");
    }
    for path in [
        "/p/config",
        "/p/a.envrc",
        "/p/.git/index.lock",
        "/p/.git/refs/heads/config",
        "/p/.vscode/tasks.json",
        "/p/.git/hooks/x",
        "/home/.git/config",
    ] {
        assert!(may_create(&grant, path), "{path}");
    }
}

#[test]
fn loopback_is_closed_after_the_internet_is_opened_and_before_its_named_ports_are() {
    let addresses = |hosts| {
        let profile = server(&with_hosts(hosts));
        let rules = profile.lines().filter(|line| line.contains("(remote ip"));
        let summary =
            |rule: &str| format!("{} {}", rule[1..6].trim(), rule.split('"').nth(1).unwrap());
        rules.map(summary).collect::<Vec<_>>().join(", ")
    };
    assert_eq!(
        addresses("localhost:5432 public db.corp"),
        "allow *:*, deny localhost:*, allow localhost:5432, allow localhost:3128"
    );
    assert_eq!(
        addresses("public:443 0.0.0.0/1:443"),
        "allow *:443, deny localhost:*"
    );
    assert_eq!(addresses("[::1]:7"), "allow localhost:7");
    assert!(
        server(&with_hosts("public")).contains(r#"(deny network-outbound (remote tcp6 "*:*")"#)
    );
    assert!(!server(&with_hosts("localhost")).contains("mDNSResponder"));
    assert!(!server(&Grant::default()).contains(" ip "));
}

#[test]
fn what_seatbelt_cannot_enforce_is_refused() {
    for hosts in [
        "public",
        "public db.corp 10.0.0.0/8",
        "localhost:7",
        "public:443 a.corp:443",
    ] {
        assert_eq!(can_enforce(&with_hosts(hosts)), Ok(()), "{hosts}");
    }
    for hosts in [
        "a.corp",
        "localhost *.a.corp",
        "public:443 a.corp",
        "0.0.0.0/0",
    ] {
        let refusal = can_enforce(&with_hosts(hosts));
        assert!(matches!(refusal, Err(Unenforceable::Host(_))), "{hosts}");
    }
    let capped = Grant {
        mode: Mode::Supervised(Caps {
            memory: "1G".parse().ok(),
            processes: None,
        }),
        ..Grant::default()
    };
    assert_eq!(can_enforce(&capped), Err(Unenforceable::Caps));
}
