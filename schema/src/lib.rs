//! The tunnel protocol, version 2: what a device and its backend say to each other.
//!
//! This crate does no I/O, and never turns an MCP message into a tree: one is checked to be a JSON
//! object and then carried as the text it came as.
#![forbid(unsafe_code)]

mod control;
mod frame;
mod id;

pub use control::{Control, RequestId, Server, TunnelError, code};
pub use frame::{Frame, FrameError, MCP_SUFFIX, is_object, mcp_frame, mcp_prefix};

pub use id::{id_of_call, id_of_cut_reply, method_of};

pub const PROTOCOL_VERSION: u32 = 2;
pub const TUNNEL_PATH: &str = "/api/v1/stdio-tunnel/ws";

/// Both spellings are sent, and either is accepted.
pub const DEVICE_ID_HEADERS: [&str; 2] = ["x-edison-device-id", "x-sealgate-device-id"];
pub const SECRET_KEY_HEADERS: [&str; 2] = ["x-edison-secret-key", "x-sealgate-secret-key"];

/// Reasons that a backend gives with WebSocket close code 1008.
pub mod close {
    pub const REPLACED: &str = "connection replaced";
    pub const CREDENTIAL_REVOKED: &str = "client credential revoked";
    pub const INSTALLATION_REVOKED: &str = "client installation revoked";
    /// A prefix: details may follow.
    pub const VERSION_MISMATCH: &str = "protocol_version mismatch";
}

/// Sizes, in bytes, that hold on every hop.
pub mod limit {
    /// One tunnel frame, envelope included. Its sender checks it.
    pub const FRAME: usize = 64 << 20;
    pub const BUFFERED_PER_SERVER: usize = 128 << 20;
    pub const BUFFERED_PER_DEVICE: usize = 512 << 20;
    pub const SERVERS_PER_DEVICE: usize = 256;
}

/// The JSON Schema of every frame, as published in `tunnel.schema.json`.
#[cfg(feature = "json-schema")]
pub fn json_schema() -> schemars::Schema {
    #[derive(schemars::JsonSchema)]
    #[schemars(tag = "type", rename_all = "snake_case")]
    #[expect(dead_code, reason = "only its shape is used")]
    enum Mcp {
        /// One JSON-RPC message, to or from a server.
        McpFrame {
            server_id: String,
            frame: serde_json::Map<String, serde_json::Value>,
        },
    }

    /// One WebSocket text message of the tunnel protocol, version 2.
    #[derive(schemars::JsonSchema)]
    #[schemars(untagged)]
    #[expect(dead_code, reason = "only its shape is used")]
    enum TunnelFrame {
        Mcp(Mcp),
        Control(Control),
    }

    schemars::schema_for!(TunnelFrame)
}

#[cfg(test)]
mod tests {
    /// `UPDATE_SCHEMA=1 cargo test -p broker-schema` rewrites the file.
    #[test]
    fn the_published_schema_is_the_one_that_the_types_give() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tunnel.schema.json");
        let generated = serde_json::to_value(super::json_schema()).unwrap();
        if std::env::var_os("UPDATE_SCHEMA").is_some() {
            std::fs::write(path, format!("{generated:#}\n")).unwrap();
        }
        let published: serde_json::Value =
            serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
        assert_eq!(published, generated);
    }
}
