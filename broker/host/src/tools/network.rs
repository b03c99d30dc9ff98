//! Interfaces, neighbours and routes, and whether another host can be reached.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::sys::socket::SockaddrStorage;
use procfs_core::net::RouteEntries;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::net::{TcpStream, lookup_host};

use super::passes;
use crate::call::Call;
use crate::kernel;
use crate::output::Output;
use crate::program::Program;
use crate::tool::{Effect, Tool, tool};

pub const TOOLS: &[Tool] = &[
    tool!(
        "network/arp",
        arp,
        Effect::Reads,
        [Paged],
        "List the IPv4 neighbours in the ARP table."
    ),
    tool!(
        "network/ping",
        ping,
        Effect::Probes,
        [],
        "Time one TCP connection to a host and port. Failing to connect is a result, not an error."
    ),
    tool!(
        "network/trace-path",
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
    let rows = Vec::from_iter(
        rows.filter(|row| passes(&args.interface, row["device"].as_str().unwrap_or_default())),
    );
    let (page, cut) = call
        .style
        .page(rows.len(), rows.into_iter().skip(call.style.offset));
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
    let (port, patience) = (args.port.unwrap_or(80), seconds(args.timeout, 5.0)?);
    let connect = async {
        let addresses =
            Vec::from_iter(lookup_host((args.host.trim_matches(['[', ']']), port)).await?);
        let started = Instant::now();
        TcpStream::connect(&addresses[..])
            .await
            .map(|_| started.elapsed().as_micros() as f64 / 1000.0)
    };
    let outcome = call.wait(async { Ok(tokio::time::timeout(patience, connect).await) })?;
    let outcome = outcome.unwrap_or_else(|_| Err(std::io::ErrorKind::TimedOut.into()));
    Ok(Output::json(json!({
        "host": args.host, "port": port, "success": outcome.is_ok(),
        "latency_ms": outcome.as_ref().ok(), "error": outcome.as_ref().err().map(ToString::to_string),
    })))
}

pub fn seconds(timeout: Option<f64>, default: f64) -> Result<Duration> {
    Duration::try_from_secs_f64(timeout.filter(|&seconds| seconds != 0.0).unwrap_or(default))
        .context("`timeout`")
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

pub fn interfaces() -> Result<Vec<Value>> {
    let mut found = BTreeMap::new();
    for entry in nix::ifaddrs::getifaddrs().context("can't list the network interfaces")? {
        // An address with a label, like eth0:1, belongs to the interface before the colon.
        let name = entry
            .interface_name
            .split(':')
            .next()
            .unwrap_or_default()
            .to_owned();
        let (_, addresses) = found.entry(name).or_insert((entry.flags, Vec::new()));
        addresses.extend(
            entry
                .address
                .zip(entry.netmask)
                .and_then(|(address, mask)| cidr(&address, &mask)),
        );
    }
    kernel::require_linux()?;
    let described = found.into_iter().map(|(name, (flags, addresses))| {
        let folder = Path::new("/sys/class/net").join(&name);
        let counters = ["rx", "tx"].map(|way| ["bytes", "packets", "errors", "dropped"].map(|what| format!("{way}_{what}")));
        let statistics = counters.as_flattened().iter().map(|key| (key, kernel::number(&folder.join("statistics"), key)));
        let flags = flags.iter_names().map(|(flag, _)| flag.trim_start_matches("IFF_").to_lowercase());
        json!({
            "index": kernel::number(&folder, "ifindex"), "name": name, "mac": kernel::attribute(&folder, "address"),
            "mtu": kernel::number(&folder, "mtu"), "flags": Value::from_iter(flags), "addresses": addresses,
            "statistics": Value::from_iter(statistics),
        })
    });
    Ok(described.collect())
}

fn cidr(address: &SockaddrStorage, mask: &SockaddrStorage) -> Option<String> {
    if let Some((address, mask)) = address.as_sockaddr_in().zip(mask.as_sockaddr_in()) {
        return Some(format!(
            "{}/{}",
            address.ip(),
            mask.ip().to_bits().count_ones()
        ));
    }
    Some(format!(
        "{}/{}",
        address.as_sockaddr_in6()?.ip(),
        mask.as_sockaddr_in6()?.ip().to_bits().count_ones()
    ))
}

pub fn routes() -> Result<Value> {
    let RouteEntries(routes) = kernel::parsed("/proc/net/route")?;
    Ok(Value::from_iter(routes.into_iter().map(|route| {
        let prefix = route.mask.to_bits().count_ones();
        let flags = "UGHRDM".chars().enumerate().filter(|(bit, _)| route.flags >> bit & 1 == 1).map(|(_, letter)| letter);
        json!({
            "destination": format!("{}/{prefix}", route.destination), "gateway": route.gateway, "iface": route.iface,
            "metric": route.metrics, "flags": String::from_iter(flags), "mtu": route.mtu, "window": route.window,
            "irtt": route.irtt, "default": prefix == 0,
        })
    })))
}
