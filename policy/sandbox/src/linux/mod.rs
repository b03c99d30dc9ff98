//! Linux: Landlock for files and ports, seccomp for the rest, and no capabilities.

mod capabilities;
mod held_open;
mod kernel;
mod landlock;
mod seccomp;
mod server;
mod server_calls;
mod syscalls;

use std::io;

pub use self::capabilities::keep_spawner_capabilities;
pub(crate) use self::capabilities::{drop_bounding_set, drop_capabilities};
pub use self::held_open::HeldOpen;
use self::kernel::abi;
pub use self::kernel::{can_confine_own_processes, can_enforce, gaps, mechanism, system_folders};
use self::landlock::{Ports, Rules};
use self::seccomp::{Action, Call, Filter};
pub use self::server::{
    ServerLayer, confine_supervisor, enter, enter_supervisor, is_open_to_every_server,
    restrict_files,
};
pub use self::server_calls::{STAND_IN_DESCRIPTORS, SYS_FCHMODAT2};
use crate::{Area, Error, RESOLVER_FILES, Role};

/// The C library loads resolver modules from these on demand.
const LIBRARY_FOLDERS: [&str; 4] = ["/lib", "/lib64", "/usr/lib", "/usr/lib64"];

/// Confines one of our own processes.
pub fn confine(role: &Role) -> Result<(), Error> {
    drop_bounding_set()?;
    drop_capabilities()?;
    hide_memory()?;
    // seccomp leaves the other roles no call that Landlock would judge, so they can do without it.
    if matches!(role, Role::Tunnel { .. } | Role::Gateway { .. }) {
        can_confine_own_processes()?;
    }
    if abi() > 0 {
        own_rules(role)
            .and_then(Rules::enforce)
            .map_err(Error::Landlock)?;
    }
    allow_only(syscalls::open_to(role))
}

/// No core dump, and no debugger or /proc access for the other processes of our account.
pub fn hide_memory() -> Result<(), Error> {
    nix::sys::prctl::set_dumpable(false).map_err(|errno| Error::HideMemory(errno.into()))
}

fn allow_only(calls: Vec<Call>) -> Result<(), Error> {
    let filter = Filter {
        lists: vec![(Action::Allow, calls)],
        otherwise: Action::Hide,
    };
    filter.install().map_err(Error::Seccomp)
}

fn own_rules(role: &Role) -> io::Result<Rules> {
    let rules = Rules::new(abi(), Ports::Closed)?;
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
