//! The keeper: it starts one server in its sandbox, and sees to it that no descendant outlives the
//! server, its supervisor, a stop, or the spawner.
//!
//! It has the spawner's rights, and with `broker-sandbox` it is the code that uses root's. It reads
//! one [`Order`] from the spawner, and nothing from the running server, its supervisor or the network.
#![forbid(unsafe_code)]

mod furnish;
mod home;
mod messages;
pub mod platform;
mod stage;
#[cfg(target_os = "linux")]
mod supervised;
mod tree;

use std::io;
use std::os::fd::OwnedFd;

use broker_ipc::Channel;
use broker_ipc::signals::readable;
use broker_policy::LaunchDetails;

pub use self::messages::{Ending, Notice, Order, Report};
use self::stage::Started;
use self::tree::Tree;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the keeper can't adopt orphans: {0}")]
    Subreaper(io::Error),
    #[error("the keeper can't catch signals: {0}")]
    Signals(io::Error),
    #[error("the keeper got no order: {0}")]
    Order(#[from] broker_ipc::Error),
}

/// Runs until the server's whole tree is gone.
pub fn run() -> Result<(), Error> {
    platform::adopt_orphans().map_err(Error::Subreaper)?;
    let mut spawner = Channel::<Report, Order>::from_stdin().map_err(broker_ipc::Error::Io)?;
    let (Order(launch), descriptors) = spawner.receive_with()?;

    // A report that can't be sent means that the spawner is gone, which ends the tree anyway.
    let (started, mut spawner) = stage::start(spawner, |progress| {
        become_child(&launch, descriptors, progress)
    });
    let ending = match started {
        Err(cause) => Ending::NotStarted {
            program: launch.program.display().to_string(),
            cause,
        },
        Ok(Started { child, server }) => {
            let mut tree = Tree::new(child).map_err(Error::Signals)?;
            let pid = server.as_raw();
            let _ = spawner.send(&Report::Started { pid }, vec![]);
            // The spawner sends nothing more, so its channel is readable only at its end.
            while tree.goes_on(readable(&spawner), None) {}
            if child == server {
                tree.end()
            } else {
                tree.end_through_supervisor()
            }
        }
    };
    let _ = spawner.send(&Report::Ended(ending), vec![]);
    Ok(())
}

/// Turns a copy of the keeper into the server, or into its supervisor.
fn become_child(
    launch: &LaunchDetails,
    [stdin, stdout, stderr, notices]: [OwnedFd; 4],
    progress: &mut stage::Progress,
) -> Result<(), stage::StageError> {
    let stage = stage::Stage::prepare(launch, [stdin, stdout, stderr])?;
    #[cfg(target_os = "linux")]
    if let Some(grant) = &launch.grant
        && let broker_sandbox::Mode::Supervised(caps) = grant.mode
    {
        return supervised::run(stage, grant, caps, notices, progress);
    }
    drop(notices);
    stage.become_unsupervised_server(progress)
}
