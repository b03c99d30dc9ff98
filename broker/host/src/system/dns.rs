//! A DNS client for one question at a time.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Name, Packet, PacketFlag, Question, RCODE, TYPE};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};
use tokio::time::timeout;

pub const PORT: u16 = 53;
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(3);
const ATTEMPTS_PER_SERVER: usize = 2;

/// The name servers in `/etc/resolv.conf`.
pub fn system_servers() -> Result<Vec<SocketAddr>> {
    let text = std::fs::read("/etc/resolv.conf")
        .context("can't read /etc/resolv.conf: name a `server`")?;
    let (config, _unknown_options) = resolv_conf::Config::parse_with_errors(&text);
    Ok(config
        .get_nameservers_or_local()
        .into_iter()
        .map(|ip| (IpAddr::from(ip), PORT).into())
        .collect())
}

/// The records of one type for `host`, as text, from the first of `servers` that answers.
pub async fn query(servers: &[SocketAddr], host: &str, kind: TYPE) -> Result<Vec<String>> {
    let mut query = Packet::new_query(fastrand::u16(..));
    query.set_flags(PacketFlag::RECURSION_DESIRED);
    let name = Name::new(host).context("that is not a DNS name")?;
    query
        .questions
        .push(Question::new(name, kind.into(), CLASS::IN.into(), false));
    let query = query.build_bytes_vec()?;
    let mut failure = anyhow!("no name server is configured");
    for &server in servers
        .iter()
        .cycle()
        .take(servers.len() * ATTEMPTS_PER_SERVER)
    {
        match timeout(ATTEMPT_TIMEOUT, exchange(server, &query)).await {
            Ok(Ok(reply)) => return values(&Packet::parse(&reply)?, kind),
            Ok(Err(error)) => failure = error.context(server),
            Err(_) => failure = anyhow!("{server} didn't answer"),
        }
    }
    Err(failure)
}

/// Sends `query` over UDP, and again over TCP if the answer didn't fit in a datagram.
async fn exchange(server: SocketAddr, query: &[u8]) -> Result<Vec<u8>> {
    let any: IpAddr = if server.is_ipv4() {
        Ipv4Addr::UNSPECIFIED.into()
    } else {
        Ipv6Addr::UNSPECIFIED.into()
    };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect(server).await?;
    socket.send(query).await?;
    let mut reply = Vec::with_capacity(u16::MAX.into());
    // The first two bytes are the query's id. A datagram with another id is no answer to it.
    while !reply.starts_with(&query[..2]) {
        reply.clear();
        socket.recv_buf(&mut reply).await?;
    }
    if simple_dns::header_buffer::has_flags(&reply, PacketFlag::TRUNCATION)? {
        let mut stream = TcpStream::connect(server).await?;
        stream
            .write_all(&[&(query.len() as u16).to_be_bytes(), query].concat())
            .await?;
        reply.resize(stream.read_u16().await?.into(), 0);
        stream.read_exact(&mut reply).await?;
    }
    Ok(reply)
}

fn values(reply: &Packet, kind: TYPE) -> Result<Vec<String>> {
    match reply.rcode() {
        RCODE::NoError => {}
        RCODE::NameError => bail!("there is no such name"),
        other => bail!("the name server answered {other:?}"),
    }
    let records = reply
        .answers
        .iter()
        .map(|record| &record.rdata)
        .filter(|data| data.type_code() == kind);
    let values = records.filter_map(|data| match data {
        RData::A(a) => Some(Ipv4Addr::from(a.address).to_string()),
        RData::AAAA(aaaa) => Some(Ipv6Addr::from(aaaa.address).to_string()),
        RData::CNAME(alias) => Some(format!("{}.", alias.0)),
        RData::NS(server) => Some(format!("{}.", server.0)),
        RData::MX(mx) => Some(format!("{} {}.", mx.preference, mx.exchange)),
        RData::TXT(text) => Some(
            text.clone()
                .try_into()
                .unwrap_or_else(|_| "(not UTF-8)".into()),
        ),
        _ => None,
    });
    Ok(values.collect())
}
