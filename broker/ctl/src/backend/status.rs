//! What our gateway tells a client of its servers.

use serde::Deserialize;

/// The answer of `/api/v1/status`.
#[derive(Deserialize)]
pub struct Status {
    pub servers: Vec<ServerStatus>,
}

#[derive(Deserialize)]
pub struct ServerStatus {
    pub name: String,
    pub device: String,
    pub state: ServerState,
    pub error: Option<String>,
    pub tools: Option<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ServerState {
    /// The daemon has not connected to the gateway yet.
    Offline,
    Starting,
    Ready,
    Failed,
    Refused,
}
