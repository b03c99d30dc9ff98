//! The limits that a client puts on a server, for its rule to keep.
//!
//! Behind broker the server's tools have other names, so the client's own limits stop matching them.
//! Where a limit can't be kept exactly, the rule gets a narrower one, or the server is skipped. A rule
//! holds in every project, so a tool that is denied in one project is denied in the rule.

mod claude_code;
mod codex;
mod gemini;
mod goose;
mod opencode;
mod patterns;
mod sandbox;
mod zed;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::{Result, ensure};
use broker_policy::{Rule, Tools};
use serde_json::Value;
use wildmatch::WildMatch;

use self::sandbox::ClientSandbox;
pub use self::zed::zed_profile;
use super::client::Client;
use super::entry::ServerEntry;
use super::entry::fields::{Fields, text_list};
use super::source::current_project;
use super::variables::Expander;

#[derive(Default)]
pub struct Limits {
    tools: Tools,
    /// The tools that the client is told to ask about, even where it would not otherwise.
    confirmed_tools: Vec<String>,
    /// The client's agents or profiles that have limits of their own on it.
    limited_modes: Vec<String>,
    /// The projects in which the client has turned off this server of the account's.
    disabled_in: Vec<String>,
    sandbox: Option<ClientSandbox>,
    /// A project has a part of this entry, which the client would refuse without the rest.
    pub is_amended: bool,
}

impl Limits {
    /// An error says why the server is skipped.
    pub fn of(entry: &ServerEntry, expander: &mut Expander) -> Result<Self> {
        let mut limits = Self {
            sandbox: ClientSandbox::of(entry, expander)?,
            ..Self::default()
        };
        limits.read_entry(&entry.fields)?;
        match entry.source.client {
            Some(Client::ClaudeCode) => limits.read_claude_code(entry)?,
            Some(Client::Codex) => limits.read_codex(entry)?,
            Some(Client::Gemini) => limits.read_gemini(entry)?,
            Some(Client::Opencode) => limits.read_opencode(entry)?,
            Some(Client::Zed) => limits.read_zed(entry)?,
            Some(Client::Goose) => limits.read_goose(entry)?,
            _ => {}
        }
        let has_no_tools = limits.tools.allow.as_ref().is_some_and(Vec::is_empty)
            || limits.tools.deny.iter().any(|glob| glob == "*");
        ensure!(!has_no_tools, "the client's settings deny all its tools");
        Ok(limits)
    }

    fn read_entry(&mut self, fields: &Fields) -> Result<()> {
        for key in ["disabled_tools", "disabledTools", "excludeTools"] {
            // `gemini mcp add --exclude-tools a,b` saves both names as one item.
            for item in fields.list(key)?.unwrap_or_default() {
                self.deny(item.split(',').map(|name| name.trim().to_owned()));
            }
        }
        for key in ["enabled_tools", "enabledTools", "includeTools"] {
            if let Some(names) = fields.list(key)? {
                self.allow_only(names);
            }
        }
        // To goose, an empty list means all.
        if let Some(names) = fields.list("available_tools")?.filter(|it| !it.is_empty()) {
            self.allow_only(names);
        }
        // This is a list for Copilot, where `*` means all. Codex has a table of this name.
        if fields.body["tools"].is_array()
            && let Some(names) = fields.list("tools")?.filter(|it| !it.contains(&"*".into()))
        {
            self.allow_only(names);
        }
        Ok(())
    }

    fn deny(&mut self, globs: impl IntoIterator<Item = String>) {
        let limit = Tools {
            deny: globs.into_iter().collect(),
            ..Tools::default()
        };
        narrow(&mut self.tools, &limit);
    }

    fn allow_only(&mut self, names: Vec<String>) {
        // Gemini CLI takes `tool(anything)` for the tool. No client takes a `*` here for a wildcard.
        let names = names.iter().filter_map(|name| name.split('(').next());
        let exact = names.filter(|name| !name.contains(['*', '?']));
        let limit = Tools {
            allow: Some(exact.map(String::from).collect()),
            ..Tools::default()
        };
        narrow(&mut self.tools, &limit);
    }

    /// `rule` must have all its grants by now. An error says why the server is skipped.
    pub fn apply_to(&self, rule: &mut Rule) -> Result<()> {
        rule.tools = Some(self.tools.clone()).filter(|tools| *tools != Tools::default());
        match &self.sandbox {
            Some(sandbox) => sandbox.apply_to(rule),
            None => Ok(()),
        }
    }

    /// Whether they go beyond its tools.
    pub fn has_sandbox(&self) -> bool {
        self.sandbox.is_some()
    }

    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if self.tools.allow.is_some() {
            notes.push("Its list of tools also closes its resources and prompts".into());
        }
        if !self.confirmed_tools.is_empty() {
            notes.push(format!(
                "The client is told to ask before {}. Tell it again for the names that broker gives them",
                self.confirmed_tools.join(", ")
            ));
        }
        for mode in &self.limited_modes {
            notes.push(format!(
                "The client's {mode} limits its tools. Limit it again for the names that broker gives them"
            ));
        }
        for project in &self.disabled_in {
            notes.push(format!(
                "It is turned off in {project}. Through broker it is on there too"
            ));
        }
        notes
    }
}

/// Has `tools` permit only what `limit` permits too. The `allow` of `limit` has no wildcards.
pub fn narrow(tools: &mut Tools, limit: &Tools) {
    let covers =
        |globs: &[String], name: &str| globs.iter().any(|glob| WildMatch::new(glob).matches(name));
    for glob in &limit.deny {
        if !glob.is_empty() && !tools.deny.contains(glob) {
            tools.deny.push(glob.clone());
        }
    }
    let Some(names) = &limit.allow else {
        return;
    };
    match &tools.allow {
        Some(old) if old.iter().all(|glob| names.contains(glob)) => {}
        Some(old) => {
            tools.allow = Some(
                names
                    .iter()
                    .filter(|name| covers(old, name))
                    .cloned()
                    .collect(),
            )
        }
        None => tools.allow = Some(names.clone()),
    }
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
