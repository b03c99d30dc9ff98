//! Having the kernel enforce a grant. Every call binds the calling process and its descendants for
//! good, and must be made while it has one thread.
#![forbid(unsafe_code)]

use std::path::PathBuf;

#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "macos")]
mod macos;
#[cfg(any(target_os = "macos", test))]
mod seatbelt;

#[cfg(target_os = "linux")]
pub use linux::*;
#[cfg(target_os = "macos")]
pub use macos::*;

/// One of our own processes that parses bytes from the network. None can start a process.
pub enum Role {
    /// Connects to one TCP port and resolves names.
    Tunnel { port: u16 },
    /// Has its pipes and nothing else.
    Filter,
    /// Serves on a socket that it already holds, and keeps a database.
    Gateway { data: PathBuf },
}

/// The files that name resolution reads. A right on one ends when the file is replaced.
pub const RESOLVER_FILES: [&str; 6] = [
    "/etc/resolv.conf",
    "/etc/hosts",
    "/etc/nsswitch.conf",
    "/etc/host.conf",
    "/etc/gai.conf",
    "/etc/ld.so.cache",
];
