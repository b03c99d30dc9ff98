//! Claude Code's permissions and disabled servers, which are spread over the account and its projects.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use serde_json::Value;

use super::patterns::{after_prefix, identifier};
use super::{Limits, list, projects};
use crate::clients::client::Client;
use crate::clients::entry::ServerEntry;
use crate::clients::source::members;

impl Limits {
    pub(super) fn read_claude_code(&mut self, entry: &ServerEntry) -> Result<()> {
        let home = &entry.source.home;
        let account = entry
            .source
            .neighbour(&Client::ClaudeCode.main_file(home))?;
        let is_in_mcp_json = entry.source.path.ends_with(".mcp.json");
        let check_enabled = |settings: &Value, key: &str| -> Result<()> {
            let is_listed = list(&settings[key], key)?
                .iter()
                .any(|name| name == entry.name);
            ensure!(!is_listed, "it is disabled, by `{key}`");
            Ok(())
        };
        let mut projects = projects(entry);
        if let Some(project) = &entry.project {
            let state = &account["projects"][&*project.to_string_lossy()];
            check_enabled(state, "disabledMcpServers")?;
            if is_in_mcp_json {
                check_enabled(state, "disabledMcpjsonServers")?;
            }
        } else {
            for (folder, state) in members(&account["projects"]) {
                projects.push(folder.into());
                if check_enabled(state, "disabledMcpServers").is_err() {
                    self.disabled_in.push(folder.clone());
                }
            }
        }

        let mut files = BTreeSet::from([Client::ClaudeCode.folder(home).join("settings.json")]);
        for project in projects {
            files.insert(project.join(".claude/settings.json"));
            files.insert(project.join(".claude/settings.local.json"));
        }
        let server = format!("mcp__{}", identifier(entry.name));
        let prefix = format!("{server}__");
        let tools_in = |rule: &String| match rule.split('(').next().unwrap_or_default() {
            rule if rule == server => vec!["*".to_owned()],
            rule => after_prefix(rule, &prefix),
        };
        for file in files {
            let settings = entry.source.neighbour(&file)?;
            if is_in_mcp_json {
                check_enabled(&settings, "disabledMcpjsonServers")?;
            }
            let mut denied_servers = settings["deniedMcpServers"]
                .as_array()
                .into_iter()
                .flatten();
            ensure!(
                !denied_servers.any(|server| server["serverName"] == entry.name),
                "it is disabled, by `deniedMcpServers`"
            );
            let permissions = &settings["permissions"];
            self.deny(
                list(&permissions["deny"], "permissions.deny")?
                    .iter()
                    .flat_map(tools_in),
            );
            let asked = list(&permissions["ask"], "permissions.ask")?;
            self.confirmed_tools.extend(asked.iter().flat_map(tools_in));
        }
        Ok(())
    }
}
