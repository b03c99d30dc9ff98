//! Putting the supervisor between a server and the owner's proxies.
//!
//! A server that could talk to a proxy could have it connect anywhere. Under `hosts` its variables
//! therefore name a stand-in, and it never learns the real proxy's password.

use broker_disk::SecretVariables;
use broker_sandbox::{Host, HostPattern, Proxy, ProxyProtocol};
use broker_text::Secret;

use crate::{Allowed, urls};

/// In any letter case.
const VARIABLES: [&str; 5] = [
    "HTTPS_PROXY",
    "HTTP_PROXY",
    "ALL_PROXY",
    "NPM_CONFIG_PROXY",
    "NPM_CONFIG_HTTPS_PROXY",
];

/// Holds the variable's name, and not its value, which may have a password in it.
#[derive(Debug, thiserror::Error)]
#[error(
    "{0} is no http:// or socks5:// proxy, so `hosts` can't be enforced through it. Correct it, or give the rule `network = true`"
)]
pub struct UnusableProxy(String);

/// Points the proxy variables in `env` at stand-ins, and returns the proxies that they named.
pub fn replace(env: &mut SecretVariables, allowed: &Allowed) -> Result<Vec<Proxy>, UnusableProxy> {
    let mut proxies = Vec::new();
    for (name, value) in env {
        if !is_owners_proxy(name, value, allowed) {
            continue;
        }
        let proxy = parse(value.expose().trim()).ok_or_else(|| UnusableProxy(name.clone()))?;
        let known = proxies.iter().position(|known| *known == proxy);
        let index = known.unwrap_or_else(|| {
            proxies.push(proxy);
            proxies.len() - 1
        });
        *value = format!("http://{}", Proxy::stand_in(index)).into();
    }
    Ok(proxies)
}

/// The proxies that `env` names, for a system with no supervisor. The server talks to them itself,
/// so only their addresses matter.
pub fn find(env: &SecretVariables, allowed: &Allowed) -> Vec<Proxy> {
    let address = |url: &str| match urls::hosts(url).first() {
        Some(host) => parse(&host.to_string()),
        None => parse(url),
    };
    env.iter()
        .filter(|(name, value)| is_owners_proxy(name, value, allowed))
        .filter_map(|(_, value)| address(value.expose().trim()))
        .collect()
}

fn is_owners_proxy(name: &str, value: &Secret, allowed: &Allowed) -> bool {
    let names_proxy = VARIABLES
        .iter()
        .any(|known| name.eq_ignore_ascii_case(known));
    // npm's own words for "no proxy" are among these.
    let is_unset = matches!(value.expose().trim(), "" | "false" | "null");
    // A proxy is connected to whatever `hosts` says, so the backend may not choose one.
    let is_from_backend = allowed.remote_env.get(name) == Some(value);
    names_proxy && !is_unset && !is_from_backend
}

fn parse(url: &str) -> Option<Proxy> {
    let (scheme, rest) = url.split_once("://").unwrap_or(("http", url));
    let (protocol, default_port) = match scheme.to_ascii_lowercase().as_str() {
        "http" => (ProxyProtocol::Http, 80),
        // GNOME writes `socks://`.
        "socks" | "socks5" | "socks5h" => (ProxyProtocol::Socks5, 1080),
        _ => return None,
    };
    let (login, address) = match rest.rsplit_once('@') {
        Some((login, address)) => (Some(login.into()), address),
        None => (None, rest),
    };
    let Host { pattern, port } = address.trim_end_matches('/').parse().ok()?;
    let host = match pattern {
        HostPattern::Name(name) => name,
        HostPattern::Range(range) => range.addr().to_string(),
        HostPattern::Public | HostPattern::Subdomains(_) => return None,
    };
    Some(Proxy {
        protocol,
        host,
        port: port.unwrap_or(default_port),
        login,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proxy_is_read_as_people_write_it() {
        let read = |url| {
            let proxy = parse(url)?;
            let login = proxy.login.map(|login| login.expose().clone());
            Some(format!(
                "{:?} {} {} {login:?}",
                proxy.protocol, proxy.host, proxy.port
            ))
        };
        for (url, expected) in [
            ("proxy:8080", "Http proxy 8080 None"),
            ("HTTP://Proxy.corp/", "Http proxy.corp 80 None"),
            (
                "http://me:p@ss/@[::1]:3128/",
                r#"Http ::1 3128 Some("me:p@ss/")"#,
            ),
            ("socks5h://127.0.0.1", "Socks5 127.0.0.1 1080 None"),
        ] {
            assert_eq!(read(url).as_deref(), Some(expected));
        }
        assert_eq!([read("https://proxy"), read("http://")], [None, None]);
    }
}
