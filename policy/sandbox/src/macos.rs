//! macOS: Seatbelt. This file is compiled in CI, and has not been run.

use nix::unistd::Pid;

use crate::{Account, Error, Grant, Mode, Role, Unenforceable, seatbelt, sys};

pub fn mechanism(_: Mode) -> String {
    "Seatbelt".into()
}

pub fn gaps() -> Vec<&'static str> {
    vec![
        "a server's descendant that starts a session of its own outlives the server, still confined",
        "\"public\" in `hosts` includes private and link-local addresses, and all that a proxy connects to",
        "a protected name can come into a write grant, or be changed there, inside a folder that is moved",
        "a port that `hosts` opens on localhost can also be listened on, at any address of this machine",
        "a server can tell whether a file outside its grant exists, and may learn the names of those that change",
    ]
}

pub fn can_enforce(grant: &Grant) -> Result<(), Unenforceable> {
    seatbelt::can_enforce(grant)
}

pub fn can_confine_own_processes() -> Result<(), Unenforceable> {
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
        "/Library/Java",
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
        // `git` and `python3` in /usr/bin are stubs, which read here that Xcode's licence is accepted.
        "/Library/Preferences/com.apple.dt.Xcode.plist",
    ];
    // Homebrew's `etc` is a hole in `/opt` or `/usr`, but its TLS, git and npm need these.
    let homebrew = [
        "/opt/homebrew/etc/openssl@3",
        "/opt/homebrew/etc/ca-certificates",
        "/opt/homebrew/etc/gitconfig",
        "/opt/homebrew/etc/npmrc",
        "/usr/local/etc/openssl@3",
        "/usr/local/etc/ca-certificates",
        "/usr/local/etc/gitconfig",
        "/usr/local/etc/npmrc",
    ];
    [&programs[..], &system, &settings, &homebrew].concat()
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
