//! What starting a server's processes gives: its pipes, or the step that failed.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use broker_disk::files::FileError;
use broker_ipc::FailureKind;
use broker_policy::{LaunchError, Refusal};
use nix::sys::resource::{Resource, getrlimit};

/// Enough to start one server, and then still read the policy and write the logs.
const SPARE_DESCRIPTORS: usize = 48;

/// Why a server got no keeper.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Plan(#[from] LaunchError),
    #[error(transparent)]
    Pins(#[from] FileError),
    #[error(
        "broker has used up the {0} files that it may have open. Raise that limit (`ulimit -n`, or \
         LimitNOFILE= for a systemd service), or run fewer servers"
    )]
    Descriptors(u64),
    #[error("can't make its pipes: {0}")]
    Pipes(io::Error),
    #[error("can't start its tool filter: {0}")]
    Filter(broker_ipc::Error),
    #[error("can't start its keeper: {0}")]
    Keeper(broker_ipc::Error),
}

impl StartError {
    pub fn kind(&self) -> FailureKind {
        match self {
            Self::Refused(refusal) => refusal.kind(),
            _ => FailureKind::NotStarted,
        }
    }
}

/// The client's ends of a server's stdin and stdout.
pub struct Pipes {
    pub input: OwnedFd,
    pub output: OwnedFd,
}

impl Pipes {
    pub fn copy(&self) -> io::Result<Vec<OwnedFd>> {
        Ok(vec![self.input.try_clone()?, self.output.try_clone()?])
    }
}

/// Opening descriptors is the one portable way to learn how many are left.
pub fn check_spare_descriptors() -> Result<(), StartError> {
    let spare = (0..SPARE_DESCRIPTORS).map(|_| io::stderr().as_fd().try_clone_to_owned());
    match spare.collect::<io::Result<Vec<_>>>() {
        Ok(_) => Ok(()),
        Err(_) => {
            let (limit, _) = getrlimit(Resource::RLIMIT_NOFILE).unwrap_or_default();
            Err(StartError::Descriptors(limit))
        }
    }
}
