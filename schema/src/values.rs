//! The `values` extension: editing the values that a device stores for a server.

use std::collections::BTreeMap;

use broker_text::Secret;
use serde::{Deserialize, Serialize};

use crate::ServerId;

/// Every server that the backend has for the device, whether or not it may run, each with a number that
/// a later server of the same name won't have. The device deletes the values of any other.
pub type KnownServers = BTreeMap<ServerId, u64>;

/// A change to one server's values. An empty one only asks for their names.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "json-schema", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct ValuesEdit {
    /// By the name of a variable, or by a placeholder with its braces: `{NAME}`.
    #[cfg_attr(feature = "json-schema", schemars(with = "BTreeMap<String, String>"))]
    pub set: BTreeMap<String, Secret>,
    pub unset: Vec<String>,
}

impl ValuesEdit {
    /// Whether `name` is that of a placeholder, and not of a variable.
    pub fn is_placeholder(name: &str) -> bool {
        name.starts_with('{')
    }
}

/// The device's answer to an edit. It never holds a value.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "json-schema", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct ValuesOutcome {
    /// Why nothing was changed, for people to read.
    pub refusal: Option<String>,
    /// The names that have a value now.
    pub names: Vec<String>,
    /// The names that the server's rule lets the backend set.
    pub admitted: Vec<String>,
    /// The server is being started with its new values. A `server_spawn_result` follows.
    pub is_restarting: bool,
}
