//! Neighbours, and whether another host can be reached.

use std::time::Instant;

use anyhow::Result;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::net::{TcpStream, lookup_host};

use super::arguments::{parse_timeout, passes_filter};
use crate::call::Call;
use crate::output::Output;
use crate::system::kernel;
use crate::system::program::Program;
use crate::tool::{Effect, Tool, tool};

pub const TOOLS: &[Tool] = &[
    tool!(
        "network_arp",
        arp,
        Effect::Reads,
        [Paged],
        "List the IPv4 neighbours in the ARP table."
    ),
    tool!(
        "network_ping",
        ping,
        Effect::Probes,
        [],
        "Time one TCP connection to a host and port. Failing to connect is a result, not an error."
    ),
    tool!(
        "network_trace-path",
        trace,
        Effect::Probes,
        [],
        "Show the routers on the way to a host, with traceroute."
    ),
];

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Arp {
    /// Only this interface, such as eth0
    interface: Option<String>,
}

fn arp(call: &Call, args: Arp) -> Result<Output> {
    const KEYS: [&str; 6] = [
        "ip_address",
        "hw_type",
        "flags",
        "hw_address",
        "mask",
        "device",
    ];
    let table = kernel::text("/proc/net/arp")?;
    let rows = table
        .lines()
        .skip(1)
        .map(|line| Value::from_iter(KEYS.into_iter().zip(line.split_whitespace())));
    let rows =
        Vec::from_iter(rows.filter(|row| {
            passes_filter(&args.interface, row["device"].as_str().unwrap_or_default())
        }));
    let (page, cut) = call.style.page_of(rows);
    Ok(Output::json(page).note(cut))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Ping {
    /// A name or an address
    host: String,
    /// Default: 80
    port: Option<u16>,
    /// Seconds. Default: 5
    timeout: Option<f64>,
}

fn ping(call: &Call, args: Ping) -> Result<Output> {
    let port = args.port.unwrap_or(80);
    let time_limit = parse_timeout(args.timeout, 5.0)?;
    let connect = async {
        let addresses =
            Vec::from_iter(lookup_host((args.host.trim_matches(['[', ']']), port)).await?);
        let started = Instant::now();
        TcpStream::connect(&addresses[..])
            .await
            .map(|_| started.elapsed().as_micros() as f64 / 1000.0)
    };
    let outcome = call.wait(async { Ok(tokio::time::timeout(time_limit, connect).await) })?;
    let outcome = outcome.unwrap_or_else(|_| Err(std::io::ErrorKind::TimedOut.into()));
    Ok(Output::json(json!({
        "host": args.host,
        "port": port,
        "success": outcome.is_ok(),
        "latency_ms": outcome.as_ref().ok(),
        "error": outcome.as_ref().err().map(ToString::to_string),
    })))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Trace {
    /// A name or an address
    host: String,
    /// Default: 30
    max_hops: Option<u8>,
    /// Send every probe to this UDP port, for a firewall that passes only some. Linux only
    port: Option<u16>,
}

fn trace(call: &Call, args: Trace) -> Result<Output> {
    let hops = args.max_hops.filter(|&hops| hops > 0).unwrap_or(30);
    let traceroute = Program::new("traceroute", "traceroute")
        .flags(&["-m"])
        .operand("max_hops", &hops.to_string())?;
    let traceroute = traceroute
        .flag_if(args.port.is_some(), "-U")
        .option("--port", args.port);
    traceroute
        .operand("host", &args.host)?
        .output(call, "Lower max_hops.")
}
