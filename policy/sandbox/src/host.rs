//! One entry of a rule's `hosts`, and the connections that it admits.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::AddressClass;

/// It is written and sent as its text, such as `*.example.com:443`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Host {
    pub pattern: HostPattern,
    /// `None` admits every port.
    pub port: Option<u16>,
}

/// Names are in lower case, with no dot at the end.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum HostPattern {
    Public,
    Name(String),
    /// Every name below this one, at any depth, and not the name itself.
    Subdomains(String),
    /// A single address is a range of one.
    Range(IpNet),
}

/// A name that is known to stand for an address.
#[derive(Debug, Clone, PartialEq)]
pub struct Alias {
    pub name: String,
    pub source: AliasSource,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum AliasSource {
    /// `/etc/hosts`, which the machine's administrator controls.
    HostsFile,
    /// Whoever owns a name chooses its addresses in DNS, and may be the server's author.
    Dns,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error(
    "{0:?} is no host. Write \"public\", a name (\"api.example.com\", \"*.example.com\"), an address or a \
     range (\"10.0.0.0/8\"), with a port if you like (\"localhost:5432\", \"[::1]:5432\") and with no scheme or path"
)]
pub struct InvalidHost(String);

impl Host {
    pub const PUBLIC: Self = Self {
        pattern: HostPattern::Public,
        port: None,
    };

    /// Whether this admits a connection to `target`, which is of `class` and has these `aliases`.
    pub fn admits(&self, target: SocketAddr, class: AddressClass, aliases: &[Alias]) -> bool {
        if !self.admits_port(target.port()) {
            return false;
        }
        match &self.pattern {
            HostPattern::Range(range) => range.contains(&target.ip().to_canonical()),
            HostPattern::Name(name) if name == "localhost" => class == AddressClass::Loopback,
            HostPattern::Public => match class {
                AddressClass::Public => true,
                AddressClass::Synthetic => {
                    aliases.iter().any(|alias| alias.source == AliasSource::Dns)
                }
                _ => false,
            },
            HostPattern::Name(_) | HostPattern::Subdomains(_) => aliases
                .iter()
                .any(|alias| self.lists(&alias.name) && self.trusts(alias.source, class)),
        }
    }

    /// Whether this lifts the denial of `denied`, which is one name or address. A name with no port
    /// was denied at its lookup.
    pub(crate) fn includes(&self, denied: &Self) -> bool {
        match (&denied.pattern, denied.port) {
            (HostPattern::Name(name), None) => {
                self.lists(name) || self.pattern == HostPattern::Public
            }
            (HostPattern::Name(name), Some(port)) => self.lists(name) && self.admits_port(port),
            (HostPattern::Range(range), Some(port)) => self.admits(
                (range.addr(), port).into(),
                AddressClass::of(range.addr()),
                &[],
            ),
            _ => self == denied,
        }
    }

    pub fn admits_port(&self, port: u16) -> bool {
        self.port.is_none_or(|admitted| admitted == port)
    }

    /// Whether this entry names `name`, which must be in lower case.
    pub fn lists(&self, name: &str) -> bool {
        match &self.pattern {
            HostPattern::Name(listed) => listed == name,
            HostPattern::Subdomains(parent) => name
                .strip_suffix(parent.as_str())
                .is_some_and(|front| front.len() > 1 && front.ends_with('.')),
            HostPattern::Public | HostPattern::Range(_) => false,
        }
    }

    /// Whether a listed name may lead to an address of `class`.
    ///
    /// The owner who spells out a name expects it to work on a private network too. But under a
    /// wildcard such as `*.amazonaws.com`, anyone can get a name with an address of their choice.
    fn trusts(&self, source: AliasSource, class: AddressClass) -> bool {
        let is_exact = matches!(self.pattern, HostPattern::Name(_));
        match class {
            _ if source == AliasSource::HostsFile => true,
            AddressClass::Public | AddressClass::Synthetic => true,
            AddressClass::Private => is_exact,
            AddressClass::Loopback => is_exact && self.port.is_some(),
            AddressClass::LinkLocal => false,
        }
    }
}

/// `text` in lower case and without a final dot, if it is a host's name.
///
/// The last label can't be a number, because C libraries and proxies read `127.1`, `0x7f000001`
/// and `2130706433` as addresses.
pub fn host_name(text: &str) -> Option<String> {
    let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
    let is_label = |label: &str| {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        (1..=63).contains(&label.len()) && label.bytes().all(is_allowed)
    };
    let last = name.rsplit('.').next()?;
    let is_number = match last.strip_prefix("0x") {
        Some(digits) => digits.bytes().all(|byte| byte.is_ascii_hexdigit()),
        None => last.bytes().all(|byte| byte.is_ascii_digit()),
    };
    (name.len() <= 253 && name.split('.').all(is_label) && !is_number).then_some(name)
}

impl FromStr for Host {
    type Err = InvalidHost;

    fn from_str(text: &str) -> Result<Self, InvalidHost> {
        let with_port = || {
            let (front, port) = text.rsplit_once(':')?;
            let port = port.parse().ok().filter(|&port| port != 0)?;
            let pattern = match front.contains(':') {
                true => front.strip_prefix('[').and_then(|_| pattern(front))?,
                false => pattern(front)?,
            };
            Some(Self {
                pattern,
                port: Some(port),
            })
        };
        let without_port = pattern(text).map(|pattern| Self {
            pattern,
            port: None,
        });
        without_port
            .or_else(with_port)
            .ok_or_else(|| InvalidHost(text.into()))
    }
}

fn pattern(text: &str) -> Option<HostPattern> {
    let unbracketed = text
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'))
        .unwrap_or(text);
    if let Ok(address) = unbracketed.parse::<IpAddr>() {
        return Some(HostPattern::Range(address.to_canonical().into()));
    }
    if let Ok(range) = unbracketed.parse::<IpNet>() {
        return Some(HostPattern::Range(range.trunc()));
    }
    if let Some(parent) = text.strip_prefix("*.") {
        return host_name(parent).map(HostPattern::Subdomains);
    }
    match host_name(text)? {
        name if name == "public" => Some(HostPattern::Public),
        name => Some(HostPattern::Name(name)),
    }
}

impl fmt::Display for Host {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let pattern = match &self.pattern {
            HostPattern::Public => "public".into(),
            HostPattern::Name(name) => name.clone(),
            HostPattern::Subdomains(parent) => format!("*.{parent}"),
            HostPattern::Range(range) if range.prefix_len() == range.max_prefix_len() => {
                range.addr().to_string()
            }
            HostPattern::Range(range) => range.to_string(),
        };
        match self.port {
            None => formatter.write_str(&pattern),
            Some(port) if pattern.contains(':') => write!(formatter, "[{pattern}]:{port}"),
            Some(port) => write!(formatter, "{pattern}:{port}"),
        }
    }
}

impl TryFrom<String> for Host {
    type Error = InvalidHost;

    fn try_from(text: String) -> Result<Self, InvalidHost> {
        text.parse()
    }
}

impl From<Host> for String {
    fn from(host: Host) -> Self {
        host.to_string()
    }
}

#[cfg(test)]
#[path = "host_tests.rs"]
mod tests;
