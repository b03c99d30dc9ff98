//! MCP's revisions, and the names that came with the one of 2026.

use serde::{Deserialize, Serialize};

use crate::{Error, Json, Object, code};

pub const MODERN: &str = "2026-07-28";
pub const LATEST_LEGACY: &str = "2025-11-25";
/// Newest first. Being dates, revisions compare as text.
pub const ALL: [&str; 5] = [
    MODERN,
    LATEST_LEGACY,
    "2025-06-18",
    "2025-03-26",
    "2024-11-05",
];

/// Keys of `_meta`.
pub mod key {
    pub const VERSION: &str = "io.modelcontextprotocol/protocolVersion";
    pub const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
    pub const CLIENT_INFO: &str = "io.modelcontextprotocol/clientInfo";
    pub const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
    pub const SERVER_INFO: &str = "io.modelcontextprotocol/serverInfo";
    pub const SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";
    pub const PROGRESS: &str = "progressToken";
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Era {
    /// Opens with `initialize`.
    Legacy,
    /// Says what it is in every request.
    Modern,
}

impl Era {
    pub fn of(version: &str) -> Self {
        if version == MODERN {
            Self::Modern
        } else {
            Self::Legacy
        }
    }

    pub fn other(self) -> Self {
        if self == Self::Modern {
            Self::Legacy
        } else {
            Self::Modern
        }
    }
}

/// The revision that a request claims in the modern way.
pub fn claimed(params: &Object) -> Option<String> {
    params
        .child("_meta")
        .get(key::VERSION)
        .map(|version| version.as_str().unwrap_or(version.text()).into_owned())
}

pub fn unsupported(requested: &str) -> Error {
    let data = Object::new()
        .with("supported", Json::of(&ALL))
        .with("requested", requested);
    Error::new(code::VERSION_UNSUPPORTED, "Unsupported protocol version").with_data(data)
}

/// The methods that may answer `input_required`.
pub(crate) fn takes_input(method: &str) -> bool {
    matches!(method, "tools/call" | "prompts/get" | "resources/read")
}
