//! Our gateway's catalog, as a device is told of it.

use serde::{Deserialize, Serialize};

#[derive(Deserialize)]
pub struct Catalog {
    pub entries: Vec<CatalogEntry>,
}

/// All of it is the backend's word, and reaches a rule only once the owner has seen it.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CatalogEntry {
    pub name: String,
    pub version: String,
    pub description: String,
    pub command: String,
    pub args: Vec<String>,
    pub secrets: Vec<String>,
    /// These three are suggested grants.
    pub read: Vec<String>,
    pub write: Vec<String>,
    pub hosts: Vec<String>,
    /// This device's servers that were added from it.
    pub added: Vec<Added>,
}

#[derive(Serialize, Deserialize)]
pub struct Added {
    pub name: String,
    /// False if the entry has changed since.
    pub is_current: bool,
}
