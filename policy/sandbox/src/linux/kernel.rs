//! What this kernel can enforce, and what it leaves open.

use crate::{Grant, Mode, Unenforceable, sys};

/// The oldest Landlock that lets a file be moved between two granted folders, which package
/// launchers need.
const MIN_ABI: i32 = 2;
/// The first that can allow one Unix socket and deny the others.
const SOCKETS_ABI: i32 = 9;

/// The kernel's Landlock ABI. `BROKER_LANDLOCK_ABI` lowers it, to try what older kernels get.
pub(super) fn abi() -> i32 {
    let cap = std::env::var("BROKER_LANDLOCK_ABI")
        .ok()
        .and_then(|cap| cap.parse().ok());
    sys::landlock_abi().min(cap.unwrap_or(i32::MAX))
}

/// What confines a server in `mode`, for `status`.
pub fn mechanism(mode: Mode) -> String {
    match mode {
        Mode::Basic => format!("Landlock ABI {} and seccomp, with no supervisor", abi()),
        Mode::Supervised(_) => format!("Landlock ABI {}, seccomp and a supervisor", abi()),
    }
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
            "with `sandbox = \"basic\"`, a server may signal its account's other processes, except its keeper and the spawner (closed by Linux 6.12)",
        ),
        (
            SOCKETS_ABI,
            "with `sandbox = \"basic\"`, rules with `sockets` are refused (they need Landlock ABI 9)",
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
        abi @ ..SOCKETS_ABI if grant.mode == Mode::Basic && !grant.sockets.is_empty() => {
            Err(Unenforceable::Sockets { abi })
        }
        _ => Ok(()),
    }
}

/// What every server may read.
pub fn system_folders() -> Vec<&'static str> {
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
    [&programs[..], &settings].concat()
}
