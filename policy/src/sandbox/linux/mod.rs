//! Linux: Landlock for files and ports, seccomp for the rest, and no capabilities.

mod landlock;
mod seccomp;
mod syscalls;
mod veil;

use std::io;

use caps::{CapSet, Capability, CapsHashSet};
use nix::unistd::Pid;

use self::landlock::Rules;
use super::{RESOLVER_FILES, Role};
use crate::reach::Area;
use crate::{Account, Grant, sys};

const BASELINE: i32 = 2;

pub const SPLIT_FOLDER: &str = " So the server can use the files and subfolders that are there when it starts, \
    but can't add, replace or remove entries directly in that folder, and can list it only where the system \
    allows user namespaces. Grant a subfolder for full use.";

/// The kernel's Landlock ABI. `BROKER_LANDLOCK_ABI` lowers it, to try what older kernels get.
fn abi() -> i32 {
    let cap = std::env::var("BROKER_LANDLOCK_ABI")
        .ok()
        .and_then(|cap| cap.parse().ok());
    sys::landlock_abi().min(cap.unwrap_or(i32::MAX))
}

/// The mechanism in use, for `status`.
pub fn mechanism() -> String {
    format!("Landlock ABI {} and seccomp", abi())
}

/// What this kernel leaves open that a newer one would close.
pub fn gaps() -> Vec<&'static str> {
    let gaps = [
        (
            BASELINE,
            "there is no sandbox: it needs Linux 5.19 or later with Landlock enabled",
        ),
        (
            4,
            "tunneld may connect to any TCP port (closed by Linux 6.7)",
        ),
        (
            6,
            "a server may signal its account's other processes, except its keeper and the spawner (closed by Linux 6.12)",
        ),
        (
            9,
            "rules with `sockets` are refused (they need Landlock ABI 9)",
        ),
        (
            10,
            "tunneld may send UDP to any port (closed by Landlock ABI 10)",
        ),
    ];
    gaps.into_iter()
        .filter(|&(closed_by, _)| abi() < closed_by)
        .map(|(_, gap)| gap)
        .collect()
}

pub fn can_enforce(grant: &Grant) -> Result<(), String> {
    match abi() {
        ..BASELINE => Err(
            "this kernel can't enforce the sandbox, which needs Linux 5.19 or later with Landlock enabled \
            (see lsm= on the kernel's command line)"
                .into(),
        ),
        abi @ ..9 if !grant.sockets.is_empty() => Err(format!(
            "`sockets` needs Landlock ABI 9 and this kernel has {abi}. Upgrade it, or give the rule `sandbox = false`"
        )),
        _ => Ok(()),
    }
}

/// What every server may read. Without `processes`, only the parts of /proc that describe the machine.
pub fn system_folders(processes: bool) -> Vec<&'static str> {
    let programs = [
        "/usr",
        "/bin",
        "/sbin",
        "/lib",
        "/lib32",
        "/lib64",
        "/opt",
        "/nix/store",
        "/snap",
    ];
    let settings = [
        "/etc",
        "/sys",
        "/run/systemd/resolve",
        "/run/NetworkManager",
        "/run/resolvconf",
        "/etc/resolv.conf",
    ];
    let machine = [
        "/proc/cpuinfo",
        "/proc/meminfo",
        "/proc/stat",
        "/proc/loadavg",
        "/proc/uptime",
        "/proc/version",
        "/proc/sys",
    ];
    [
        &programs[..],
        &settings,
        if processes { &["/proc"] } else { &machine },
    ]
    .concat()
}

/// Confines a server, as `account`. It may never signal `guards`, the processes that must be able to end it.
pub fn enter(grant: &Grant, account: &Account, guards: &[Pid]) -> io::Result<()> {
    // Root opens the granted paths, since the account may be unable to get to its own program.
    let rules = rules(grant)?;
    account.assume()?;
    rules.list(veil::draw(grant)?)?.enforce()?;
    seccomp::deny(syscalls::closed_to_servers(grant, abi(), guards))
}

/// The part of [`enter`] that concerns files and signals.
pub fn restrict_files(grant: &Grant) -> io::Result<()> {
    rules(grant)?.enforce()
}

fn rules(grant: &Grant) -> io::Result<Rules> {
    can_enforce(grant).map_err(io::Error::other)?;
    let devices = [
        "/dev/null",
        "/dev/zero",
        "/dev/full",
        "/dev/random",
        "/dev/urandom",
    ]
    .map(Area::whole);
    Rules::new(abi(), false)?
        .read(&grant.read)?
        .write(&grant.write)?
        .write(&devices)?
        .sockets(&grant.sockets)
}

/// Confines one of our own processes.
pub fn confine(role: &Role) -> io::Result<()> {
    can_enforce(&Grant::default()).map_err(io::Error::other)?;
    shed_bounding_set()?;
    shed_capabilities()?;
    hide_memory()?;
    let rules = Rules::new(abi(), true)?;
    // The C library loads resolver modules on demand.
    let resolver = || {
        ["/lib", "/lib64", "/usr/lib", "/usr/lib64"]
            .into_iter()
            .chain(RESOLVER_FILES)
            .map(Area::whole)
    };
    let rules = match role {
        Role::Filter => rules,
        Role::Tunnel { port } => rules
            .read(&resolver().collect::<Vec<_>>())?
            .connect(*port)?,
        Role::Gateway { data } => rules
            .read(&[Area::whole("/dev/urandom")])?
            .write(&[Area::whole(data)])?,
    };
    rules.enforce()?;
    seccomp::allow(syscalls::open_to(role))
}

/// No core dump, and no debugger or /proc access for the rest of our account.
pub fn hide_memory() -> io::Result<()> {
    Ok(nix::sys::prctl::set_dumpable(false)?)
}

/// Leaves a root spawner, and the keepers that it starts, only what they use.
pub fn keep_spawner_capabilities() -> io::Result<()> {
    use Capability::*;
    let needed = [
        CAP_CHOWN,        // servers' homes and pipes
        CAP_DAC_OVERRIDE, // opening granted folders that other accounts own
        CAP_KILL,         // ending servers
        CAP_SETGID,       // becoming the servers' account
        CAP_SETUID,       // likewise
        CAP_SETPCAP,      // emptying a server's bounding set
    ];
    limit_bounding_set(&needed)
        .and_then(|()| limit(&needed))
        .map_err(io::Error::other)
}

pub(crate) fn shed_bounding_set() -> io::Result<()> {
    limit_bounding_set(&[]).map_err(io::Error::other)
}

pub(crate) fn shed_capabilities() -> io::Result<()> {
    limit(&[]).map_err(io::Error::other)
}

fn limit_bounding_set(kept: &[Capability]) -> Result<(), caps::errors::CapsError> {
    if !caps::has_cap(None, CapSet::Effective, Capability::CAP_SETPCAP)? {
        return Ok(());
    }
    let held = caps::read(None, CapSet::Bounding)?;
    held.into_iter()
        .filter(|cap| !kept.contains(cap))
        .try_for_each(|cap| caps::drop(None, CapSet::Bounding, cap))
}

fn limit(kept: &[Capability]) -> Result<(), caps::errors::CapsError> {
    let held: CapsHashSet = caps::read(None, CapSet::Permitted)?
        .into_iter()
        .filter(|cap| kept.contains(cap))
        .collect();
    // Clearing the inheritable set clears the ambient one too.
    caps::clear(None, CapSet::Inheritable)?;
    caps::set(None, CapSet::Effective, &held)?;
    caps::set(None, CapSet::Permitted, &held)
}
