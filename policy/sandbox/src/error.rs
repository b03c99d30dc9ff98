//! Why a process could not be confined.

use std::io;

/// The step that failed. The process must not go on to its work after any of these.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Unenforceable(#[from] Unenforceable),
    #[error("can't switch to the account {name}: {cause}")]
    Account { name: String, cause: io::Error },
    #[error("can't give up capabilities: {0}")]
    Capabilities(io::Error),
    #[error("can't close the process to debuggers: {0}")]
    HideMemory(io::Error),
    #[error("can't set up Landlock: {0}")]
    Landlock(io::Error),
    #[error("can't install the seccomp filter: {0}")]
    Seccomp(io::Error),
    #[error(
        "this system doesn't let it have a supervisor ({0}). `broker ctl doctor` says how to change that. \
         To run it in a weaker sandbox, give --basic-sandbox to `broker ctl server grant NAME` or `broker up`"
    )]
    Supervisor(io::Error),
    #[error("can't apply the Seatbelt profile: {0}")]
    Seatbelt(io::Error),
}

/// What this kernel lacks for a grant. It can be known before anything is started.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Unenforceable {
    #[error(
        "this kernel has no Landlock, which the sandbox needs. `broker ctl doctor` says how to get it. \
         To run it with no sandbox, give --no-sandbox to `broker ctl server grant NAME` or `broker up`"
    )]
    NoLandlock,
    #[error(
        "this kernel has no Landlock, which keeps broker's network side from your files. \
         `broker ctl doctor` says how to get it, or how to do without"
    )]
    NoLandlockForUs,
    #[error(
        "the full sandbox needs Linux 5.19 or later. `broker ctl doctor` says how to get it. \
         To run it in a weaker sandbox, give --basic-sandbox to `broker ctl server grant NAME` or `broker up`"
    )]
    FirstLandlock,
    #[error(
        "without a supervisor, `sockets` needs Landlock ABI 9 and this kernel has {abi}. Upgrade it, or take `sandbox = \"basic\"` out of the rule"
    )]
    Sockets { abi: i32 },
    #[error(
        "macOS's sandbox can't tell {0} from other machines. Its `hosts` can be \"public\", \"public:PORT\", \
         \"localhost\" and \"localhost:PORT\". Add one that covers it, as with --host public"
    )]
    Host(crate::Host),
    #[error(
        "macOS's sandbox can't cap memory or processes. Take `memory` and `processes` out of the rule, \
         as with --no-memory-cap and --no-process-cap"
    )]
    Caps,
}
