//! Every kind of profile is well formed, and uses only words that Seatbelt is known to have.
//!
//! Seatbelt refuses a whole profile for one word that it doesn't know, and then nothing starts.

use super::model::{Form, Profile};
use super::*;
use crate::{Network, Proxy, ProxyProtocol};

/// Apple documents none of these. Add one only after finding it in a profile that is in use.
#[rustfmt::skip]
const OPERATIONS: &[&str] = &[
    "default", "file-ioctl", "file-map-executable", "file-read*", "file-read-data",
    "file-read-metadata", "file-write*", "file-write-create", "file-write-data", "file-write-unlink",
    "iokit-get-properties", "ipc-posix-sem", "ipc-posix-shm", "mach-lookup", "network-bind",
    "network-inbound", "network-outbound", "nvram*", "process-exec", "process-fork", "process-info*",
    "pseudo-tty", "signal", "sysctl-read", "sysctl-write", "system-fcntl", "system-socket",
];

fn lint(text: &str) {
    let profile = Profile::parse(text);
    let (version, rules) = profile.rules.split_first().unwrap();
    assert_eq!(words(version), ["version", "1"]);
    for rule in rules {
        assert!(matches!(rule[0].word(), "allow" | "deny"), "{rule:?}");
        let first_filter = rule.iter().position(|part| !matches!(part, Form::Word(_)));
        let (operations, filters) = rule[1..].split_at(first_filter.unwrap_or(rule.len()) - 1);
        assert!(!operations.is_empty(), "{rule:?}");
        for operation in words(operations) {
            assert!(OPERATIONS.contains(&operation), "{operation} is unknown");
        }
        filters.iter().for_each(lint_filter);
    }
}

fn words(forms: &[Form]) -> Vec<&str> {
    forms.iter().map(Form::word).collect()
}

fn lint_filter(filter: &Form) {
    use Form::{List, Text, Word};
    let List(parts) = filter else {
        panic!("{filter:?} is no filter");
    };
    match (parts[0].word(), &parts[1..]) {
        ("require-all", [_, ..]) | ("require-not", [_]) => parts[1..].iter().for_each(lint_filter),
        ("literal" | "subpath", [Text(path)]) => {
            // The kernel's paths have neither of these, so such a rule would never match.
            let is_plain = !path.contains("//") && !path.ends_with('/');
            assert!(path == "/" || (path.starts_with('/') && is_plain), "{path}");
        }
        ("prefix", [Text(path)]) => assert!(path.starts_with('/'), "{path}"),
        ("regex", [Text(pattern)]) => {
            regex::Regex::new(pattern).unwrap();
            // Rust's expressions have flags, counts and classes that Seatbelt's can't be relied on for.
            let unportable = regex::Regex::new(r"\(\?|[^\\]\{|\\[a-zA-Z]").unwrap();
            assert!(!unportable.is_match(pattern), "{pattern}");
        }
        ("local" | "remote", [Word(kind), path @ List(_)]) if kind == "unix-socket" => {
            lint_filter(path)
        }
        ("local" | "remote", [Word(protocol), Text(address)]) => {
            assert!(["ip", "tcp", "tcp6", "udp6"].contains(&protocol.as_str()));
            let (host, port) = address.split_once(':').unwrap();
            let is_port = port == "*" || port.parse::<u16>().is_ok_and(|port| port > 0);
            assert!(matches!(host, "*" | "localhost") && is_port, "{address}");
        }
        ("global-name", names @ [_, ..]) => assert!(names.iter().all(|it| matches!(it, Text(_)))),
        (
            "extension" | "ipc-posix-name-prefix" | "sysctl-name" | "sysctl-name-prefix",
            [Text(_)],
        ) => {}
        (name, values) => assert!(
            matches!(
                (name, &words(values)[..]),
                ("target", ["self" | "same-sandbox"])
                    | ("vnode-type", ["SYMLINK"])
                    | ("socket-domain", ["AF_UNIX"])
                    | ("fcntl-command", ["80", "110"])
            ),
            "{filter:?} is unknown"
        ),
    }
}

fn own_profiles() -> Vec<String> {
    let data = "/Users/a b/Library/Application Support/broker".into();
    let roles = [
        Role::Filter,
        Role::Scrubber,
        Role::Tunnel { port: 0 },
        Role::Tunnel { port: 443 },
        Role::Gateway { data },
    ];
    roles.iter().map(own).collect()
}

