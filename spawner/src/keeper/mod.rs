//! One server's parent. It starts the server in its sandbox, and sees to it that no descendant outlives
//! the server, a stop, or the spawner.

mod home;
mod stage;

use std::os::fd::OwnedFd;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use broker_ipc::signals::{self, Signals, readable, wait};
use broker_ipc::{Channel, Message};
use broker_policy::LaunchDetails;
use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Pid, getpgid, setsid};
use serde::{Deserialize, Serialize};

use crate::{Result, platform};

/// How long a server has to act on the end of its input, and then on SIGTERM.
const AFTER_EOF: Duration = Duration::from_secs(1);
const AFTER_TERM: Duration = Duration::from_secs(2);

/// Comes with the server's stdin, stdout and stderr. The end of the channel is the order to stop.
#[derive(Serialize, Deserialize)]
pub struct Order(pub LaunchDetails);

impl Message for Order {
    const MAX_BYTES: usize = 8 << 20;
    const MAX_DESCRIPTORS: usize = 3;
}

#[derive(Serialize, Deserialize)]
pub enum Report {
    Started {
        pid: i32,
    },
    /// The last word: no descendant is left.
    Ended(Fate),
}

/// What became of a server. It reads on from the server's name.
#[derive(Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum Fate {
    #[error("{program} could not be started: {cause}")]
    Unstarted { program: String, cause: String },
    #[error("exited with status {0}")]
    Exited(i32),
    /// A real-time signal has no name.
    #[error("was ended by {}", .0.as_deref().unwrap_or("a signal"))]
    Signalled(Option<String>),
}

impl Message for Report {
    const MAX_BYTES: usize = 64 << 10;
}

pub fn run() -> Result<ExitCode> {
    platform::set_name(c"broker-keeper");
    // Out of the terminal's reach: on Ctrl-C the spawner stops us, in order.
    setsid()?;
    platform::adopt_orphans()?;
    let (deaths, stop) = (
        Signals::catch(&[Signal::SIGCHLD])?,
        Signals::catch(&signals::STOP)?,
    );
    let mut spawner = Channel::<Report, Order>::from_stdin()?;
    let (Order(launch), pipes) = spawner.receive()?.ok_or("the keeper got no order")?;
    let program = launch.program.display().to_string();

    let fate = match stage::start(
        &launch,
        <[OwnedFd; 3]>::try_from(pipes).map_err(|_| "its pipes are missing")?,
    ) {
        Err(error) => Fate::Unstarted {
            program,
            cause: error.to_string(),
        },
        Ok(server) => {
            let mut tree = Tree {
                server,
                status: None,
                deaths,
            };
            let _ = spawner.send(
                &Report::Started {
                    pid: server.as_raw(),
                },
                vec![],
            );
            while tree.reap() && tree.status.is_none() && !stop.arrived() {
                let mut descriptors = [readable(&spawner), readable(&tree.deaths), readable(&stop)];
                if wait(&mut descriptors, None).is_err() || descriptors[0].any() == Some(true) {
                    break;
                }
            }
            tree.end()
        }
    };
    let _ = spawner.send(&Report::Ended(fate), vec![]);
    Ok(ExitCode::SUCCESS)
}

struct Tree {
    server: Pid,
    status: Option<Fate>,
    deaths: Signals,
}

impl Tree {
    /// Collects the dead. False once no child is left.
    fn reap(&mut self) -> bool {
        self.deaths.arrived();
        loop {
            match waitpid(None, Some(WaitPidFlag::WNOHANG)) {
                Ok(WaitStatus::StillAlive) => return true,
                Ok(WaitStatus::Exited(pid, code)) if pid == self.server => {
                    self.status = Some(Fate::Exited(code))
                }
                Ok(WaitStatus::Signaled(pid, signal, _)) if pid == self.server => {
                    self.status = Some(Fate::Signalled(Some(signal.to_string())))
                }
                // A real-time signal, which has no name, gives EINVAL.
                Ok(_) | Err(nix::Error::EINVAL | nix::Error::EINTR) => {}
                Err(_) => return false,
            }
        }
    }

    fn end(mut self) -> Fate {
        self.wait(AFTER_EOF, |tree| tree.status.is_some());
        self.signal(Signal::SIGTERM);
        self.wait(AFTER_TERM, |_| false);
        // Each round's orphans are the next round's children.
        while self.signal(Signal::SIGKILL) {
            self.wait(Duration::from_millis(10), |_| false);
        }
        self.status.unwrap_or(Fate::Signalled(None))
    }

    /// Only our own children are signalled by id, since theirs can't be reused until we reap them.
    fn signal(&mut self, signal: Signal) -> bool {
        let _ = killpg(self.server, signal);
        let any = self.reap();
        let outside_the_group = |child: &Pid| getpgid(Some(*child)) != Ok(self.server);
        for child in any
            .then(platform::children)
            .into_iter()
            .flatten()
            .filter(outside_the_group)
        {
            let _ = kill(child, signal);
        }
        any
    }

    fn wait(&mut self, limit: Duration, done: impl Fn(&Self) -> bool) {
        let deadline = Instant::now() + limit;
        while self.reap() && !done(self) && Instant::now() < deadline {
            let _ = wait(&mut [readable(&self.deaths)], Some(deadline));
        }
    }
}
