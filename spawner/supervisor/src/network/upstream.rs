//! Talking to the owner's real proxy: HTTP (RFC 9110, section 9.3.6) or SOCKS5 (RFC 1928 and 1929).

use std::io::{self, BufReader, Read, Write};
use std::net::{IpAddr, TcpStream};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use broker_sandbox::{Host, HostPattern, Proxy, ProxyProtocol};
use percent_encoding::percent_decode_str;

use super::dns;
use super::proxy_request::read_head;

const CONNECT_LIMIT: Duration = Duration::from_secs(30);

pub type Connection = BufReader<TcpStream>;

pub fn connect(proxy: &Proxy) -> io::Result<Connection> {
    let addresses = match proxy.host.parse() {
        Ok(address) => vec![address],
        Err(_) => dns::look_up(&proxy.host),
    };
    let mut outcome = Err(io::Error::other("its name has no address"));
    for address in addresses {
        outcome = outcome
            .or_else(|_| TcpStream::connect_timeout(&(address, proxy.port).into(), CONNECT_LIMIT));
    }
    let stream = outcome?;
    stream.set_nodelay(true)?;
    Ok(BufReader::new(stream))
}

/// A connection that the proxy carries through to `host`.
pub fn tunnel(proxy: &Proxy, host: &Host) -> io::Result<Connection> {
    let mut connection = connect(proxy)?;
    match proxy.protocol {
        ProxyProtocol::Http => open_http_tunnel(&mut connection, proxy, host)?,
        ProxyProtocol::Socks5 => open_socks_tunnel(&mut connection, proxy, host)?,
    }
    Ok(connection)
}

/// The header that logs in to an HTTP proxy, with its line ending. Empty if there is no login.
pub fn authorization(proxy: &Proxy) -> String {
    let Some([user, password]) = login(proxy) else {
        return String::new();
    };
    let encoded = BASE64_STANDARD.encode([user, password].join(&b':'));
    format!("Proxy-Authorization: Basic {encoded}\r\n")
}

fn login(proxy: &Proxy) -> Option<[Vec<u8>; 2]> {
    let login = proxy.login.as_ref()?.expose();
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    Some([user, password].map(|part| percent_decode_str(part).collect()))
}

fn open_http_tunnel(connection: &mut Connection, proxy: &Proxy, host: &Host) -> io::Result<()> {
    let request = format!(
        "CONNECT {host} HTTP/1.1\r\nHost: {host}\r\n{}\r\n",
        authorization(proxy)
    );
    connection.get_mut().write_all(request.as_bytes())?;
    let head = read_head(connection)?;
    let status = String::from_utf8_lossy(head.first().map_or(&[], Vec::as_slice));
    // After any other answer the proxy would take the server's next bytes for a new request.
    match status.split(' ').nth(1) {
        Some(code) if code.starts_with('2') => Ok(()),
        _ => Err(io::Error::other(format!("it answered {status}"))),
    }
}

fn open_socks_tunnel(connection: &mut Connection, proxy: &Proxy, host: &Host) -> io::Result<()> {
    const VERSION: u8 = 5;
    const NO_LOGIN: u8 = 0;
    const PASSWORD: u8 = 2;
    const CONNECT: u8 = 1;
    const IPV4: u8 = 1;
    const NAME: u8 = 3;
    const IPV6: u8 = 4;
    let counted = |bytes: &[u8]| [&[bytes.len() as u8], bytes].concat();
    let refusal = |step: &str| Err(io::Error::other(format!("it refused {step}")));

    let [_, method] = exchange(connection, &[VERSION, 2, NO_LOGIN, PASSWORD])?;
    match (method, login(proxy)) {
        (NO_LOGIN, _) => {}
        (PASSWORD, Some([user, password])) => {
            let message = [vec![1], counted(&user), counted(&password)].concat();
            let [_, 0] = exchange(connection, &message)? else {
                return refusal("the login");
            };
        }
        _ => return refusal("a client without a login"),
    }

    let address = match &host.pattern {
        HostPattern::Name(name) => [vec![NAME], counted(name.as_bytes())].concat(),
        HostPattern::Range(range) => match range.addr() {
            IpAddr::V4(address) => [&[IPV4][..], &address.octets()].concat(),
            IpAddr::V6(address) => [&[IPV6][..], &address.octets()].concat(),
        },
        HostPattern::Public | HostPattern::Subdomains(_) => return refusal("the host"),
    };
    let port = host.port.unwrap_or_default().to_be_bytes();
    let request = [&[VERSION, CONNECT, 0][..], &address, &port].concat();
    let [_, 0, _, kind, first] = exchange(connection, &request)? else {
        return refusal("the host");
    };
    // The reply ends with an address and a port that are of no use to us. One byte of it is read.
    let left = match kind {
        IPV4 => 3,
        IPV6 => 15,
        _ => usize::from(first),
    };
    connection.read_exact(&mut vec![0; left + 2])
}

fn exchange<const N: usize>(connection: &mut Connection, message: &[u8]) -> io::Result<[u8; N]> {
    connection.get_mut().write_all(message)?;
    let mut reply = [0; N];
    connection.read_exact(&mut reply)?;
    Ok(reply)
}
