//! The terms on which a device lets a server run, in the `instances` extension.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "json-schema", derive(schemars::JsonSchema))]
pub struct Offer {
    /// The server's lists that were read under one revision may be served while it stays the same.
    pub revision: u64,
    pub instances: Instances,
    /// An instance is to be stopped once it has been unused for this long. If it is absent none is, and
    /// one is to be started before any client asks.
    pub idle_seconds: Option<u32>,
    /// The device finds changed tools when they are listed, so a new instance must be listed before it
    /// is called.
    pub is_pinned: bool,
    /// The server is given secrets, which its errors may quote.
    pub has_secrets: bool,
    /// Instances may be started for colleagues. Without this a device may not know the member that names
    /// one, and would start the owner's.
    #[serde(default)]
    pub is_shareable: bool,
}

/// Who gets a process of their own.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "json-schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Instances {
    /// Each credential, for each name and set of capabilities that comes with it.
    Client,
    /// Each session, and each client that has none.
    Session,
    /// Nobody: the device runs one process at most.
    Shared,
}
