//! What a token is limited to.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use crate::ids::Slug;

/// The servers, by slug, that a token may use, each with its allowed tools. `None` is no limit.
#[derive(Clone, Default, PartialEq)]
pub struct Limits(pub Option<BTreeMap<Slug, Option<BTreeSet<String>>>>);

impl Limits {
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
