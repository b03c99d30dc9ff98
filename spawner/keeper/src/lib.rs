//! The keeper: one server's parent. It starts the server in its sandbox, and sees to it that no
//! descendant outlives the server, a stop, or the spawner.
//!
//! It has the spawner's rights, and with `broker-sandbox` it is the code that uses root's. It reads
//! one [`Order`] from the spawner, and nothing at all from the server or the network.
#![forbid(unsafe_code)]

mod home;
mod messages;
pub mod platform;
mod stage;
mod tree;

use std::io;

use broker_ipc::Channel;
use broker_ipc::signals::{self, Signals, readable, wait};
use nix::sys::signal::Signal;

pub use self::messages::{Ending, Order, Report};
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
    let child_ended = Signals::catch(&[Signal::SIGCHLD]).map_err(Error::Signals)?;
    let stop = Signals::catch(&signals::STOP).map_err(Error::Signals)?;
    let mut spawner = Channel::<Report, Order>::from_stdin().map_err(broker_ipc::Error::Io)?;
    let (Order(launch), stdio) = spawner.receive_with()?;

    // A report that can't be sent means that the spawner is gone, which ends the tree anyway.
    let ending = match stage::start(&launch, stdio) {
        Err(cause) => Ending::NotStarted {
            program: launch.program.display().to_string(),
            cause,
        },
        Ok(server) => {
            let _ = spawner.send(
                &Report::Started {
                    pid: server.as_raw(),
                },
                vec![],
            );
            let mut tree = Tree::new(server, child_ended);
            while tree.is_server_running() && !stop.arrived() {
                let mut polled = [readable(&spawner), readable(&tree), readable(&stop)];
                // The spawner sends nothing more, so its channel is readable only at its end.
                if wait(&mut polled, None).is_err() || polled[0].any() == Some(true) {
                    break;
                }
            }
            tree.end()
        }
    };
    let _ = spawner.send(&Report::Ended(ending), vec![]);
    Ok(())
}
