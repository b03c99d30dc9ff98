//! A server and all of its descendants, and ending them.
//!
//! The keeper is a subreaper: a descendant whose parent dies becomes the keeper's own child. So
//! when the keeper has no child left, the tree is gone.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use broker_ipc::signals::{Signals, readable, wait};
use nix::errno::Errno;
use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Pid, getpgid};

use crate::{Ending, platform};

/// How long a server has to act on the end of its input, and then its tree on SIGTERM.
const AFTER_EOF: Duration = Duration::from_secs(1);
const AFTER_TERM: Duration = Duration::from_secs(2);
const BETWEEN_KILLS: Duration = Duration::from_millis(10);

/// Readable when a child has ended.
pub struct Tree {
    /// Also the id of the process group that the server leads.
    server: Pid,
    /// How the server itself ended, once it has.
    ending: Option<Ending>,
    child_ended: Signals,
}

impl Tree {
    /// `child_ended` must have been catching SIGCHLD since before the server started.
    pub fn new(server: Pid, child_ended: Signals) -> Self {
        Self {
            server,
            ending: None,
            child_ended,
        }
    }

    pub fn is_server_running(&mut self) -> bool {
        self.reap() && self.ending.is_none()
    }

    /// Ends every process that is left, gently at first, and returns how the server ended.
    pub fn end(mut self) -> Ending {
        self.wait_while(AFTER_EOF, Self::is_server_running);
        self.signal(Signal::SIGTERM);
        self.wait_while(AFTER_TERM, Self::reap);
        // The children of those that die in one round are our own children in the next.
        while self.signal(Signal::SIGKILL) {
            self.wait_while(BETWEEN_KILLS, Self::reap);
        }
        self.ending.unwrap_or(Ending::Signalled(None))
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

impl AsFd for Tree {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.child_ended.as_fd()
    }
}
