//! TCP and UDP sockets, and who holds them.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Result, ensure};
use procfs_core::net::{TcpNetEntries, TcpNetEntry, TcpState};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::call::Call;
use crate::output::Output;
use crate::system::kernel;
use crate::system::processes;
use crate::tool::{Effect, Tool, tool};

pub const TOOLS: &[Tool] = &[tool!(
    "network_connections",
    connections,
    Effect::Reads,
    [Format, Privileged, Paged],
    "List TCP and UDP sockets, like ss. Only this account's own processes can be named."
)];

/// TCP's states by the kernel's number, which starts at 1. The last is `TCP_NEW_SYN_RECV`, which
/// ss(8) shows as `SYN-RECV` too.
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
    let sockets = sockets(wanted, args.port.filter(|&port| port != 0))?;
    let holders = holders(call)?;
    let style = &call.style;
    let rows = sockets.iter().skip(style.offset).map(|socket| {
        let entry = &socket.entry;
        json!({
            "netid": socket.protocol,
            "state": socket.state,
            "recv_q": entry.rx_queue,
            "send_q": entry.tx_queue,
            "local_address": entry.local_address.ip(),
            "local_port": entry.local_address.port(),
            "peer_address": entry.remote_address.ip(),
            "peer_port": entry.remote_address.port(),
            "uid": entry.uid,
            "inode": entry.inode,
            "processes": holders.get(&entry.inode).unwrap_or(&Vec::new()),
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

struct Socket {
    protocol: &'static str,
    state: &'static str,
    entry: TcpNetEntry,
}

/// The sockets in the `wanted` state that have `port` at either end.
fn sockets(wanted: &str, port: Option<u16>) -> Result<Vec<Socket>> {
    let mut sockets = Vec::new();
    for table in ["tcp", "tcp6", "udp", "udp6"] {
        let protocol = table.trim_end_matches('6');
        let path = format!("/proc/net/{table}");
        // A kernel without IPv6 has no such tables.
        if table.ends_with('6') && !Path::new(&path).exists() {
            continue;
        }
        // The UDP tables have the same columns, and call an unconnected socket closed.
        let TcpNetEntries(entries) = kernel::parsed_with_system_info(&path)?;
        for entry in entries {
            let state = if protocol == "udp" && entry.state == TcpState::Close {
                "LISTEN"
            } else {
                STATES[usize::from(entry.state.to_u8()) - 1]
            };
            let ports = [entry.local_address.port(), entry.remote_address.port()];
            if selects(wanted, state) && port.is_none_or(|port| ports.contains(&port)) {
                sockets.push(Socket {
                    protocol,
                    state,
                    entry,
                });
            }
        }
    }
    Ok(sockets)
}

/// Whether `wanted` names `state`, or one of the groups of ss(8) that holds it.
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

/// The processes that have each socket open, by the socket's inode.
fn holders(call: &Call) -> Result<HashMap<u64, Vec<Value>>> {
    let mut holders = HashMap::<_, Vec<_>>::new();
    for pid in processes::pids()? {
        call.check_stopped()?;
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
