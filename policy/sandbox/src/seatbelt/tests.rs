//! Examples of what a profile allows, as the [`model`](super::model) reads it.

use super::model::Profile;
use super::*;
use crate::{Network, Proxy, ProxyProtocol, protected};

/// Whether a server with `grant` may do `operation` to a file of `kind` at `path`.
fn allows(grant: &Grant, operation: &str, path: &str, kind: &str) -> bool {
    Profile::parse(&server(grant)).allows(operation, path, kind)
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
fn an_ungranted_working_directory_can_be_opened_and_nothing_in_it() {
    let grant = Grant {
        working_dir: Some("/p".into()),
        ..Grant::default()
    };
    assert!(allows(&grant, "file-read-data", "/p", "DIRECTORY"));
    assert!(!allows(&grant, "file-read-data", "/p/a", "REGULAR-FILE"));
    assert!(!may_create(&grant, "/p/a"));
}

#[test]
fn of_our_own_processes_only_the_gateway_opens_a_file_and_only_in_its_folder() {
    let opens = |role: &Role, path| {
        let profile = Profile::parse(&own(role));
        ["file-read-data", "file-write-data"].map(|it| profile.allows(it, path, "REGULAR-FILE"))
    };
    let gateway = Role::Gateway { data: "/d".into() };
    assert_eq!(opens(&gateway, "/d/gateway.db"), [true; 2]);
    for role in [
        Role::Filter,
        Role::Scrubber,
        Role::Tunnel { port: 443 },
        gateway,
    ] {
        assert_eq!(opens(&role, "/data"), [false; 2]);
    }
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
