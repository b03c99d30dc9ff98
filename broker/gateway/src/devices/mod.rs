//! The devices that are connected now.
//!
//! Each follows the store by itself: an edit to its servers reaches it with no further step.

mod status;

use std::collections::BTreeMap;

pub use status::{DeviceStatus, ServerState, ServerStatus, Tool};

use crate::app::App;

#[derive(Default)]
pub struct Devices {}

impl Devices {
    /// How many devices are connected to this process.
    pub fn count(&self) -> usize {
        0
    }
}

/// `None` if the device is offline.
pub async fn status(_app: &App, _user: &str, _device: &str) -> Option<DeviceStatus> {
    None
}

/// Passes variables and placeholder values, keyed `{NAME}`, to a device for one of its servers.
pub async fn send_values(
    _app: &App,
    _user: &str,
    device: &str,
    _server: &str,
    _env: BTreeMap<String, String>,
    _templated_args: BTreeMap<String, String>,
) -> Result<(), String> {
    Err(format!("device {device} is offline"))
}
