//! Network interfaces and routes.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use nix::net::if_::InterfaceFlags;
use nix::sys::socket::SockaddrStorage;
use procfs_core::net::{RouteEntries, RouteEntry};
use serde_json::{Map, Value, json};

use super::kernel;

/// The letters that route(8) shows for a route's flags, from the lowest bit up.
const ROUTE_FLAGS: &str = "UGHRDM";

/// Every interface, by name, with its addresses and counters.
pub fn interfaces() -> Result<Vec<Value>> {
    let mut found = BTreeMap::new();
    for entry in nix::ifaddrs::getifaddrs().context("can't list the network interfaces")? {
        // An address with a label, like eth0:1, belongs to the interface before the colon.
        let name = entry.interface_name.split(':').next().unwrap_or_default();
        let (_, addresses) = found
            .entry(name.to_owned())
            .or_insert((entry.flags, Vec::new()));
        if let (Some(address), Some(mask)) = (entry.address, entry.netmask) {
            addresses.extend(cidr(&address, &mask));
        }
    }
    kernel::require_linux()?;
    let described = found
        .iter()
        .map(|(name, (flags, addresses))| describe_interface(name, *flags, addresses));
    Ok(described.collect())
}

fn describe_interface(name: &str, flags: InterfaceFlags, addresses: &[String]) -> Value {
    let folder = Path::new("/sys/class/net").join(name);
    let mut statistics = Map::new();
    for direction in ["rx", "tx"] {
        for counter in ["bytes", "packets", "errors", "dropped"] {
            let key = format!("{direction}_{counter}");
            let count = kernel::number(&folder.join("statistics"), &key);
            statistics.insert(key, count.into());
        }
    }
    let flags = flags
        .iter_names()
        .map(|(flag, _)| flag.trim_start_matches("IFF_").to_lowercase());
    json!({
        "index": kernel::number(&folder, "ifindex"),
        "name": name,
        "mac": kernel::attribute(&folder, "address"),
        "mtu": kernel::number(&folder, "mtu"),
        "flags": Value::from_iter(flags),
        "addresses": addresses,
        "statistics": statistics,
    })
}

/// Like `10.0.0.2/24`. None unless the address is IPv4 or IPv6.
fn cidr(address: &SockaddrStorage, mask: &SockaddrStorage) -> Option<String> {
    if let (Some(address), Some(mask)) = (address.as_sockaddr_in(), mask.as_sockaddr_in()) {
        let prefix = mask.ip().to_bits().count_ones();
        return Some(format!("{}/{prefix}", address.ip()));
    }
    let prefix = mask.as_sockaddr_in6()?.ip().to_bits().count_ones();
    Some(format!("{}/{prefix}", address.as_sockaddr_in6()?.ip()))
}

/// The IPv4 routing table.
pub fn routes() -> Result<Value> {
    let RouteEntries(routes) = kernel::parsed("/proc/net/route")?;
    Ok(routes.iter().map(describe_route).collect())
}

fn describe_route(route: &RouteEntry) -> Value {
    let prefix = route.mask.to_bits().count_ones();
    let flags: String = ROUTE_FLAGS
        .char_indices()
        .filter(|(bit, _)| route.flags & (1 << bit) != 0)
        .map(|(_, letter)| letter)
        .collect();
    json!({
        "destination": format!("{}/{prefix}", route.destination),
        "gateway": route.gateway,
        "iface": route.iface,
        "metric": route.metrics,
        "flags": flags,
        "mtu": route.mtu,
        "window": route.window,
        "irtt": route.irtt,
        "default": prefix == 0,
    })
}