/// Each kind of network, with no files and with each kind of area.
fn grants() -> Vec<Grant> {
    let area = |root: &str, holes: &[&str], homes: &[&str]| Area {
        root: root.into(),
        except: holes.iter().map(Into::into).collect(),
        homes: homes.iter().map(Into::into).collect(),
        projects: Vec::new(),
    };
    let odd = r#"/Users/é "a\d{2} (?b"#;
    let private_home = "/Users/a b/Library/Application Support/broker/homes/s";
    let files = |network| Grant {
        named_files: Vec::new(),
        read: vec![area("/opt", &["/opt/homebrew/var"], &[])],
        write: vec![
            area(private_home, &[], &[]),
            area("/", &[&format!("{odd}/code/run")], &[odd]),
            area(&format!("{odd}/.vscode"), &[], &[]),
            area("/p/.git/hooks", &[], &[]),
        ],
        home: Some(private_home.into()),
        owners_home: Some(odd.into()),
        working_dir: Some(odd.into()),
        sockets: vec![format!("{odd}/agent.sock").into()],
        mode: Mode::Supervised(Caps::default()),
        network,
    };
    let hosts = |hosts: &str| Network::Hosts {
        allowed: hosts
            .split_whitespace()
            .map(|host| host.parse().unwrap())
            .collect(),
        proxies: vec![Proxy {
            protocol: ProxyProtocol::Http,
            host: "127.0.0.1".into(),
            port: 3128,
            login: None,
        }],
    };
    let networks = [
        Network::Closed,
        Network::Anywhere,
        hosts(""),
        hosts("public"),
        hosts("public:443 db.corp:443 10.0.0.0/8:443"),
        hosts("localhost [::1]:7 127.0.0.1:5432"),
    ];
    let both = |network: Network| {
        let bare = Grant {
            network: network.clone(),
            ..Grant::default()
        };
        [bare, files(network)]
    };
    networks.into_iter().flat_map(both).collect()
}

fn all_profiles() -> Vec<String> {
    let mut profiles = own_profiles();
    profiles.extend(grants().iter().map(server));
    profiles.extend(grants().iter().map(files_only));
    profiles
}

#[test]
fn every_profile_is_well_formed() {
    for profile in all_profiles() {
        lint(&profile);
        assert!(profile.contains(NO_WRITE_BY_FCNTL));
    }
}

#[test]
fn the_lint_finds_each_kind_of_mistake() {
    for rule in [
        "(allow file-reed*)",
        "(allow (literal \"/a\"))",
        "(allow file-read* (subpath \"/a/\"))",
        "(allow file-read* (subpath \"a\"))",
        "(allow file-read* (subpath /a))",
        "(allow file-read* (literal \"/a\\b\"))",
        "(allow file-read* (regex \"(?i)a\"))",
        "(allow file-read* (require-all))",
        "(allow network-outbound (remote tcp \"*:0\"))",
        "(allow network-outbound (remote ip \"10.0.0.1:*\"))",
        "(allow signal (target self)",
    ] {
        let outcome = std::panic::catch_unwind(|| lint(&format!("(version 1)\n{rule}")));
        assert!(outcome.is_err(), "{rule}");
    }
}

#[test]
fn no_confined_process_gets_what_deny_default_leaves_out() {
    for text in own_profiles()
        .into_iter()
        .chain(grants().iter().map(server))
    {
        let rules = Profile::parse(&text).rules;
        for operation in ["default", "process-info*", "nvram*", "iokit-get-properties"] {
            let mut naming = rules.iter().filter(|rule| words(rule).contains(&operation));
            assert_eq!(words(naming.next().unwrap()), ["deny", operation]);
            // `lint_filter` knows no target but the process itself and its own sandbox.
            for later in naming {
                let has_target =
                    matches!(later.last(), Some(Form::List(it)) if it[0].word() == "target");
                assert!(has_target, "{later:?}");
            }
        }
    }
}

/// Each profile is also made to let a program start, since `sandbox-exec` has to run one.
#[cfg(target_os = "macos")]
#[test]
fn seatbelt_itself_accepts_every_profile() {
    let run = |profile: &str| {
        let profile = format!("{profile}(allow process-exec file-read* file-map-executable)");
        let mut command = std::process::Command::new("/usr/bin/sandbox-exec");
        command
            .args(["-p", &profile, "/usr/bin/true"])
            .output()
            .unwrap()
    };
    assert!(
        !run("(version 1)(allow default)(allow file-reed*)")
            .status
            .success()
    );
    for profile in all_profiles() {
        let output = run(&profile);
        assert!(output.status.success(), "{profile}\n{output:?}");
    }
}
