//! What a token is limited to.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use broker_text::host_tools::FORMER_NAME_KEY;

use crate::ids::Slug;

/// The servers, by slug, that a token may use, each with its allowed tools. `None` is no limit.
#[derive(Clone, Default, PartialEq)]
pub struct Limits(pub Option<BTreeMap<Slug, Option<BTreeSet<String>>>>);

/// The name that a tool's `definition` says that it had before, and still answers to.
pub fn former_name(definition: &str) -> Option<String> {
    // Most tools have none, and are not parsed.
    if !definition.contains(FORMER_NAME_KEY) {
        return None;
    }
    let definition: serde_json::Value = serde_json::from_str(definition).ok()?;
    Some(definition["_meta"][FORMER_NAME_KEY].as_str()?.to_owned())
}

impl Limits {
    /// To one server, and with `tools` to those of it.
    pub fn only(slug: Slug, tools: Option<BTreeSet<String>>) -> Self {
        Self(Some(BTreeMap::from([(slug, tools)])))
    }

    /// Whether anything on the server may be used.
    pub fn allows_server(&self, slug: &Slug) -> bool {
        self.0
            .as_ref()
            .is_none_or(|servers| servers.contains_key(slug))
    }

    /// Whether more than named tools may be used: resources, prompts, logs and unknown methods.
    pub fn allows_all_of(&self, slug: &Slug) -> bool {
        self.0
            .as_ref()
            .is_none_or(|servers| servers.get(slug).is_some_and(Option::is_none))
    }

    /// As [`Self::allows_tool`], for a tool whose `definition` is known. A tool that has been renamed
    /// says so there, and a limit that has its former name goes on meaning that tool.
    pub fn allows_listed_tool(&self, slug: &Slug, tool: &str, definition: &str) -> bool {
        self.allows_tool(slug, tool)
            || former_name(definition).is_some_and(|name| self.allows_tool(slug, &name))
    }

    /// Whether these allow all that the `other` do.
    pub fn cover(&self, other: &Self) -> bool {
        let Some(servers) = &other.0 else {
            return self.0.is_none();
        };
        servers.iter().all(|(slug, tools)| match tools {
            Some(tools) => tools.iter().all(|tool| self.allows_tool(slug, tool)),
            None => self.allows_all_of(slug),
        })
    }

    pub fn allows_tool(&self, slug: &Slug, tool: &str) -> bool {
        let named = |tools: &Option<BTreeSet<String>>| {
            tools.as_ref().is_none_or(|tools| tools.contains(tool))
        };
        self.0
            .as_ref()
            .is_none_or(|servers| servers.get(slug).is_some_and(named))
    }
}

impl fmt::Display for Limits {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Some(servers) = &self.0 else {
            return out.write_str("all servers");
        };
        if servers.is_empty() {
            return out.write_str("no servers");
        }
        let each = servers.iter().map(|(slug, tools)| match tools {
            Some(tools) => format!(
                "{slug} ({})",
                Vec::from_iter(tools.iter().cloned()).join(", ")
            ),
            None => slug.to_string(),
        });
        out.write_str(&each.collect::<Vec<_>>().join(", "))
    }
}
