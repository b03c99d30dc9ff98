//! A profile's rules for sockets.
//!
//! Seatbelt knows ports, and two hosts: `localhost`, which is every address of this machine, and
//! `*`. So `"public"` is every other machine, and no single one of them can be picked out.

use super::quoted;
use crate::{Grant, Host, HostPattern, Network, Proxy, Unenforceable};

pub const RESOLVER: &str = r#"(allow system-socket)
(allow file-read-metadata)
(allow network-outbound (literal "/private/var/run/mDNSResponder"))
(allow mach-lookup (global-name "com.apple.dnssd.service" "com.apple.SystemConfiguration.DNSConfiguration"))
"#;

const TRUST_AND_SETTINGS: &str = r#"(allow mach-lookup (global-name "com.apple.trustd.agent" "com.apple.SystemConfiguration.configd"))
"#;

/// `localhost` doesn't match an IPv4-mapped address such as `::ffff:127.0.0.1`, which leads to
/// loopback all the same. IPv6 therefore has to go as a whole, and clients fall back to IPv4.
const NOT_THIS_MACHINE: &str = r#"(deny network-outbound (remote ip "localhost:*"))
(deny network-outbound (remote tcp6 "*:*") (remote udp6 "*:*"))
"#;

/// Another machine can be in the list only beside a `"public"` that admits it anyway.
pub fn can_enforce(network: &Network) -> Result<(), Unenforceable> {
    let Network::Hosts { allowed, .. } = network else {
        return Ok(());
    };
    let is_under_public = |host: &Host| {
        public_entries(allowed).any(|public| public.port.is_none() || public.port == host.port)
    };
    let mut hosts = allowed.iter();
    match hosts.find(|host| !is_loopback(host) && !is_under_public(host)) {
        Some(host) => Err(Unenforceable::Host(host.clone())),
        None => Ok(()),
    }
}

pub fn for_server(grant: &Grant) -> String {
    let mut profile = match &grant.network {
        Network::Closed => String::new(),
        Network::Hosts { allowed, proxies } => for_hosts(allowed, proxies),
        Network::Anywhere => {
            let connect = "(allow network-outbound (remote ip \"*:*\"))\n";
            [RESOLVER, TRUST_AND_SETTINGS, connect, &listen(None)].concat()
        }
    };
    profile += "(allow system-socket (socket-domain AF_UNIX))\n";
    // A socket in its private home can only be its own.
    if let Some(home) = grant.home.as_ref().map(quoted) {
        profile += &format!(
            "(allow network-bind network-inbound (local unix-socket (subpath {home})))\n\
             (allow network-outbound (remote unix-socket (subpath {home})))\n"
        );
    }
    for path in &grant.sockets {
        profile += &format!("(allow network-outbound (literal {}))\n", quoted(path));
    }
    profile
}

fn for_hosts(allowed: &[Host], proxies: &[Proxy]) -> String {
    let mut profile = TRUST_AND_SETTINGS.to_owned();
    if public_entries(allowed).next().is_some() {
        profile += RESOLVER;
        for public in public_entries(allowed) {
            profile += &connect("*", public.port);
        }
        profile += NOT_THIS_MACHINE;
    }
    // A server's own ports can't be told from the user's, so it has those that the rule names.
    for host in allowed.iter().filter(|host| is_loopback(host)) {
        profile += &connect("localhost", host.port);
        profile += &listen(host.port);
    }
    // A proxy connects anywhere, so it would be a way round any narrower list.
    if allowed.contains(&Host::PUBLIC) {
        let is_local = |proxy: &&Proxy| proxy.host.parse().is_ok_and(|host| is_loopback(&host));
        for proxy in proxies.iter().filter(is_local) {
            profile += &connect("localhost", Some(proxy.port));
        }
    }
    profile
}

fn public_entries(allowed: &[Host]) -> impl Iterator<Item = &Host> {
    allowed
        .iter()
        .filter(|host| host.pattern == HostPattern::Public)
}

fn is_loopback(host: &Host) -> bool {
    match &host.pattern {
        HostPattern::Name(name) => name == "localhost",
        HostPattern::Range(range) => {
            range.network().is_loopback() && range.broadcast().is_loopback()
        }
        HostPattern::Public | HostPattern::Subdomains(_) => false,
    }
}

fn connect(host: &str, port: Option<u16>) -> String {
    format!(
        "(allow network-outbound (remote ip {}))\n",
        address(host, port)
    )
}

fn listen(port: Option<u16>) -> String {
    let address = address("localhost", port);
    format!("(allow network-bind network-inbound (local ip {address}))\n")
}

fn address(host: &str, port: Option<u16>) -> String {
    match port {
        Some(port) => format!("\"{host}:{port}\""),
        None => format!("\"{host}:*\""),
    }
}
