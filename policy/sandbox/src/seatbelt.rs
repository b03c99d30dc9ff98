//! Seatbelt profiles, as text. They deny by default, so LaunchServices, Apple Events, the keychain,
//! the pasteboard and terminals are closed by not being named.

use std::path::Path;

use crate::grant::HIDDEN_IN_HOME;
use crate::{Area, Grant, Network, Role};

/// `kern.procargs2` would give other processes' arguments and environment.
const BASE: &str = r#"(version 1)
(deny default)
(allow sysctl-read (require-not (sysctl-name-prefix "kern.proc")))
(allow process-info* signal (target self))
"#;

const RUNTIME: &str = r#"(allow process-fork)
(allow process-info* signal (target same-sandbox))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
"#;

const ALWAYS_OPEN: &str = r#"(allow file-read-metadata)
(allow file-read* (literal "/") (literal "/dev/random") (literal "/dev/urandom"))
(allow file-read* file-write-data (literal "/dev/null") (literal "/dev/zero") (subpath "/dev/fd"))
"#;

const RESOLVER: &str = r#"(allow system-socket)
(allow file-read-metadata)
(allow network-outbound (literal "/private/var/run/mDNSResponder"))
(allow mach-lookup (global-name "com.apple.dnssd.service" "com.apple.SystemConfiguration.DNSConfiguration"))
"#;

const NETWORK: &str = r#"(allow network-outbound (remote ip "*:*"))
(allow mach-lookup (global-name "com.apple.trustd.agent" "com.apple.SystemConfiguration.configd"))
"#;

pub fn server(grant: &Grant) -> String {
    let network = if grant.network != Network::Closed {
        [RESOLVER, NETWORK].concat()
    } else {
        String::new()
    };
    let socket = |path| {
        format!(
            "(allow system-socket)\n(allow network-outbound (literal {}))\n",
            quoted(path)
        )
    };
    let sockets: String = grant.sockets.iter().map(|path| socket(path)).collect();
    [BASE, RUNTIME, &files(grant), &network, &sockets].concat()
}

pub fn files_only(grant: &Grant) -> String {
    format!(
        "(version 1)\n(allow default)\n(deny file-read* file-write*)\n{}",
        files(grant)
    )
}

pub fn own(role: &Role) -> String {
    let rest = match role {
        Role::Filter => String::new(),
        Role::Scrubber => "(allow file-read-metadata)\n".into(),
        Role::Tunnel { port } => {
            format!("{RESOLVER}(allow network-outbound (remote tcp \"*:{port}\"))\n")
        }
        Role::Gateway { data } => {
            let data = filter(&Area::whole(data));
            format!(
                "{ALWAYS_OPEN}(allow network-inbound (local tcp \"*:*\"))\n(allow file-read* file-write* {data})\n"
            )
        }
    };
    [BASE, &rest].concat()
}

fn files(grant: &Grant) -> String {
    let mut profile = ALWAYS_OPEN.to_owned();
    for area in grant.read.iter().chain(&grant.write) {
        profile += &format!(
            "(allow file-read* file-map-executable process-exec {})\n",
            filter(area)
        );
    }
    for area in &grant.write {
        profile += &format!("(allow file-write* {})\n", filter(area));
        // Rules go by path, so moving a folder would move a hole out from under its rule.
        let above = area
            .except
            .iter()
            .chain(&area.homes)
            .flat_map(|hole| hole.ancestors());
        for folder in above.filter(|folder| folder.starts_with(&area.root)) {
            profile += &format!("(deny file-write-unlink (literal {}))\n", quoted(folder));
        }
    }
    profile
}

fn filter(area: &Area) -> String {
    let hidden = area
        .homes
        .iter()
        .flat_map(|home| HIDDEN_IN_HOME.map(|name| home.join(name)));
    let holes = area
        .except
        .iter()
        .cloned()
        .chain(hidden)
        .map(|hole| format!("(subpath {})", quoted(&hole)));
    let dots = area
        .homes
        .iter()
        .map(|home| format!("(prefix {})", quoted(&home.join("."))));
    let without: String = holes
        .chain(dots)
        .map(|hole| format!(" (require-not {hole})"))
        .collect();
    format!("(require-all (subpath {}){without})", quoted(&area.root))
}

fn quoted(path: &Path) -> String {
    format!(
        "\"{}\"",
        path.to_string_lossy()
            .replace('\\', r"\\")
            .replace('"', "\\\"")
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_stays_text_and_a_home_keeps_its_holes() {
        let home = Path::new(r#"/Users/a") (allow default"#);
        let area = Area {
            root: home.into(),
            except: vec![],
            homes: vec![home.into()],
        };
        let grant = Grant {
            write: vec![area],
            ..Grant::default()
        };
        for profile in [server(&grant), files_only(&grant)] {
            assert!(profile.contains(r#"(require-not (prefix "/Users/a\") (allow default/."))"#));
            assert!(!profile.contains(r#"a")"#) && !profile.contains("network-outbound"));
        }
    }

    #[test]
    fn tunneld_gets_one_port_and_no_process() {
        let profile = own(&Role::Tunnel { port: 443 });
        assert!(profile.contains("(deny default)") && profile.contains(r#"(remote tcp "*:443")"#));
        assert!(!profile.contains("process-exec") && !profile.contains("process-fork"));
    }
}
