//! macOS: Seatbelt. This file is compiled in CI, and has not been run.

use nix::unistd::Pid;

use crate::{Account, Error, Grant, Mode, Role, Unenforceable, seatbelt, sys};

pub fn mechanism(_: Mode) -> String {
    "Seatbelt".into()
}

pub fn gaps() -> Vec<&'static str> {
    vec![
        "a server's descendant that starts a session of its own outlives the server, still confined",
    ]
}

pub fn can_enforce(_: &Grant) -> Result<(), Unenforceable> {
    Ok(())
}

/// What every server may read. `/System/Volumes` holds the users' files too, so not all of `/System`.
pub fn system_folders() -> Vec<&'static str> {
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

/// Confines a server. Its signals stay inside its own sandbox, so it can't signal `_protected`.
pub fn enter(grant: &Grant, account: &Account, _protected: &[Pid]) -> Result<(), Error> {
    account.assume()?;
    sys::seatbelt(&seatbelt::server(grant)).map_err(Error::Seatbelt)
}

/// The part of [`enter`] that concerns files.
pub fn restrict_files(grant: &Grant) -> Result<(), Error> {
    sys::seatbelt(&seatbelt::files_only(grant)).map_err(Error::Seatbelt)
}

/// Confines one of our own processes.
pub fn confine(role: &Role) -> Result<(), Error> {
    hide_memory()?;
    sys::seatbelt(&seatbelt::own(role)).map_err(Error::Seatbelt)
}

pub fn hide_memory() -> Result<(), Error> {
    sys::deny_attach().map_err(Error::HideMemory)
}

// macOS has no capabilities: root's rights go with its uid.

pub fn keep_spawner_capabilities() -> Result<(), Error> {
    Ok(())
}

pub(crate) fn drop_bounding_set() -> Result<(), Error> {
    Ok(())
}

pub(crate) fn drop_capabilities() -> Result<(), Error> {
    Ok(())
}
