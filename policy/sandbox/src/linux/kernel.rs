//! What this kernel can enforce, and what it leaves open.

use crate::{Grant, Unenforceable, sys};

/// The oldest Landlock that lets a file be moved between two granted folders, which package
/// launchers need.
const MIN_ABI: i32 = 2;
/// The first that can allow one Unix socket and deny the others.
const SOCKETS_ABI: i32 = 9;

/// Follows a sentence which says that a granted folder has a hole in it.
pub const SPLIT_FOLDER: &str = " So the server can use the files and subfolders that are there when it starts, \
    but can't add, replace or remove entries directly in that folder, and can list it only where the system \
    allows user namespaces. Grant a subfolder for full use.";

/// The kernel's Landlock ABI. `BROKER_LANDLOCK_ABI` lowers it, to try what older kernels get.
pub(super) fn abi() -> i32 {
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
    let closed_by_abi = [
        (
            MIN_ABI,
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
            SOCKETS_ABI,
            "rules with `sockets` are refused (they need Landlock ABI 9)",
        ),
        (
            10,
            "tunneld may send UDP to any port (closed by Landlock ABI 10)",
        ),
    ];
    let open = closed_by_abi
        .into_iter()
        .filter(|&(closed_by, _)| abi() < closed_by);
    open.map(|(_, gap)| gap).collect()
}

pub fn can_enforce(grant: &Grant) -> Result<(), Unenforceable> {
    match abi() {
        ..MIN_ABI => Err(Unenforceable::NoLandlock),
        abi @ ..SOCKETS_ABI if !grant.sockets.is_empty() => Err(Unenforceable::Sockets { abi }),
        _ => Ok(()),
    }
}

/// What every server may read. Without `processes`, it has only the parts of /proc that describe
/// the machine.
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
