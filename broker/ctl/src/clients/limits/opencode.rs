//! opencode's `tools` and `permission`.

use anyhow::Result;
use serde_json::Value;

use super::patterns::{after_prefix, identifier};
use super::{Limits, layers};
use crate::clients::client::Client;
use crate::clients::entry::ServerEntry;
use crate::clients::source::members;

impl Limits {
    /// In opencode a later pattern can allow again what an earlier one denies. Here it stays denied.
    pub(super) fn read_opencode(&mut self, entry: &ServerEntry) -> Result<()> {
        let prefix = format!("{}_", identifier(entry.name));
        for settings in layers(entry, Client::Opencode)? {
            for (pattern, action) in
                members(&settings["tools"]).chain(members(&settings["permission"]))
            {
                let action = action.get("*").unwrap_or(action);
                if *action == false || action == "deny" {
                    self.deny(after_prefix(pattern, &prefix));
                } else if action == "ask" && !pattern.starts_with('*') {
                    self.confirmed_tools.extend(after_prefix(pattern, &prefix));
                }
            }
            for (agent, own) in members(&settings["agent"]) {
                let mut patterns = members(&own["tools"]).chain(members(&own["permission"]));
                let is_limit = |(pattern, action): (&String, &Value)| {
                    *action != true
                        && action != "allow"
                        && !pattern.starts_with('*')
                        && !after_prefix(pattern, &prefix).is_empty()
                };
                if patterns.any(is_limit) {
                    self.limited_modes.push(format!("agent {agent}"));
                }
            }
        }
        Ok(())
    }
}
