//! The host and port in a URL, in the forms that sockets, TLS and messages need.

use std::net::IpAddr;

use http::Uri;

/// Whether `host`, as a URL spells it, is this machine.
pub fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || without_brackets(host)
            .parse()
            .is_ok_and(|ip: IpAddr| ip.is_loopback())
}

pub fn is_https(url: &Uri) -> bool {
    url.scheme_str() == Some("https")
}

/// The name or address to resolve, and to check a certificate against.
pub fn host(url: &Uri) -> &str {
    without_brackets(url.host().unwrap_or_default())
}

pub fn port(url: &Uri) -> u16 {
    let default = if is_https(url) { 443 } else { 80 };
    url.port_u16().unwrap_or(default)
}

/// As `CONNECT` and error messages have it. It never includes the URL's user or password.
pub fn host_and_port(url: &Uri) -> String {
    format!("{}:{}", url.host().unwrap_or_default(), port(url))
}

/// A URL puts an IPv6 address in brackets.
fn without_brackets(host: &str) -> &str {
    host.trim_start_matches('[').trim_end_matches(']')
}
