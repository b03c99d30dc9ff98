//! The tools, one file for each family.
//!
//! The doc comments on the fields of a tool's arguments are sent to clients, in its input schema.

mod accounts;
mod arguments;
pub mod content;
mod disks;
mod dns;
mod edit;
mod find;
mod http;
mod list;
mod logs;
mod machine;
mod network;
mod packages;
mod permissions;
mod processes;
mod rewrite;
mod services;
mod sockets;
mod space;
mod sysctl;
mod top;

use crate::tool::Tool;

const FAMILIES: [&[Tool]; 19] = [
    list::TOOLS,
    content::TOOLS,
    edit::TOOLS,
    find::TOOLS,
    permissions::TOOLS,
    space::TOOLS,
    disks::TOOLS,
    top::TOOLS,
    processes::TOOLS,
    dns::TOOLS,
    http::TOOLS,
    network::TOOLS,
    sockets::TOOLS,
    machine::TOOLS,
    services::TOOLS,
    logs::TOOLS,
    sysctl::TOOLS,
    packages::TOOLS,
    accounts::TOOLS,
];

/// Every tool, in the order of `tools/list`.
pub fn all() -> impl Iterator<Item = &'static Tool> {
    FAMILIES.into_iter().flatten()
}
