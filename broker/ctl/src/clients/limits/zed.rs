//! Zed's tool permissions and agent profiles.

use anyhow::Result;
use serde_json::Value;

use super::{Limits, layers};
use crate::clients::client::Client;
use crate::clients::entry::ServerEntry;
use crate::clients::source::members;

impl Limits {
    pub(super) fn read_zed(&mut self, entry: &ServerEntry) -> Result<()> {
        let prefix = format!("mcp:{}:", entry.name);
        for settings in layers(entry, Client::Zed)? {
            let agent = &settings["agent"];
            for (name, permission) in members(&agent["tool_permissions"]["tools"]) {
                let has_denials = permission["always_deny"]
                    .as_array()
                    .is_some_and(|it| !it.is_empty());
                let tool = name.strip_prefix(&prefix).map(String::from);
                if permission["default"] == "deny" || has_denials {
                    self.deny(tool);
                } else if permission["default"] == "confirm" {
                    self.confirmed_tools.extend(tool);
                }
            }
            let set_to = |profile: &Value, state: bool| -> Vec<String> {
                let tools = members(&profile["context_servers"][entry.name]["tools"]);
                tools
                    .filter(|(_, it)| **it == state)
                    .map(|(name, _)| name.clone())
                    .collect()
            };
            let default = zed_profile(&settings);
            self.deny(set_to(default, false));
            if default["enable_all_context_servers"] == false {
                self.allow_only(set_to(default, true));
            }
            for (name, profile) in members(&agent["profiles"]) {
                if profile != default && !set_to(profile, false).is_empty() {
                    self.limited_modes.push(format!("profile {name}"));
                }
            }
        }
        Ok(())
    }
}

/// The profile that a new thread has in Zed.
pub fn zed_profile(settings: &Value) -> &Value {
    let agent = &settings["agent"];
    &agent["profiles"][agent["default_profile"].as_str().unwrap_or("write")]
}
