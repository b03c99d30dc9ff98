//! Every frame but `mcp_frame`.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize};

/// Some variants hold secrets, so this type has no `Debug`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "json-schema", derive(schemars::JsonSchema))]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Control {
    /// The device's first frame.
    ClientHello {
        protocol_version: u32,
        device_id: String,
        #[serde(default, deserialize_with = "or_default")]
        hostname: String,
        #[serde(default, deserialize_with = "or_default")]
        label: String,
        #[serde(default, deserialize_with = "or_default")]
        os: String,
        #[serde(default, deserialize_with = "or_default")]
        client_version: String,
        #[serde(default, deserialize_with = "or_default")]
        currently_running: Vec<String>,
    },
    /// The backend's answer: the whole desired set.
    ServerHello {
        protocol_version: u32,
        #[serde(default, deserialize_with = "or_default")]
        servers: Vec<Server>,
    },
    /// A change to the desired set. `added` and `updated` mean the same.
    DesiredStateUpdate {
        #[serde(default, deserialize_with = "or_default")]
        added: Vec<Server>,
        #[serde(default, deserialize_with = "or_default")]
        updated: Vec<Server>,
        #[serde(default, deserialize_with = "or_default")]
        removed: Vec<String>,
    },
    /// Variables to merge into the device's store.
    ServerEnvUpdate {
        server_id: String,
        #[serde(default, deserialize_with = "or_default")]
        env: BTreeMap<String, String>,
    },
    /// Variables and placeholder values, keyed `{NAME}`, to merge into the device's store.
    ServerSpecUpdate {
        server_id: String,
        #[serde(default, deserialize_with = "or_default")]
        env: BTreeMap<String, String>,
        #[serde(default, deserialize_with = "or_default")]
        templated_args: BTreeMap<String, String>,
    },
    /// The outcome of one attempt to start a server. With `ok`, the process is a new one.
    ServerSpawnResult {
        server_id: String,
        ok: bool,
        error: Option<String>,
    },
    TunnelError(TunnelError),
    Ping,
    Pong,
}

impl Control {
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a frame has only string keys")
    }
}

/// A server that the backend wants on the device.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "json-schema", derive(schemars::JsonSchema))]
pub struct Server {
    /// The routing key.
    pub server_id: String,
    pub name: String,
    pub command: String,
    #[serde(default, deserialize_with = "or_default")]
    pub args: Vec<String>,
    #[serde(default, deserialize_with = "or_default")]
    pub env: BTreeMap<String, String>,
    pub working_dir: Option<String>,
    pub enabled: bool,
}

/// A failure of one call, of one server or, without `server_id`, of the connection.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "json-schema", derive(schemars::JsonSchema))]
pub struct TunnelError {
    pub server_id: Option<String>,
    pub related_jsonrpc_id: Option<RequestId>,
    pub code: String,
    #[serde(default, deserialize_with = "or_default")]
    pub message: String,
}

/// The `code`s of [`TunnelError`] that broker sends.
pub mod code {
    /// Follows a failed `server_spawn_result`.
    pub const SPAWN_FAILED: &str = "spawn_failed";
    /// The process has ended, and every call in flight with it.
    pub const SERVER_OFFLINE: &str = "server_offline";
    /// The named call was not delivered: the server is down, or its queue is full.
    pub const SERVER_UNAVAILABLE: &str = "server_unavailable";
    /// The server stopped reading, and is being restarted.
    pub const SERVER_UNRESPONSIVE: &str = "server_unresponsive";
    /// A message was dropped for its size. The call is named if its id could be read.
    pub const FRAME_TOO_LARGE: &str = "frame_too_large";
}

/// A JSON-RPC id.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "json-schema", derive(schemars::JsonSchema))]
#[serde(untagged)]
pub enum RequestId {
    Integer(i64),
    Text(String),
}

/// The protocol gives `null` the meaning of an absent member.
fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    from: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(from)?.unwrap_or_default())
}
