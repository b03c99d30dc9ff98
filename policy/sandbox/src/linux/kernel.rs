//! What this kernel can enforce, and what it leaves open.

use std::sync::OnceLock;

use super::landlock::{Ports, Refusal, Rules};
use crate::{Grant, LOWER_ABI, Mode, Unenforceable, WITHOUT_LANDLOCK, sys};

/// The oldest Landlock that lets a file be moved between two granted folders. It came in the same
/// release as the seccomp flag that keeps a supervisor from making an interrupted call twice.
const SUPERVISOR_ABI: i32 = 2;
/// The first that can allow one Unix socket and deny the others.
const SOCKETS_ABI: i32 = 9;

/// The newest Landlock ABI that this kernel has in full, or 0.
pub(super) fn abi() -> i32 {
    static ABI: OnceLock<i32> = OnceLock::new();
    *ABI.get_or_init(|| {
        let cap = std::env::var(LOWER_ABI).ok();
        let cap = cap.and_then(|cap| cap.parse().ok()).unwrap_or(i32::MAX);
        newest_whole_abi(sys::landlock_abi().min(cap), |abi| {
            Rules::new(abi, Ports::Closed).map(drop)
        })
    })
}

/// A kernel with backported patches may claim an ABI and lack a part of it, as some of RHEL 9's lack
/// the scope of signals. It then calls a ruleset that names that part invalid. Any other failure,
/// such as a lack of descriptors, says nothing of the kernel and must not weaken the sandbox.
fn newest_whole_abi(claimed: i32, try_ruleset: impl Fn(i32) -> Result<(), Refusal>) -> i32 {
    let is_whole = |&abi: &i32| !matches!(try_ruleset(abi), Err(Refusal::Unknown(_)));
    (1..=claimed).rev().find(is_whole).unwrap_or(0)
}

/// What confines a server in `mode`, for `status`.
pub fn mechanism(mode: Mode) -> String {
    match mode {
        _ if abi() == 0 => "seccomp alone, since this kernel has no Landlock".into(),
        Mode::Supervised(_) if abi() >= SUPERVISOR_ABI => {
            format!("Landlock ABI {}, seccomp and a supervisor", abi())
        }
        _ => format!("Landlock ABI {} and seccomp, with no supervisor", abi()),
    }
}

/// What this kernel leaves open that a newer one would close.
pub fn gaps() -> Vec<&'static str> {
    if abi() == 0 {
        return vec![
            "without Landlock, no server has a sandbox, tunneld may read its account's files and connect to any port, and the gateway of `broker up` may also change those files",
        ];
    }
    let closed_by_abi = [
        (
            SUPERVISOR_ABI,
            "only `sandbox = \"basic\"` works, and there a server can't move or link a file into another folder (both need Linux 5.19)",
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
        ..1 => Err(Unenforceable::NoLandlock),
        ..SUPERVISOR_ABI if grant.mode != Mode::Basic => Err(Unenforceable::FirstLandlock),
        abi @ ..SOCKETS_ABI if grant.mode == Mode::Basic && !grant.sockets.is_empty() => {
            Err(Unenforceable::Sockets { abi })
        }
        _ => Ok(()),
    }
}

/// Whether tunneld and the gateway of `broker up` may run: with Landlock, or by the owner's choice without.
pub fn can_confine_own_processes() -> Result<(), Unenforceable> {
    let is_waived = std::env::var_os(WITHOUT_LANDLOCK).is_some_and(|value| value == "1");
    match abi() > 0 || is_waived {
        true => Ok(()),
        false => Err(Unenforceable::NoLandlockForUs),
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

#[cfg(test)]
mod tests {
    use std::io;

    use super::*;

    #[test]
    fn an_abi_that_the_kernel_only_claims_is_not_used() {
        let invalid = || Refusal::Unknown(io::ErrorKind::InvalidInput.into());
        let lacking_from = |first| move |abi| if abi < first { Ok(()) } else { Err(invalid()) };
        assert_eq!(newest_whole_abi(6, lacking_from(7)), 6);
        assert_eq!(newest_whole_abi(6, lacking_from(6)), 5);
        assert_eq!(newest_whole_abi(6, lacking_from(1)), 0);
        assert_eq!(newest_whole_abi(0, lacking_from(7)), 0);
    }

    #[test]
    fn a_passing_failure_does_not_lower_the_abi() {
        let exhausted = |_| Err(Refusal::Other(io::Error::from_raw_os_error(libc::EMFILE)));
        assert_eq!(newest_whole_abi(6, exhausted), 6);
    }
}
