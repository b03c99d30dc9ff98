//! Rules that have a `url`. Their program is `broker connect`, confined like any other server.
//!
//! The backend has no part in such a rule: it can set no variable and fill no placeholder, so it
//! can't choose where the bridge connects or what it sends.

use std::collections::BTreeSet;

use broker_sandbox::Host;
use broker_text::name::is_variable_name;

use super::{Placeholder, Rule};
use crate::urls;

/// HTTP itself sets these.
const RESERVED_HEADERS: [&str; 3] = ["host", "content-length", "transfer-encoding"];

/// What is wrong with a rule's `url` or `headers`. No message quotes the URL or a header's value.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum RemoteError {
    #[error(
        "`url` must be whole, as in https://example.com/mcp, with no login or {{NAME}} before its path"
    )]
    Url,
    #[error("a rule with `url` runs no program of its own: remove `{0}`")]
    NeedsCommand(&'static str),
    #[error("the backend can set nothing for a remote server: remove `{0}`")]
    FromBackend(String),
    #[error("a remote server needs the network: remove `network = false`")]
    NoNetwork,
    #[error("`headers` are sent to a `url`: add that, or remove them")]
    HeadersWithoutUrl,
    #[error("a header's name may have only letters, digits, `-`, `_` and `.`")]
    HeaderName,
    #[error("the header {0} can't be set: remove it")]
    ReservedHeader(String),
    #[error("the header {0} has a line break or another control character in its value")]
    HeaderValue(String),
}

pub(super) fn check(rule: &Rule) -> Result<(), RemoteError> {
    let Some(url) = &rule.url else {
        if !rule.headers.is_empty() {
            return Err(RemoteError::HeadersWithoutUrl);
        }
        return Ok(());
    };
    host_of(url).ok_or(RemoteError::Url)?;
    for (key, is_set) in [
        ("command", !rule.command.is_empty()),
        ("args", !rule.args.is_empty()),
        ("path", !rule.path.is_empty()),
    ] {
        if is_set {
            return Err(RemoteError::NeedsCommand(key));
        }
    }
    if !rule.remote_env.is_empty() {
        return Err(RemoteError::FromBackend("remote_env".into()));
    }
    for (key, kind) in &rule.placeholders {
        if !matches!(kind, Placeholder::Secret(_)) {
            return Err(RemoteError::FromBackend(format!("placeholders.{key}")));
        }
    }
    if rule.network == Some(false) {
        return Err(RemoteError::NoNetwork);
    }
    for (name, value) in &rule.headers {
        if !is_variable_name(name) {
            return Err(RemoteError::HeaderName);
        }
        if RESERVED_HEADERS.contains(&name.to_ascii_lowercase().as_str()) {
            return Err(RemoteError::ReservedHeader(name.clone()));
        }
        if value.contains(char::is_control) {
            return Err(RemoteError::HeaderValue(name.clone()));
        }
    }
    Ok(())
}

/// The host and port of an http or https URL. No secret can change them, since a `{` is no part of
/// a host's name.
pub fn host_of(url: &str) -> Option<Host> {
    let (scheme, rest) = url.split_once("://")?;
    if !["http", "https"].contains(&scheme) {
        return None;
    }
    let host = urls::single_host(rest.split(['/', '?', '#']).next()?)?;
    let port = host.port.or(urls::usual_port(scheme));
    Some(Host { port, ..host })
}

/// The NAME of each `{NAME}` in the rule's `url` and `headers`. Each stands for a secret.
pub(super) fn secret_keys(rule: &Rule) -> BTreeSet<String> {
    let templates = rule.url.iter().chain(rule.headers.values());
    templates
        .flat_map(|template| template.split('{').skip(1))
        .filter_map(|piece| Some(piece.split_once('}')?.0))
        .filter(|key| is_variable_name(key))
        .map(String::from)
        .collect()
}

#[cfg(test)]
#[path = "remote_tests.rs"]
mod tests;
