//! What broker's own confined processes are left with.

use std::path::PathBuf;

/// One of our own processes that parses bytes from the network or from a server. None can start a
/// process, or signal another.
pub enum Role {
    /// tunneld: connects to one TCP port, and resolves names. Port 0 stands for none.
    Tunnel { port: u16 },
    /// A tool filter: has its pipes and nothing else.
    Filter,
    /// The log scrubber: is handed pipes, and may ask whether a path exists, but opens none.
    Scrubber,
    /// The gateway of `broker up`: serves on a socket that it already holds, and keeps a database.
    Gateway { data: PathBuf },
}

/// The files that name resolution reads. Landlock ties a right to the file and not to its name, so
/// a confined process loses the right when one of these is replaced.
pub const RESOLVER_FILES: [&str; 6] = [
    "/etc/resolv.conf",
    "/etc/hosts",
    "/etc/nsswitch.conf",
    "/etc/host.conf",
    "/etc/gai.conf",
    "/etc/ld.so.cache",
];
