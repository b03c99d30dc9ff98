//! Gemini CLI's lists of servers and tools, and its policy files.

use anyhow::{Result, ensure};
use broker_disk::paths;
use serde_json::Value;

use super::patterns::after_prefix;
use super::{Limits, layers, list};
use crate::clients::client::Client;
use crate::clients::entry::ServerEntry;

impl Limits {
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
}
