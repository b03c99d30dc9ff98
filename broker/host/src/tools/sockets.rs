//! TCP and UDP sockets, and who holds them.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Result, ensure};
use procfs_core::net::{TcpNetEntries, TcpNetEntry, TcpState};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::processes;
use crate::call::Call;
use crate::kernel;
use crate::output::Output;
use crate::tool::{Effect, Tool, tool};

pub const TOOLS: &[Tool] = &[tool!(
    "network/connections",
    connections,
    Effect::Reads,
    [Format, Privileged, Paged],
    "List TCP and UDP sockets, like ss. Only this account's own processes can be named."
)];

/// In the kernel's order, from 1.
const STATES: [&str; 12] = [
    "ESTABLISHED",
    "SYN-SENT",
    "SYN-RECV",
    "FIN-WAIT-1",
    "FIN-WAIT-2",
    "TIME-WAIT",
    "CLOSE",
    "CLOSE-WAIT",
    "LAST-ACK",
    "LISTEN",
    "CLOSING",
    "SYN-RECV",
];

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Connections {
    /// A TCP state such as established or time-wait, or listening, connected, synchronized or all (the default)
    state: Option<String>,
    /// Only sockets with this port at either end
    port: Option<u16>,
}

fn connections(call: &Call, args: Connections) -> Result<Output> {
    let wanted = args.state.as_deref().unwrap_or("all");
    ensure!(
        STATES.iter().any(|state| selects(wanted, state)),
        "`state` is listening, connected, synchronized, all, or one of {}",
        STATES[..11].join(", ")
    );
    let port = args.port.filter(|&port| port != 0);
    let mut sockets = Vec::new();
    for (netid, table) in [
        ("tcp", "tcp"),
        ("tcp", "tcp6"),
        ("udp", "udp"),
        ("udp", "udp6"),
    ] {
        let path = format!("/proc/net/{table}");
        if table.ends_with('6') && !Path::new(&path).exists() {
            continue;
        }
        // The UDP tables have the same columns, and call an unconnected socket closed.
        let TcpNetEntries(entries) = kernel::parsed_natively(&path)?;
        for entry in entries {
            let idle = netid == "udp" && entry.state == TcpState::Close;
            let state = if idle {
                "LISTEN"
            } else {
                STATES[usize::from(entry.state.to_u8()) - 1]
            };
            let ports = [entry.local_address.port(), entry.remote_address.port()];
            if selects(wanted, state) && port.is_none_or(|port| ports.contains(&port)) {
                sockets.push((netid, state, entry));
            }
        }
    }
    let (style, holders) = (&call.style, holders(call)?);
    let rows = sockets.iter().skip(style.offset).map(|(netid, state, entry)| {
        let TcpNetEntry { local_address: local, remote_address: peer, .. } = entry;
        json!({
            "netid": netid, "state": state, "recv_q": entry.rx_queue, "send_q": entry.tx_queue,
            "local_address": local.ip(), "local_port": local.port(), "peer_address": peer.ip(), "peer_port": peer.port(),
            "uid": entry.uid, "inode": entry.inode, "processes": holders.get(&entry.inode).unwrap_or(&Vec::new()),
        })
    });
    let columns = [
        "netid",
        "state",
        "recv_q",
        "send_q",
        "local_address",
        "local_port",
        "peer_address",
        "peer_port",
        "processes",
    ];
    Ok(style.rows_from(sockets.len(), rows, &columns))
}

/// The groups are those of ss(8).
fn selects(wanted: &str, state: &str) -> bool {
    let plain = |name: &str| name.to_uppercase().replace(['-', '_'], "");
    let connected = !["LISTEN", "CLOSE"].contains(&state);
    match plain(wanted).as_str() {
        "ALL" => true,
        "LISTENING" => state == "LISTEN",
        "ESTAB" => state == "ESTABLISHED",
        "CLOSED" => state == "CLOSE",
        "CONNECTED" => connected,
        "SYNCHRONIZED" => connected && state != "SYN-SENT",
        name => name == plain(state),
    }
}

/// By the socket's inode.
fn holders(call: &Call) -> Result<HashMap<u64, Vec<Value>>> {
    let mut holders = HashMap::<_, Vec<_>>::new();
    for pid in processes::pids()? {
        call.go_on()?;
        let mut name = None;
        for (fd, target) in processes::open_files(pid).unwrap_or_default() {
            if let Some(inode) = target
                .strip_prefix("socket:[")
                .and_then(|rest| rest.trim_end_matches(']').parse().ok())
            {
                let name = name.get_or_insert_with(|| {
                    kernel::attribute(format!("/proc/{pid}").as_ref(), "comm")
                });
                holders
                    .entry(inode)
                    .or_default()
                    .push(json!({"name": name, "pid": pid, "fd": fd}));
            }
        }
    }
    Ok(holders)
}
