//! What is known of a connected device's servers.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ServerState {
    #[default]
    Starting,
    Ready,
    /// It could not start, or has ended and waits for its restart.
    Failed,
    /// The device's own policy doesn't allow it.
    Refused,
}

/// The texts here come from the device and its servers.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ServerStatus {
    pub state: ServerState,
    /// The last failure, which is kept after a recovery.
    pub error: Option<String>,
    /// When that was, in Unix seconds. A replica of 0.1.0 sends neither time.
    #[serde(default)]
    pub error_at: Option<i64>,
    /// When it came into its state.
    #[serde(default)]
    pub since: Option<i64>,
    /// Advice on what its sandbox has denied. A replica of 0.1.0 sends none.
    #[serde(default)]
    pub denials: Vec<String>,
    /// In the order of their names.
    pub tools: Arc<Vec<Tool>>,
    pub has_prompts: bool,
    pub has_resources: bool,
    /// What the server tells a model about using it.
    pub instructions: Option<Arc<str>>,
}

#[derive(PartialEq, Eq, Serialize, Deserialize)]
pub struct Tool {
    pub name: String,
    /// The whole definition, as JSON.
    pub definition: String,
}

impl ServerStatus {
    pub fn tool(&self, name: &str) -> Option<&Tool> {
        self.tools
            .binary_search_by(|tool| tool.name.as_str().cmp(name))
            .ok()
            .map(|index| &self.tools[index])
    }
}

/// A device's approved and enabled servers, by the name that it knows them by.
pub type DeviceStatus = BTreeMap<String, ServerStatus>;
