//! Generating `tunnel.schema.json`, for those who implement the protocol in another language.

use crate::Control;

/// The JSON Schema of every frame.
pub fn json_schema() -> schemars::Schema {
    // `Frame::Mcp` borrows raw text and has no serde shape, so this stands in for it.
    #[derive(schemars::JsonSchema)]
    #[schemars(tag = "type", rename_all = "snake_case")]
    #[expect(dead_code, reason = "only its shape is used")]
    enum Mcp {
        /// One JSON-RPC message, to or from a server.
        McpFrame {
            server_id: String,
            /// With `instances`: the process that it is for, or from.
            process: Option<crate::ProcessId>,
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
