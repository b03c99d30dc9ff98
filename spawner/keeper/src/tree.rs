//! A server and all of its descendants, and ending them.
//!
//! Keepers and supervisors are subreapers: a descendant whose parent dies becomes our own child. So
//! when we have no child left, the tree is gone.

use std::io;
use std::time::{Duration, Instant};

use broker_ipc::signals::{self, Signals, readable, wait};
use nix::errno::Errno;
use nix::poll::PollFd;
use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Pid, getpgid};

use crate::{Ending, platform};

/// How long a server has to act on the end of its input, and then its tree on SIGTERM.
const AFTER_EOF: Duration = Duration::from_secs(1);
const AFTER_TERM: Duration = Duration::from_secs(2);
/// What a supervisor gets on top of those, to kill what is left and say how the server ended.
const FOR_SUPERVISOR: Duration = Duration::from_millis(400);
const BETWEEN_KILLS: Duration = Duration::from_millis(10);

pub struct Tree {
    /// Our own child, which also leads a process group. To a keeper, a supervisor is the server.
    server: Pid,
    /// How the server itself ended, once it has.
    ending: Option<Ending>,
    child_ended: Signals,
    stop: Signals,
}

impl Tree {
    pub fn new(server: Pid) -> io::Result<Self> {
        Ok(Self {
            server,
            ending: None,
            child_ended: Signals::catch(&[Signal::SIGCHLD])?,
            stop: Signals::catch(&signals::STOP)?,
        })
    }

    /// Sleeps until something happens or `deadline`, and returns whether the server should go on
    /// running. It shouldn't once `spawner` is ready, which means that the spawner has closed its end.
    pub fn goes_on(&mut self, spawner: PollFd, deadline: Option<Instant>) -> bool {
        if !self.is_server_running() {
            return false;
        }
        let mut polled = [spawner, readable(&self.stop), readable(&self.child_ended)];
        wait(&mut polled, deadline).is_ok() && polled[0].any() != Some(true) && !self.stop.arrived()
    }

    /// Ends every process that is left, gently at first, and returns how the server ended.
    pub fn end(mut self) -> Ending {
        self.wait_while(AFTER_EOF, Self::is_server_running);
        self.signal(Signal::SIGTERM);
        self.wait_while(AFTER_TERM, Self::reap);
        self.kill()
    }

    /// Leaves the gentle part to our child, a supervisor. If that has died, its server gets no time.
    pub fn end_through_supervisor(mut self) -> Ending {
        if self.is_server_running() {
            let _ = kill(self.server, Signal::SIGTERM);
            self.wait_while(
                AFTER_EOF + AFTER_TERM + FOR_SUPERVISOR,
                Self::is_server_running,
            );
        }
        self.kill()
    }

    pub fn kill(mut self) -> Ending {
        // The children of those that die in one round are our own children in the next.
        while self.signal(Signal::SIGKILL) {
            self.wait_while(BETWEEN_KILLS, Self::reap);
        }
        self.ending.unwrap_or(Ending::Signalled(None))
    }

    fn is_server_running(&mut self) -> bool {
        self.reap() && self.ending.is_none()
    }

    /// Collects the children that have ended, and returns whether any child is left.
    fn reap(&mut self) -> bool {
        self.child_ended.arrived();
        loop {
            match waitpid(None, Some(WaitPidFlag::WNOHANG)) {
                Ok(WaitStatus::StillAlive) => return true,
                Ok(WaitStatus::Exited(pid, code)) if pid == self.server => {
                    self.ending = Some(Ending::Exited(code))
                }
                Ok(WaitStatus::Signaled(pid, signal, _)) if pid == self.server => {
                    self.ending = Some(Ending::Signalled(Some(signal.to_string())));
                }
                // nix gives EINVAL for a child that a real-time signal ended, after reaping it.
                Ok(_) | Err(Errno::EINVAL | Errno::EINTR) => {}
                Err(_) => return false,
            }
        }
    }

    /// Signals the server's group and our other children, and returns whether any child was left.
    ///
    /// No deeper descendant is signalled by its id: its parent could reap it meanwhile, and the id
    /// could go to a stranger. A child's id stays ours until we reap it.
    fn signal(&mut self, signal: Signal) -> bool {
        let _ = killpg(self.server, signal);
        if !self.reap() {
            return false;
        }
        for child in platform::children() {
            if getpgid(Some(child)) != Ok(self.server) {
                let _ = kill(child, signal);
            }
        }
        true
    }

    fn wait_while(&mut self, limit: Duration, condition: fn(&mut Self) -> bool) {
        let deadline = Instant::now() + limit;
        while condition(self) && Instant::now() < deadline {
            let _ = wait(&mut [readable(&self.child_ended)], Some(deadline));
        }
    }
}
