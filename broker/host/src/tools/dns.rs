//! Asking a name server.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures_util::future::join_all;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Name, Packet, PacketFlag, Question, RCODE, TYPE};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket, lookup_host};
use tokio::time::timeout;

use crate::call::Call;
use crate::output::Output;
use crate::tool::{Effect, Tool, tool};

pub const TOOLS: &[Tool] = &[tool!(
    "network/nslookup",
    lookup,
    Effect::Probes,
    [],
    "Look up a name's DNS records."
)];

const TYPES: [(&str, TYPE); 6] = [
    ("A", TYPE::A),
    ("AAAA", TYPE::AAAA),
    ("CNAME", TYPE::CNAME),
    ("TXT", TYPE::TXT),
    ("MX", TYPE::MX),
    ("NS", TYPE::NS),
];
const PATIENCE: Duration = Duration::from_secs(3);
const TRIES: usize = 2;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Lookup {
    /// The name to look up
    host: String,
    /// A, AAAA, CNAME, TXT, MX, NS, or ANY (the default) for all of these
    record_type: Option<String>,
    /// The name server to ask, as IP or IP:PORT. Default: the host's own
    server: Option<String>,
}

fn lookup(call: &Call, args: Lookup) -> Result<Output> {
    let (host, wanted) = (
        args.host.as_str(),
        args.record_type.as_deref().unwrap_or("ANY").to_uppercase(),
    );
    let types = Vec::from_iter(
        TYPES
            .into_iter()
            .filter(|(name, _)| wanted == "ANY" || wanted == *name),
    );
    ensure!(
        !types.is_empty(),
        "`record_type` is A, AAAA, CNAME, TXT, MX, NS or ANY"
    );
    let named = args.server.as_deref().map(parse_server).transpose()?;
    let records_of = async |kind| match (named, kind) {
        (Some(server), _) => ask(&[server], host, kind).await,
        // Addresses come as other programs get them: with the hosts file and the search domains.
        (None, TYPE::A | TYPE::AAAA) => {
            let found = lookup_host((host, 0))
                .await?
                .filter(|found| found.is_ipv4() == (kind == TYPE::A));
            Ok(found.map(|found| found.ip().to_string()).collect())
        }
        (None, _) => ask(&system_servers()?, host, kind).await,
    };
    let answers =
        call.wait(async { Ok(join_all(types.iter().map(|&(_, kind)| records_of(kind))).await) })?;
    let (mut records, mut failures) = (Vec::<Value>::new(), Vec::new());
    for ((name, _), answer) in types.iter().zip(answers) {
        match answer {
            Ok(values) => records.extend(
                values
                    .iter()
                    .map(|value| json!({"type": name, "value": value})),
            ),
            Err(error) => failures.push(format!("{name}: {error:#}.")),
        }
    }
    ensure!(
        failures.len() < types.len(),
        "can't look up {host}. {}",
        failures[0]
    );
    let failed =
        (!failures.is_empty()).then(|| format!("Some lookups failed. {}", failures.join(" ")));
    Ok(Output::json(json!({"host": host, "records": records})).note(failed))
}

fn parse_server(text: &str) -> Result<SocketAddr> {
    let bare = |_| text.parse().map(|ip: IpAddr| (ip, 53).into());
    text.parse()
        .or_else(bare)
        .context("`server` is an IP address, with or without :PORT")
}

fn system_servers() -> Result<Vec<SocketAddr>> {
    let text = std::fs::read("/etc/resolv.conf")
        .context("can't read /etc/resolv.conf: name a `server`")?;
    let (config, _unknown_options) = resolv_conf::Config::parse_with_errors(&text);
    Ok(config
        .get_nameservers_or_local()
        .into_iter()
        .map(|ip| (IpAddr::from(ip), 53).into())
        .collect())
}

async fn ask(servers: &[SocketAddr], host: &str, kind: TYPE) -> Result<Vec<String>> {
    let mut query = Packet::new_query(fastrand::u16(..));
    query.set_flags(PacketFlag::RECURSION_DESIRED);
    let name = Name::new(host).context("that is not a DNS name")?;
    query
        .questions
        .push(Question::new(name, kind.into(), CLASS::IN.into(), false));
    let query = query.build_bytes_vec()?;
    let mut failure = anyhow!("no name server is configured");
    for &server in servers.iter().cycle().take(servers.len() * TRIES) {
        match timeout(PATIENCE, exchange(server, &query)).await {
            Ok(Ok(reply)) => return values(&Packet::parse(&reply)?, kind),
            Ok(Err(error)) => failure = error.context(server),
            Err(_) => failure = anyhow!("{server} didn't answer"),
        }
    }
    Err(failure)
}

/// Over UDP, and again over TCP if the answer didn't fit.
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
