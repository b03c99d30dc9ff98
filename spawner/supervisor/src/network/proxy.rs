//! The HTTP proxy that a server sees in place of the owner's: it holds each request against `hosts`,
//! and passes it on with the owner's login.

use std::io::{self, BufReader, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};

use broker_sandbox::{Host, HostPattern, Proxy, ProxyProtocol};

use super::dns;
use super::proxy_request::{PlainRequest, Request};
use super::reach::Reach;
use super::upstream::{self, Connection};
use crate::workers;

/// Names that end so are never on the public internet (RFC 6761, 6762 and 8375, and common use).
const LOCAL_DOMAINS: [&str; 8] = [
    "localhost",
    "localdomain",
    "local",
    "internal",
    "arpa",
    "lan",
    "home",
    "corp",
];

/// Serves the one request that a connection may make.
pub fn serve(client: TcpStream, proxy: &Proxy, reach: &Reach) -> io::Result<()> {
    client.set_nodelay(true)?;
    let mut client = BufReader::new(client);
    let Ok(Request { host, plain }) = Request::read(&mut client) else {
        return refuse(
            client,
            "400 Bad Request",
            "this is no well-formed proxy request",
        );
    };
    if !admits(&host, reach) {
        reach.deny_host(&host);
        return refuse(
            client,
            "403 Forbidden",
            &format!("the server's rule doesn't allow {host}"),
        );
    }
    let opened = match &plain {
        None => upstream::tunnel(proxy, &host),
        Some(plain) => send_head(plain, &host, proxy),
    };
    let mut upstream = match opened {
        Ok(upstream) => upstream,
        Err(error) => {
            return refuse(
                client,
                "502 Bad Gateway",
                &format!("can't use the proxy: {error}"),
            );
        }
    };
    let mut to_client = client.get_ref().try_clone()?;
    let mut to_upstream = upstream.get_ref().try_clone()?;
    if plain.is_none() {
        to_client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n")?;
    }
    workers::spawn(move || {
        let _ = match plain {
            None => io::copy(&mut client, &mut to_upstream).map(drop),
            // We read on only to notice that the server has gone.
            Some(plain) => plain
                .copy_body(&mut client, &mut to_upstream)
                .and_then(|()| io::copy(&mut client, &mut io::sink()).map(drop)),
        };
        let _ = to_upstream.shutdown(Shutdown::Write);
    })?;
    let copied = io::copy(&mut upstream, &mut to_client);
    to_client.shutdown(Shutdown::Both).and(copied.map(drop))
}

fn send_head(plain: &PlainRequest, host: &Host, proxy: &Proxy) -> io::Result<Connection> {
    let PlainRequest { method, path, .. } = plain;
    let authority = host.to_string();
    let authority = authority.strip_suffix(":80").unwrap_or(&authority);
    let (mut connection, start) = match proxy.protocol {
        ProxyProtocol::Http => (
            upstream::connect(proxy)?,
            format!(
                "{method} http://{authority}{path} HTTP/1.1\r\n{}",
                upstream::authorization(proxy)
            ),
        ),
        ProxyProtocol::Socks5 => (
            upstream::tunnel(proxy, host)?,
            format!("{method} {path} HTTP/1.1\r\n"),
        ),
    };
    let start = format!("{start}Host: {authority}\r\nConnection: close\r\n");
    connection
        .get_mut()
        .write_all(&[start.as_bytes(), &plain.headers, b"\r\n"].concat())?;
    Ok(connection)
}

fn refuse(client: BufReader<TcpStream>, status: &str, reason: &str) -> io::Result<()> {
    let body = format!("broker: {reason}\n");
    let head = "Content-Type: text/plain\r\nConnection: close";
    let response = format!(
        "HTTP/1.1 {status}\r\n{head}\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    );
    client.into_inner().write_all(response.as_bytes())
}

/// The proxy resolves the name, and may reach networks that we can't. So we judge by the addresses
/// that we find ourselves, and where we find none, by the name.
fn admits(host: &Host, reach: &Reach) -> bool {
    let port = host.port.unwrap_or_default();
    let name = match &host.pattern {
        HostPattern::Name(name) => name,
        HostPattern::Range(range) => return reach.admits(SocketAddr::new(range.addr(), port)),
        HostPattern::Public | HostPattern::Subdomains(_) => return false,
    };
    if !reach.may_look_up(name) {
        return false;
    }
    let is_public = name
        .rsplit_once('.')
        .is_some_and(|(_, domain)| !LOCAL_DOMAINS.contains(&domain));
    let is_listed = reach.hosts_for(port).any(|allowed| allowed.lists(name));
    let addresses = dns::look_up(name);
    if addresses.is_empty() {
        let has_public = reach
            .hosts_for(port)
            .any(|allowed| allowed.pattern == HostPattern::Public);
        return is_listed || (has_public && is_public);
    }
    reach.learn(name, &addresses);
    addresses
        .iter()
        .all(|&address| reach.admits(SocketAddr::new(address, port)))
}
