//! Holding an address or a name against the rule's `hosts`.
//!
//! A connection has only an address. To know which names it stands for, we read the answers to the
//! server's own DNS queries on their way back, and `/etc/hosts`.

use std::collections::VecDeque;
use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use broker_disk::{Denial, DenialKind};
use broker_sandbox::{AddressClass, Alias, AliasSource, Host, HostPattern, host_name};
use nix::ifaddrs::getifaddrs;
use nix::net::if_::InterfaceFlags;
use rustix::io::Errno;

use super::dns;
use crate::denials::Denials;

/// Past this many, the answer that was given longest ago is forgotten.
const MAX_ANSWERS: usize = 4096;

pub struct Reach {
    allowed: Vec<Host>,
    /// The newest last.
    answers: Mutex<VecDeque<(IpAddr, String)>>,
    denials: Arc<Denials>,
}

impl Reach {
    pub fn new(allowed: Vec<Host>, denials: Arc<Denials>) -> Self {
        Self {
            allowed,
            answers: Mutex::default(),
            denials,
        }
    }

    pub fn admits(&self, target: SocketAddr) -> bool {
        let class = class_of(target.ip());
        let by = |aliases: &[Alias]| {
            self.allowed
                .iter()
                .any(|host| host.admits(target, class, aliases))
        };
        by(&[]) || by(&self.aliases(target.ip()))
    }

    /// The system's resolvers are open to every server, since each query is checked.
    pub fn admits_resolver(&self, target: SocketAddr) -> bool {
        dns::Settings::read().has_resolver(target.ip()) || self.admits(target)
    }

    /// Whether a query for `name` may leave the machine. A name can carry a secret to whoever runs
    /// its zone, so an unlisted one may not.
    pub fn may_look_up(&self, name: &str) -> bool {
        self.has_public() || self.allowed.iter().any(|host| host.lists(name))
    }

    pub fn has_public(&self) -> bool {
        self.allowed
            .iter()
            .any(|host| host.pattern == HostPattern::Public)
    }

    pub fn hosts_for(&self, port: u16) -> impl Iterator<Item = &Host> {
        self.allowed
            .iter()
            .filter(move |host| host.admits_port(port))
    }

    /// `addresses` must come from one of the system's resolvers. Another could be the server's own,
    /// and give a listed name any address.
    pub fn learn(&self, name: &str, addresses: &[IpAddr]) {
        let mut answers = self.answers();
        for address in addresses {
            let answer = (address.to_canonical(), name.to_owned());
            answers.retain(|earlier| *earlier != answer);
            answers.push_back(answer);
        }
        let excess = answers.len().saturating_sub(MAX_ANSWERS);
        answers.drain(..excess);
    }

    /// Reports that `target` was denied, by the name that the server knows it by if that would lift it.
    pub fn deny(&self, target: SocketAddr) -> Errno {
        let class = class_of(target.ip());
        let with_port = |pattern| Host {
            pattern,
            port: Some(target.port()),
        };
        let aliases = self.aliases(target.ip());
        let names = aliases.iter().map(|alias| alias.name.clone());
        let mut by_name = std::iter::once("localhost".to_owned())
            .chain(names)
            .map(|name| with_port(HostPattern::Name(name)));
        let host = by_name
            .find(|host| host.admits(target, class, &aliases))
            .unwrap_or_else(|| with_port(HostPattern::Range(target.ip().to_canonical().into())));
        self.deny_host(&host);
        Errno::ACCESS
    }

    pub fn deny_host(&self, host: &Host) {
        self.denials.report(Denial::new(DenialKind::Host, host));
    }

    fn aliases(&self, address: IpAddr) -> Vec<Alias> {
        let address = address.to_canonical();
        let alias = |source| {
            move |(known, name): (IpAddr, String)| {
                (known == address).then_some(Alias { name, source })
            }
        };
        let mut aliases: Vec<_> = hosts_file()
            .into_iter()
            .filter_map(alias(AliasSource::HostsFile))
            .collect();
        let answers = self.answers();
        let answers = answers.iter().rev().filter(|(known, _)| *known == address);
        aliases.extend(answers.cloned().filter_map(alias(AliasSource::Dns)));
        aliases
    }

    fn answers(&self) -> MutexGuard<'_, VecDeque<(IpAddr, String)>> {
        self.answers.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Each address in `/etc/hosts` with each of its names.
pub fn hosts_file() -> Vec<(IpAddr, String)> {
    let text = fs::read("/etc/hosts").unwrap_or_default();
    let mut entries = Vec::new();
    for line in String::from_utf8_lossy(&text).lines() {
        let mut words = line
            .split('#')
            .next()
            .unwrap_or_default()
            .split_whitespace();
        if let Some(Ok(address)) = words.next().map(str::parse::<IpAddr>) {
            entries.extend(
                words
                    .filter_map(host_name)
                    .map(|name| (address.to_canonical(), name)),
            );
        }
    }
    entries
}

/// This machine's own public addresses count as private: through them a server would reach the
/// services that listen on every interface and rely on a firewall.
fn class_of(address: IpAddr) -> AddressClass {
    match AddressClass::of(address) {
        AddressClass::Public if is_of_an_interface(address.to_canonical()) => AddressClass::Private,
        class => class,
    }
}

/// A public address on the loopback interface is one that the machine serves to the world on
/// purpose, as behind a load balancer, so that one stays public.
fn is_of_an_interface(address: IpAddr) -> bool {
    let interfaces = getifaddrs().into_iter().flatten();
    let mut own = interfaces
        .filter(|interface| !interface.flags.contains(InterfaceFlags::IFF_LOOPBACK))
        .filter_map(|interface| interface.address);
    own.any(|own| {
        own.as_sockaddr_in().is_some_and(|v4| address == v4.ip())
            || own.as_sockaddr_in6().is_some_and(|v6| address == v6.ip())
    })
}
