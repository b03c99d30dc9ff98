//! `server list`: the backend's view and the device's, side by side.

use std::collections::BTreeMap;

use anyhow::Result;
use broker_policy::Policy;
use serde::Serialize;

use crate::backend::{Api, ListedServer, Listing};
use crate::installation::Installation;
use crate::local::Local;
use crate::rules::command_words;
use crate::terminal::{command_line, print_json, say, table, warn};

#[derive(clap::Args)]
pub struct List {
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Row {
    #[serde(flatten)]
    server: ListedServer,
    backend: BackendStatus,
    /// The program and its arguments, if the server has a rule.
    command: Option<Vec<String>>,
    /// Its rule has `enabled = false`.
    disabled_here: bool,
}

/// Where a server stands with the backend.
#[derive(Clone, Copy, Serialize)]
#[serde(into = "&str")]
enum BackendStatus {
    Approved,
    Disabled,
    Pending,
    Absent,
    /// There is no login, or the backend gave no list.
    Unknown,
}

impl From<BackendStatus> for &str {
    fn from(status: BackendStatus) -> Self {
        match status {
            BackendStatus::Approved => "approved",
            BackendStatus::Disabled => "disabled",
            BackendStatus::Pending => "pending",
            BackendStatus::Absent => "absent",
            BackendStatus::Unknown => "unknown",
        }
    }
}

impl List {
    pub fn run(self, installation: &Installation) -> Result<()> {
        let policy = installation.policy()?;
        let local = Local::of(installation);
        let local_listing = fetch_listing(local.device_api());
        let rows = match Api::with_saved_login(installation) {
            Ok(None) => merge(&policy, local_listing),
            api => {
                let mut rows = merge(&policy, fetch_listing(api));
                add_tool_counts(&mut rows, &local_listing.unwrap_or_default());
                rows
            }
        };
        if self.json {
            print_json(&rows)?;
        } else if rows.is_empty() {
            say("No servers. Add one with: broker ctl server add NAME -- COMMAND...");
        } else {
            table(
                ["NAME", "BACKEND", "TOOLS", "RULE"],
                rows.into_iter().map(Row::into_cells),
            );
        }
        Ok(())
    }
}

impl Row {
    fn into_cells(self) -> [String; 4] {
        let tools = self
            .server
            .tool_count
            .map_or("-".into(), |count| count.to_string());
        let mut rule = self.command.as_ref().map_or("none".into(), command_line);
        if self.disabled_here {
            rule.insert_str(0, "(disabled) ");
        }
        [
            self.server.name,
            <&str>::from(self.backend).into(),
            tools,
            rule,
        ]
    }
}

/// What a gateway lists for this device. If it can't be asked, that is only a warning.
fn fetch_listing(api: Result<Option<Api>>) -> Option<Listing> {
    let listing = api.and_then(|api| api.map(|api| api.list()).transpose());
    listing.unwrap_or_else(|error| {
        warn(format_args!("{error:#}"));
        None
    })
}

/// `broker up` may know the tools of a server that the backend doesn't run.
fn add_tool_counts(rows: &mut [Row], local: &Listing) {
    for row in rows {
        let served = local.items.iter().find(|it| it.name == row.server.name);
        let count = served.and_then(|server| server.tool_count);
        row.server.tool_count = row.server.tool_count.max(count);
    }
}

/// A row for each name that either side knows, sorted by name.
fn merge(policy: &Policy, listing: Option<Listing>) -> Vec<Row> {
    let mut rows = BTreeMap::new();
    // A later row for a name takes the place of an earlier one.
    let mut add = |server: ListedServer, backend| {
        let rule = policy.servers.get(&server.name);
        let command = rule.map(|rule| command_words(rule).cloned().collect());
        rows.insert(
            server.name.clone(),
            Row {
                server,
                backend,
                command,
                disabled_here: rule.is_some_and(|rule| !rule.is_enabled()),
            },
        );
    };
    let unlisted = if listing.is_some() {
        BackendStatus::Absent
    } else {
        BackendStatus::Unknown
    };
    for name in policy.servers.keys() {
        add(
            ListedServer {
                name: name.clone(),
                ..ListedServer::default()
            },
            unlisted,
        );
    }
    let Listing { items, pending } = listing.unwrap_or_default();
    for server in pending {
        add(server, BackendStatus::Pending);
    }
    for server in items {
        let status = match server.enabled {
            Some(false) => BackendStatus::Disabled,
            Some(true) | None => BackendStatus::Approved,
        };
        add(server, status);
    }
    rows.into_values().collect()
}
