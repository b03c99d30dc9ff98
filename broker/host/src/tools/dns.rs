//! Asking a name server.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result, ensure};
use futures_util::future::join_all;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use simple_dns::TYPE;
use tokio::net::lookup_host;

use crate::call::Call;
use crate::output::Output;
use crate::system::dns;
use crate::tool::{Effect, Tool, tool};

pub const TOOLS: &[Tool] = &[tool!(
    "network_nslookup",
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
    let host = args.host.as_str();
    let wanted = args.record_type.as_deref().unwrap_or("ANY").to_uppercase();
    let types = Vec::from_iter(
        TYPES
            .into_iter()
            .filter(|(name, _)| wanted == "ANY" || wanted == *name),
    );
    ensure!(
        !types.is_empty(),
        "`record_type` is A, AAAA, CNAME, TXT, MX, NS or ANY"
    );
    let server = args.server.as_deref().map(parse_server).transpose()?;
    let records_of = async |kind| match (server, kind) {
        (Some(server), _) => dns::query(&[server], host, kind).await,
        // Addresses come as other programs get them: with the hosts file and the search domains.
        (None, TYPE::A | TYPE::AAAA) => {
            let found = lookup_host((host, 0))
                .await?
                .filter(|found| found.is_ipv4() == (kind == TYPE::A));
            Ok(found.map(|found| found.ip().to_string()).collect())
        }
        (None, _) => dns::query(&dns::system_servers()?, host, kind).await,
    };
    let answers =
        call.wait(async { Ok(join_all(types.iter().map(|&(_, kind)| records_of(kind))).await) })?;
    let mut records = Vec::new();
    let mut failures = Vec::new();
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
    let bare = |_| text.parse().map(|ip: IpAddr| (ip, dns::PORT).into());
    text.parse()
        .or_else(bare)
        .context("`server` is an IP address, with or without :PORT")
}
