//! One proxy and CA configuration for the tunnel, the REST calls and `broker connect`.
//!
//! It is built from the variables of `broker_disk::network`, and reads every file it needs while it
//! is built, so that a process can confine itself afterwards.
#![forbid(unsafe_code)]

mod connect;
pub mod login;
mod trust;

use std::collections::BTreeMap;
use std::net::IpAddr;

pub use connect::{DialError, Route, Stream};
use http::Uri;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
pub use trust::{TrustError, crypto, tls_config};

type Settings = BTreeMap<String, String>;

/// Which proxy, if any, leads to a URL.
pub struct Proxies(Matcher);

impl Proxies {
    pub fn new(settings: &Settings) -> Self {
        let get = |name: &str| settings.get(name).cloned().unwrap_or_default();
        let matcher = Matcher::builder()
            .all(get("ALL_PROXY"))
            .http(get("HTTP_PROXY"));
        Self(
            matcher
                .https(get("HTTPS_PROXY"))
                .no(get("NO_PROXY"))
                .build_lossy(),
        )
    }

    /// Plain http is only ever used on loopback, and its token must not leave the machine.
    pub fn to(&self, url: &Uri) -> Option<Intercept> {
        let stays_here = url.scheme_str() == Some("http") && url.host().is_some_and(is_loopback);
        self.0.intercept(url).filter(|_| !stays_here)
    }
}

/// A warning for each proxy variable that [`Proxies`] can't read. None quotes the value, with its password.
pub fn ignored_proxies(settings: &Settings) -> impl Iterator<Item = String> {
    let is_bad = |url: &String| Matcher::builder().all(url).build_strict().is_err();
    let bad = ["HTTPS_PROXY", "ALL_PROXY"]
        .into_iter()
        .filter(move |&name| settings.get(name).is_some_and(is_bad));
    bad.map(|name| {
        format!("{name} is ignored: write it as http://user:password@host:port, with symbols percent-encoded")
    })
}

/// Whether `host`, as a URL spells it, is this machine.
pub fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || bare(host).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

/// A host without the brackets of an IPv6 literal.
fn bare(host: &str) -> &str {
    host.trim_start_matches('[').trim_end_matches(']')
}
