//! `server list`: the backend's view and the device's, side by side.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;

use crate::backend::{Listed, Listing, Session};
use crate::device::Device;
use crate::terminal::{command_line, json, say, table, warn};

#[derive(clap::Args)]
pub struct List {
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Row {
    #[serde(flatten)]
    listed: Listed,
    backend: &'static str,
    /// The rule's, if there is one.
    command: Option<Vec<String>>,
}

impl List {
    pub fn run(self, device: &Device) -> Result<()> {
        let policy = device.policy()?;
        let listing =
            Session::saved(device).and_then(|session| session.map(|it| it.list()).transpose());
        let listing = listing
            .inspect_err(|error| warn(format_args!("{error:#}")))
            .ok()
            .flatten();
        let unlisted = if listing.is_some() {
            "absent"
        } else {
            "unknown"
        };
        let Listing { items, pending } = listing.unwrap_or_default();

        let local = policy.servers.keys().map(|name| {
            (
                Listed {
                    name: name.clone(),
                    ..Listed::default()
                },
                unlisted,
            )
        });
        let approved = items.into_iter().map(|item| {
            let state = if item.enabled == Some(false) {
                "disabled"
            } else {
                "approved"
            };
            (item, state)
        });
        let mut rows = BTreeMap::new();
        for (listed, backend) in local
            .chain(pending.into_iter().map(|item| (item, "pending")))
            .chain(approved)
        {
            let rule = policy.servers.get(&listed.name);
            let command = rule.map(|rule| {
                [&rule.command]
                    .into_iter()
                    .chain(&rule.args)
                    .cloned()
                    .collect()
            });
            rows.insert(
                listed.name.clone(),
                Row {
                    listed,
                    backend,
                    command,
                },
            );
        }

        match (self.json, rows.is_empty()) {
            (true, _) => json(&rows.values().collect::<Vec<_>>())?,
            (false, true) => {
                say("No servers. Add one with: broker ctl server add NAME -- COMMAND...")
            }
            (false, false) => table(
                ["NAME", "BACKEND", "TOOLS", "RULE"],
                rows.into_values().map(
                    |Row {
                         listed,
                         backend,
                         command,
                     }| {
                        let tools = listed
                            .tool_count
                            .map_or("-".into(), |count| count.to_string());
                        [
                            listed.name,
                            backend.into(),
                            tools,
                            command.as_ref().map_or("none".into(), command_line),
                        ]
                    },
                ),
            ),
        }
        Ok(())
    }
}
