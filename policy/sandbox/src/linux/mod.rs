//! Linux: Landlock for files and ports, seccomp for the rest, and no capabilities.

mod capabilities;
mod kernel;
mod landlock;
mod mounts;
mod seccomp;
mod syscalls;

use std::io;

use nix::unistd::Pid;

pub use self::capabilities::keep_spawner_capabilities;
pub(crate) use self::capabilities::{drop_bounding_set, drop_capabilities};
use self::kernel::abi;
pub use self::kernel::{SPLIT_FOLDER, can_enforce, gaps, mechanism, system_folders};
use self::landlock::{Network, Rules};
use crate::{Account, Area, Error, Grant, RESOLVER_FILES, Role};

const HARMLESS_DEVICES: [&str; 5] = [
    "/dev/null",
    "/dev/zero",
    "/dev/full",
    "/dev/random",
    "/dev/urandom",
];
/// The C library loads resolver modules from these on demand.
const LIBRARY_FOLDERS: [&str; 4] = ["/lib", "/lib64", "/usr/lib", "/usr/lib64"];

/// Confines the calling process as a server, and makes it `account`. It can never signal
/// `protected`, the processes that must stay able to end it.
pub fn enter(grant: &Grant, account: &Account, protected: &[Pid]) -> Result<(), Error> {
    can_enforce(grant)?;
    // The granted paths are opened first, because under root the account may be unable to get to
    // its own program.
    let rules = server_rules(grant).map_err(Error::Landlock)?;
    account.assume()?;
    let listable = mounts::cover_holes(grant).map_err(Error::Mounts)?;
    rules
        .list(listable)
        .and_then(Rules::enforce)
        .map_err(Error::Landlock)?;
    seccomp::deny(syscalls::closed_to_servers(grant, abi(), protected)).map_err(Error::Seccomp)
}

/// Only the Landlock part of [`enter`], for the calling thread.
pub fn restrict_files(grant: &Grant) -> Result<(), Error> {
    can_enforce(grant)?;
    server_rules(grant)
        .and_then(Rules::enforce)
        .map_err(Error::Landlock)
}

/// Confines one of our own processes.
pub fn confine(role: &Role) -> Result<(), Error> {
    drop_bounding_set()?;
    drop_capabilities()?;
    hide_memory()?;
    match can_enforce(&Grant::default()) {
        Ok(()) => own_rules(role)
            .and_then(Rules::enforce)
            .map_err(Error::Landlock)?,
        // seccomp leaves the scrubber no call that Landlock would judge. It must run here, because
        // a rule with `sandbox = false` needs no Landlock.
        Err(_) if matches!(role, Role::Scrubber) => {}
        Err(error) => return Err(error.into()),
    }
    seccomp::allow(syscalls::open_to(role)).map_err(Error::Seccomp)
}

/// No core dump, and no debugger or /proc access for the other processes of our account.
pub fn hide_memory() -> Result<(), Error> {
    nix::sys::prctl::set_dumpable(false).map_err(|errno| Error::HideMemory(errno.into()))
}

fn server_rules(grant: &Grant) -> io::Result<Rules> {
    Rules::new(abi(), Network::LeftToSeccomp)?
        .read(&grant.read)?
        .write(&grant.write)?
        .write(&HARMLESS_DEVICES.map(Area::whole))?
        .sockets(&grant.sockets)
}

fn own_rules(role: &Role) -> io::Result<Rules> {
    let rules = Rules::new(abi(), Network::Closed)?;
    match role {
        Role::Filter | Role::Scrubber => Ok(rules),
        Role::Tunnel { port } => rules
            .read(&LIBRARY_FOLDERS.map(Area::whole))?
            .read(&RESOLVER_FILES.map(Area::whole))?
            .connect(*port),
        Role::Gateway { data } => rules
            .read(&[Area::whole("/dev/urandom")])?
            .write(&[Area::whole(data)]),
    }
}
