//! The server's DNS queries. A query for an allowed name goes to the resolver that it was meant for,
//! and any other is answered here. So the server's own library does the retries and the search.

use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream, UdpSocket};
use std::time::Duration;
use std::{fs, iter};

use broker_sandbox::{AddressClass, Host, HostPattern, host_name};

use super::address::any_like;
use super::dns_message::{NO_SUCH_NAME, Query, SERVER_FAILURE, TYPE_A, TYPE_AAAA};
use super::reach::{Reach, hosts_file};

pub const PORT: u16 = 53;
/// The C library's own limit is 5 s, so by then the server has asked again or given up.
const FORWARD_LIMIT: Duration = Duration::from_secs(10);
/// Behind a proxy the resolver may never answer, and a request is waiting.
const OWN_LOOKUP_LIMIT: Duration = Duration::from_secs(2);

/// What `/etc/resolv.conf` says. It changes with the network, so it is read for each use.
pub struct Settings {
    resolvers: Vec<IpAddr>,
    search: Vec<String>,
}

impl Settings {
    pub fn read() -> Self {
        let text = fs::read("/etc/resolv.conf").unwrap_or_default();
        let (config, _unknown_lines) = resolv_conf::Config::parse_with_errors(&text);
        let domains = config.get_last_search_or_domain();
        Self {
            resolvers: config
                .get_nameservers_or_local()
                .iter()
                .map(IpAddr::from)
                .collect(),
            search: domains.filter_map(|domain| host_name(domain)).collect(),
        }
    }

    pub fn has_resolver(&self, address: IpAddr) -> bool {
        self.resolvers.contains(&address.to_canonical())
    }

    /// `name`, and `name` without each search domain that it ends in. The server's resolver library
    /// appends those, so the server may have asked for any of these names.
    fn origins<'a>(&'a self, name: &'a str) -> impl DoubleEndedIterator<Item = &'a str> {
        let without_domain = move |domain: &String| name.strip_suffix(domain)?.strip_suffix('.');
        iter::once(name).chain(self.search.iter().filter_map(without_domain))
    }
}

#[derive(Clone, Copy)]
pub enum Transport {
    Udp,
    Tcp,
}

/// The answer to give to the server's `message`, unless that is no query.
pub fn answer(
    message: &[u8],
    resolver: SocketAddr,
    transport: Transport,
    reach: &Reach,
) -> Option<Vec<u8>> {
    let query = Query::parse(message)?;
    let settings = Settings::read();
    let mut origins = settings.origins(&query.name);
    if !settings
        .origins(&query.name)
        .any(|name| reach.may_look_up(name))
    {
        // Libraries make reverse lookups, which end in `.arpa`, unasked. Those are not reported.
        if let Some(name) = origins.next_back().and_then(host_name)
            && !name.ends_with(".arpa")
        {
            reach.deny_host(&Host {
                pattern: HostPattern::Name(name),
                port: None,
            });
        }
        return Some(query.failure(NO_SUCH_NAME));
    }
    let Ok(answer) = exchange(&query, resolver, transport, FORWARD_LIMIT) else {
        return Some(query.failure(SERVER_FAILURE));
    };
    if settings.has_resolver(resolver.ip()) {
        let addresses = query.addresses_in(&answer);
        // The whole name comes last, which makes it the one that a denial shows.
        for name in origins.rev() {
            reach.learn(name, &addresses);
        }
    }
    Some(answer)
}

/// Answers the queries on a TCP connection that the server meant for `resolver`.
pub fn serve(mut client: TcpStream, resolver: SocketAddr, reach: &Reach) -> io::Result<()> {
    while let Some(answer) = answer(&read_framed(&mut client)?, resolver, Transport::Tcp, reach) {
        write_framed(&mut client, &answer)?;
    }
    Ok(())
}

/// Our own lookup, for a proxy and for the hosts that are asked of it. Empty if it finds nothing.
pub fn look_up(name: &str) -> Vec<IpAddr> {
    let mut known = hosts_file();
    known.retain(|(_, known)| known == name);
    if name == "localhost" || name.ends_with(".localhost") {
        known.retain(|(address, _)| AddressClass::of(*address) == AddressClass::Loopback);
        known.push(([127, 0, 0, 1].into(), name.into()));
    }
    if !known.is_empty() {
        return known.into_iter().map(|(address, _)| address).collect();
    }
    let Settings { resolvers, search } = Settings::read();
    let searched = search.iter().filter(|_| !name.contains('.'));
    for name in searched
        .map(|domain| format!("{name}.{domain}"))
        .chain([name.into()])
    {
        let Some(addresses) = resolvers
            .iter()
            .find_map(|&resolver| ask(&name, resolver).ok())
        else {
            break;
        };
        if !addresses.is_empty() {
            return addresses;
        }
    }
    Vec::new()
}

fn ask(name: &str, resolver: IpAddr) -> io::Result<Vec<IpAddr>> {
    let mut addresses = Vec::new();
    for record_type in [TYPE_A, TYPE_AAAA] {
        let mut id = [0; 2];
        rustix::rand::getrandom(&mut id, rustix::rand::GetRandomFlags::empty())?;
        let query = Query::new(u16::from_ne_bytes(id), name, record_type);
        let answer = exchange(
            &query,
            (resolver, PORT).into(),
            Transport::Udp,
            OWN_LOOKUP_LIMIT,
        )?;
        addresses.extend(query.addresses_in(&answer));
    }
    Ok(addresses)
}

fn exchange(
    query: &Query,
    resolver: SocketAddr,
    transport: Transport,
    limit: Duration,
) -> io::Result<Vec<u8>> {
    match transport {
        Transport::Tcp => {
            let mut stream = TcpStream::connect_timeout(&resolver, limit)?;
            stream.set_read_timeout(Some(limit))?;
            write_framed(&mut stream, &query.to_bytes())?;
            read_framed(&mut stream)
        }
        Transport::Udp => {
            let socket = UdpSocket::bind(any_like(resolver.ip()))?;
            socket.connect(resolver)?;
            socket.set_read_timeout(Some(limit))?;
            socket.send(&query.to_bytes())?;
            let mut answer = [0; 4096];
            loop {
                let length = socket.recv(&mut answer)?;
                if query.is_answered_by(&answer[..length]) {
                    return Ok(answer[..length].to_vec());
                }
            }
        }
    }
}

/// Over TCP each message follows its length.
fn read_framed(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut length = [0; 2];
    stream.read_exact(&mut length)?;
    let mut message = vec![0; u16::from_be_bytes(length).into()];
    stream.read_exact(&mut message)?;
    Ok(message)
}

fn write_framed(stream: &mut TcpStream, message: &[u8]) -> io::Result<()> {
    stream.write_all(&[&(message.len() as u16).to_be_bytes(), message].concat())
}
