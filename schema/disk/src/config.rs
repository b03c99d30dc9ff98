//! `config.toml`: the backend that this device belongs to, and its credential there.

use broker_text::Secret;
use serde::{Deserialize, Serialize};

/// The file's keys. `broker run` hands its flags to tunneld in the same shape.
///
/// Unknown keys are ignored, because other tunnel daemons write this format too. Checking the
/// values takes a URL parser, which the spawner must not link, so the file is read by
/// `broker_dial::login`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Config {
    pub backend_url: Option<String>,
    pub client_access_token: Option<Secret>,
    pub client_installation_id: Option<String>,
    pub authenticated_user_id: Option<String>,
    pub authenticated_org_id: Option<String>,
    pub scopes: Vec<String>,
    pub api_key: Option<Secret>,
    pub edison_secret_key: Option<Secret>,
    pub sealgate_secret_key: Option<Secret>,
    pub device_id: Option<String>,
    pub device_label: Option<String>,
}
