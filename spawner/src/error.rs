//! Why the program ends with a failure. What befalls one server or one tunneld never ends it.

use std::io;
use std::path::PathBuf;

use broker_disk::files::FileError;
use broker_disk::state::ClaimError;
use broker_sandbox::AccountError;
use broker_text::printable;

use crate::options::USAGE;
use crate::start::StartError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("can't read the files that tunneld uses: {0}")]
    Digest(broker_ipc::Error),
    #[error("{0}; {USAGE}")]
    Usage(lexopt::Error),
    #[error(transparent)]
    Places(io::Error),
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Account(#[from] AccountError),
    #[error(transparent)]
    Sandbox(#[from] broker_sandbox::Error),
    #[error(transparent)]
    Claim(#[from] ClaimError),
    #[error("can't adopt the orphans of servers: {0}")]
    Subreaper(io::Error),
    #[error("can't leave the terminal's session: {0}")]
    Session(nix::Error),
    #[error("can't catch signals: {0}")]
    Signals(io::Error),
    #[error("can't raise the limit on open files: {0}")]
    DescriptorLimit(nix::Error),
    #[error("can't watch the policy for changes: {0}")]
    Watch(io::Error),
    #[error(transparent)]
    NoTunneld(io::Error),
    #[error("can't listen on {}: {cause}", .path.display())]
    Listen { path: PathBuf, cause: io::Error },
    #[error("can't use standard input or output: {0}")]
    Stdio(io::Error),
    #[error("can't wait for events: {0}")]
    Wait(io::Error),

    // Only `serve` has the next three, since it ends with its one server.
    #[error("{} has no rule named {}. Add one with: broker ctl server add NAME -- COMMAND...", .policy.display(), printable(.name))]
    NoRule { policy: PathBuf, name: String },
    #[error(transparent)]
    Start(#[from] StartError),
    #[error("{0}")]
    ServerFailed(String),

    #[error(transparent)]
    Keeper(#[from] broker_keeper::Error),
    #[error(transparent)]
    Filter(#[from] broker_filter::Error),
    #[error(transparent)]
    Scrubber(#[from] broker_scrubber::Error),
}
