//! macOS: Seatbelt. This file is compiled in CI, and has not been run.

use std::io;

use nix::unistd::Pid;

use super::{Role, seatbelt};
use crate::{Account, Grant, sys};

/// Seatbelt can leave a hole in a folder without closing the folder itself.
pub const SPLIT_FOLDER: &str = "";

pub fn mechanism() -> String {
    "Seatbelt".into()
}

pub fn gaps() -> Vec<&'static str> {
    vec![
        "a server's descendant that starts a session of its own outlives the server, still confined",
    ]
}

pub fn can_enforce(_: &Grant) -> Result<(), String> {
    Ok(())
}

/// What every server may read. `/System/Volumes` holds the users' files too, so not all of `/System`.
pub fn system_folders(_processes: bool) -> Vec<&'static str> {
    let programs = [
        "/usr",
        "/bin",
        "/sbin",
        "/opt",
        "/nix/store",
        "/Library/Frameworks",
        "/Library/Developer",
        "/Library/Apple",
    ];
    let system = [
        "/System/Library",
        "/System/Cryptexes",
        "/System/Volumes/Preboot/Cryptexes",
        "/Applications/Xcode.app",
    ];
    let settings = [
        "/private/etc",
        "/private/var/db/timezone",
        "/private/var/select",
        "/private/var/run/resolv.conf",
    ];
    [&programs[..], &system, &settings].concat()
}

/// Confines a server. Its signals stay inside its own sandbox, which covers `guards`.
pub fn enter(grant: &Grant, account: &Account, _guards: &[Pid]) -> io::Result<()> {
    account.assume()?;
    sys::seatbelt(&seatbelt::server(grant))
}

/// The part of [`enter`] that concerns files.
pub fn restrict_files(grant: &Grant) -> io::Result<()> {
    sys::seatbelt(&seatbelt::files_only(grant))
}

/// Confines one of our own processes.
pub fn confine(role: &Role) -> io::Result<()> {
    hide_memory()?;
    sys::seatbelt(&seatbelt::own(role))
}

pub fn hide_memory() -> io::Result<()> {
    sys::deny_attach()
}

// macOS has no capabilities: root's rights go with its uid.

pub fn keep_spawner_capabilities() -> io::Result<()> {
    Ok(())
}

pub(crate) fn shed_bounding_set() -> io::Result<()> {
    Ok(())
}

pub(crate) fn shed_capabilities() -> io::Result<()> {
    Ok(())
}
