//! The limits that clients keep apart from a server's entry, often in other files.
//!
//! A rule holds in every project. So a tool that is denied in one project is denied in the rule.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::{Result, ensure};
use broker_disk::paths;
use serde_json::Value;

use super::Limits;
use crate::clients::client::Client;
use crate::clients::entry::ServerEntry;
use crate::clients::entry::fields::text_list;
use crate::clients::source::{current_project, members};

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

    pub(super) fn read_gemini(&mut self, entry: &ServerEntry) -> Result<()> {
        let folder = Client::Gemini.folder(&entry.source.home);
        let enablement = entry
            .source
            .neighbour(&folder.join("mcp-server-enablement.json"))?;
        ensure!(
            enablement[entry.name.trim().to_lowercase()]["enabled"] != false,
            "it is disabled, in mcp-server-enablement.json"
        );
        let prefix = format!("mcp_{}_", entry.name);
        let is_named = |names: &[String]| {
            names
                .iter()
                .any(|name| name.eq_ignore_ascii_case(entry.name))
        };
        for settings in layers(entry, Client::Gemini)? {
            let mut allowed = list(&settings["mcp"]["allowed"], "mcp.allowed")?;
            allowed.extend(list(&settings["allowMCPServers"], "allowMCPServers")?);
            ensure!(
                allowed.is_empty() || is_named(&allowed),
                "it is not in `mcp.allowed`"
            );
            let mut excluded = list(&settings["mcp"]["excluded"], "mcp.excluded")?;
            excluded.extend(list(&settings["excludeMCPServers"], "excludeMCPServers")?);
            ensure!(!is_named(&excluded), "it is in `mcp.excluded`");

            let mut tools = list(&settings["tools"]["exclude"], "tools.exclude")?;
            tools.extend(list(&settings["excludeTools"], "excludeTools")?);
            // Only the client's own shell tool is written with arguments.
            for tool in tools.into_iter().filter(|tool| !tool.contains('(')) {
                if tool.starts_with("mcp_") {
                    self.deny(after_prefix(&tool, &prefix));
                } else if let Some((server, tool)) = tool.split_once("__") {
                    self.deny((server == entry.name).then(|| tool.to_owned()));
                } else {
                    // A bare name holds for that tool of every server.
                    self.deny([tool]);
                }
            }
        }
        let mut policies = paths::children(&folder.join("policies"));
        policies.retain(|file| file.extension().is_some_and(|it| it == "toml"));
        for file in policies {
            for rule in entry.source.neighbour(&file)?["rule"]
                .as_array()
                .into_iter()
                .flatten()
            {
                self.read_gemini_policy(rule, entry.name, &prefix)?;
            }
        }
        Ok(())
    }

    /// A rule that denies only some arguments, or only in some modes, denies the whole tool here.
    fn read_gemini_policy(&mut self, rule: &Value, server: &str, prefix: &str) -> Result<()> {
        let names = match rule["toolName"].as_str() {
            Some(name) => vec![name.to_owned()],
            None => list(&rule["toolName"], "toolName")?,
        };
        let tools = match rule["mcpName"].as_str() {
            Some(name) if name != server && name != "*" => Vec::new(),
            Some(_) if names.is_empty() => vec!["*".into()],
            Some(_) => names,
            None => names
                .iter()
                .flat_map(|name| after_prefix(name, prefix))
                .collect(),
        };
        match rule["decision"].as_str() {
            Some("deny") => self.deny(tools),
            Some("ask_user") => self.confirmed_tools.extend(tools),
            _ => {}
        }
        Ok(())
    }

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

    pub(super) fn read_goose(&mut self, entry: &ServerEntry) -> Result<()> {
        let permissions = entry
            .source
            .neighbour(&entry.source.path.with_file_name("permission.yaml"))?;
        let prefix = format!("{}__", entry.name);
        let tools = |key: &str| -> Result<Vec<String>> {
            let names = list(&permissions["user"][key], key)?;
            Ok(names
                .iter()
                .flat_map(|name| after_prefix(name, &prefix))
                .collect())
        };
        self.deny(tools("never_allow")?);
        self.confirmed_tools.extend(tools("ask_before")?);
        Ok(())
    }
}

/// The profile that a new thread has in Zed.
pub fn zed_profile(settings: &Value) -> &Value {
    let agent = &settings["agent"];
    &agent["profiles"][agent["default_profile"].as_str().unwrap_or("write")]
}

/// The projects whose settings bear on `entry`: its own, or else the one that we are run in.
fn projects(entry: &ServerEntry) -> Vec<PathBuf> {
    Vec::from_iter(
        entry
            .project
            .clone()
            .or(current_project(&entry.source.home)),
    )
}

/// The entry's own file, and the others that `client` lays over or under it.
fn layers(entry: &ServerEntry, client: Client) -> Result<Vec<Rc<Value>>> {
    let mut files = BTreeSet::from([entry.source.path.clone()]);
    files.extend(client.account_files(&entry.source.home));
    for project in projects(entry) {
        files.extend(client.project_files().iter().map(|name| project.join(name)));
    }
    files
        .iter()
        .map(|file| entry.source.neighbour(file))
        .collect()
}

fn list(value: &Value, key: &str) -> Result<Vec<String>> {
    Ok(text_list(value, key)?.unwrap_or_default())
}

/// A server's name as it stands in the names that a client gives its tools.
fn identifier(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_")
}

/// The globs that a name must match for `prefix` followed by that name to match `glob`.
fn after_prefix(glob: &str, prefix: &str) -> Vec<String> {
    // What may be left of the glob after each character of the prefix.
    let mut rests = BTreeSet::from([glob]);
    for character in prefix.chars() {
        let mut next = BTreeSet::new();
        for rest in rests {
            if rest.starts_with('*') {
                next.insert(rest);
            }
            next.extend(rest.trim_start_matches('*').strip_prefix([character, '?']));
        }
        rests = next;
    }
    rests
        .into_iter()
        .filter(|rest| !rest.is_empty())
        .map(String::from)
        .collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use wildmatch::WildMatch;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]
        #[test]
        fn a_glob_denies_the_same_tools_without_the_prefix(glob in "[a_*?]{0,6}", prefix in "[a_]{1,3}", tool in "[a_]{1,3}") {
            let before = WildMatch::new(&glob).matches(&format!("{prefix}{tool}"));
            let after = after_prefix(&glob, &prefix).iter().any(|it| WildMatch::new(it).matches(&tool));
            prop_assert_eq!(before, after);
        }
    }
}
