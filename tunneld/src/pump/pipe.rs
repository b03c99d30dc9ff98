//! A server's two pipes, and making them larger for the servers that carry large messages.

use std::cell::Cell;
use std::os::fd::{AsFd, OwnedFd};

use broker_schema::ProcessId;
use tokio::net::unix::pipe::{Receiver, Sender};

/// What Linux gives a new pipe.
const DEFAULT_CAPACITY: usize = 64 << 10;
/// The most pipes that are grown at a time. Linux allows all of a user's pipes 64 MiB together, and
/// past that it gives each new pipe, in any of that user's programs, the least capacity.
const MAX_GROWN: u32 = 16;

thread_local! {
    static GROWN: Cell<u32> = const { Cell::new(0) };
}

/// Our ends of one process's pipes.
pub struct Pipes {
    pub process: ProcessId,
    pub stdin: Sender,
    pub stdout: Receiver,
}

impl Pipes {
    /// `None` unless the spawner has sent exactly these two, in this order.
    pub fn open(process: ProcessId, descriptors: Vec<OwnedFd>) -> Option<Self> {
        let [stdin, stdout] = descriptors.try_into().ok()?;
        Some(Self {
            process,
            stdin: Sender::from_owned_fd(stdin).ok()?,
            stdout: Receiver::from_owned_fd(stdout).ok()?,
        })
    }
}

/// Whether one pipe has been grown. Drop it with the pipe, to let another one grow.
#[derive(Default)]
pub struct Growth {
    is_grown: bool,
}

impl Growth {
    /// Grows `pipe` to 1 MiB the first time that `bytes` would fill it, so that a large message takes
    /// fewer turns between us and the server.
    pub fn grow_for(&mut self, pipe: &impl AsFd, bytes: usize) {
        if bytes >= DEFAULT_CAPACITY && !self.is_grown && GROWN.get() < MAX_GROWN {
            self.is_grown = true;
            GROWN.set(GROWN.get() + 1);
            grow(pipe);
        }
    }
}

impl Drop for Growth {
    fn drop(&mut self) {
        if self.is_grown {
            GROWN.set(GROWN.get() - 1);
        }
    }
}

/// If the kernel refuses, the pipe is only slower.
#[cfg(target_os = "linux")]
fn grow(pipe: &impl AsFd) {
    let _ = nix::fcntl::fcntl(pipe, nix::fcntl::FcntlArg::F_SETPIPE_SZ(1 << 20));
}

/// macOS has no call that sets a pipe's capacity.
#[cfg(target_os = "macos")]
fn grow(_: &impl AsFd) {}
