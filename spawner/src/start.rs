//! What starting a server's processes gives: its pipes, or the step that failed.

use std::io;
use std::os::fd::OwnedFd;

use broker_disk::files::FileError;
use broker_ipc::FailureKind;
use broker_policy::{LaunchError, Refusal};

/// Why a server got no keeper.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Plan(#[from] LaunchError),
    #[error(transparent)]
    Pins(#[from] FileError),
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
