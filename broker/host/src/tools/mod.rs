//! The tools, one file for each family.

pub mod accounts;
mod blocks;
pub mod content;
mod dns;
mod edit;
mod find;
mod http;
pub mod list;
mod logs;
pub mod machine;
mod mode;
pub mod network;
mod permissions;
pub mod processes;
pub mod services;
mod sockets;
mod space;
mod system;
mod top;

pub use blocks::disk_counters;

use crate::tool::Tool;

const FAMILIES: [&[Tool]; 18] = [
    list::TOOLS,
    content::TOOLS,
    edit::TOOLS,
    find::TOOLS,
    permissions::TOOLS,
    space::TOOLS,
    blocks::TOOLS,
    top::TOOLS,
    processes::TOOLS,
    dns::TOOLS,
    http::TOOLS,
    network::TOOLS,
    sockets::TOOLS,
    machine::TOOLS,
    services::TOOLS,
    logs::TOOLS,
    system::TOOLS,
    accounts::TOOLS,
];

pub fn all() -> impl Iterator<Item = &'static Tool> {
    FAMILIES.into_iter().flatten()
}

/// Whether `value` passes a filter that may be unset.
fn passes(filter: &Option<String>, value: &str) -> bool {
    filter.as_ref().is_none_or(|wanted| wanted == value)
}

/// A shell pattern, in which `**` is no different from `*`.
fn pattern(text: &str) -> anyhow::Result<glob::Pattern> {
    let mut characters: Vec<_> = text.replace("[^", "[!").chars().collect();
    characters.dedup_by(|a, b| (*a, *b) == ('*', '*'));
    glob::Pattern::new(&String::from_iter(characters)).map_err(|error| {
        anyhow::anyhow!(
            "{text:?} is not a glob: {}. Write [[] for a plain [",
            error.msg
        )
    })
}
