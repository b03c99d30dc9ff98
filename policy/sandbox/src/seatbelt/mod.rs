//! Seatbelt profiles, as text. They deny by default, so LaunchServices, Apple Events, the keychain,
//! the pasteboard and the user's terminals are closed by not being named.
//!
//! Of two rules for one operation, the later one wins. A rule that names an operation wins over one
//! for its family, such as `file-write*`, wherever that stands.

mod files;
#[cfg(test)]
mod lint_tests;
#[cfg(test)]
mod model;
mod network;
#[cfg(test)]
mod path_tests;
#[cfg(test)]
mod tests;

use std::path::Path;

use crate::{Area, Caps, Grant, Mode, Role, Unenforceable};

/// `(deny default)` leaves out the three operations after it. Another process's arguments and
/// environment can be read while either `process-info*` or the sysctl `kern.procargs2` is allowed.
const BASE: &str = r#"(version 1)
(deny default)
(deny process-info*)
(deny nvram*)
(deny iokit-get-properties)
(allow sysctl-read (require-not (sysctl-name-prefix "kern.proc")))
(allow process-info* signal (target self))
"#;

/// `F_MAKECOMPRESSED` and `F_TRANSFEREXTENTS` change a file through a descriptor that is open only
/// for reading. Neither `file-write*` nor `(deny default)` covers them.
const NO_WRITE_BY_FCNTL: &str = "(deny system-fcntl (fcntl-command 80 110))\n";

/// `kern.proc.pid.` gives one process's name, ids and state, but not its arguments or environment.
/// Java asks about the processor through `kern.grade_cputype`, which counts as a write. The services
/// look up accounts and groups, and the path of the user's temporary folder, which stays closed.
const RUNTIME: &str = r#"(allow process-fork)
(allow process-info* signal (target same-sandbox))
(allow sysctl-read (sysctl-name-prefix "kern.proc.pid."))
(allow sysctl-write (sysctl-name "kern.grade_cputype"))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo" "com.apple.system.opendirectoryd.membership" "com.apple.bsd.dirhelper"))
"#;

/// Without this service, Node's `fs.watch` on a folder fails with `EMFILE`, which ends most servers
/// that call it. It can't be limited to the grant, so [`crate::gaps`] tells of it.
const WATCHING_FOLDERS: &str = "(allow mach-lookup (global-name \"com.apple.FSEvents\"))\n";

/// The kernel gives the extension for a terminal to the sandbox that made that terminal.
const OWN_TERMINALS: &str = r#"(allow pseudo-tty)
(allow file-read* file-write* file-ioctl (literal "/dev/ptmx"))
(allow file-read* file-write* file-ioctl (require-all (regex "^/dev/ttys[0-9]+$") (extension "com.apple.sandbox.pty")))
"#;

/// Seatbelt knows a semaphore or shared memory only by its name. These are the ones that Python's
/// `multiprocessing` makes, whose names end in random letters and can't be listed.
const OWN_SHARED_MEMORY: &str = r#"(allow ipc-posix-sem (ipc-posix-name-prefix "/mp-"))
(allow ipc-posix-shm (ipc-posix-name-prefix "/psm_"))
"#;

pub fn can_enforce(grant: &Grant) -> Result<(), Unenforceable> {
    if matches!(grant.mode, Mode::Supervised(caps) if caps != Caps::default()) {
        return Err(Unenforceable::Caps);
    }
    network::can_enforce(&grant.network)
}

pub fn server(grant: &Grant) -> String {
    [
        BASE,
        NO_WRITE_BY_FCNTL,
        RUNTIME,
        WATCHING_FOLDERS,
        OWN_TERMINALS,
        OWN_SHARED_MEMORY,
        &files::for_server(grant),
        &network::for_server(grant),
    ]
    .concat()
}

pub fn files_only(grant: &Grant) -> String {
    format!(
        "(version 1)\n(allow default)\n(deny file-read* file-write*)\n{NO_WRITE_BY_FCNTL}{}",
        files::for_areas(grant)
    )
}

pub fn own(role: &Role) -> String {
    let rest = match role {
        Role::Filter => String::new(),
        Role::Scrubber => "(allow file-read-metadata)\n".into(),
        // tunneld has no backend yet, and Seatbelt refuses a profile that names port 0.
        Role::Tunnel { port: 0 } => network::RESOLVER.into(),
        Role::Tunnel { port } => format!(
            "{}(allow network-outbound (remote tcp \"*:{port}\"))\n",
            network::RESOLVER
        ),
        Role::Gateway { data } => format!(
            "{}(allow network-inbound (local tcp \"*:*\"))\n(allow file-read* file-write* {})\n",
            files::ALWAYS_OPEN,
            files::filter(&Area::whole(data), &[])
        ),
    };
    [BASE, NO_WRITE_BY_FCNTL, &rest].concat()
}

/// A string of the profile's language.
fn quoted(text: impl AsRef<Path>) -> String {
    let text = text.as_ref().to_string_lossy();
    format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\""))
}
