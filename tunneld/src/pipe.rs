//! Larger pipes for the servers that carry big frames.

use std::cell::Cell;
use std::os::fd::AsFd;

const DEFAULT: usize = 64 << 10;
/// Linux gives all of a user's pipes 64 MiB, and past that shrinks each new one in any of their programs.
const MAX_GROWN: u32 = 16;

thread_local! {
    static GROWN: Cell<u32> = const { Cell::new(0) };
}

#[derive(Default)]
pub struct Growth {
    grown: bool,
}

impl Growth {
    /// Grows `pipe` to 1 MiB the first time that `bytes` would fill it.
    pub fn carry(&mut self, pipe: &impl AsFd, bytes: usize) {
        if bytes >= DEFAULT && !self.grown && GROWN.get() < MAX_GROWN {
            self.grown = true;
            GROWN.set(GROWN.get() + 1);
            grow(pipe);
        }
    }
}

impl Drop for Growth {
    fn drop(&mut self) {
        GROWN.set(GROWN.get() - u32::from(self.grown));
    }
}

#[cfg(target_os = "linux")]
fn grow(pipe: &impl AsFd) {
    let _ = nix::fcntl::fcntl(pipe, nix::fcntl::FcntlArg::F_SETPIPE_SZ(1 << 20));
}

#[cfg(target_os = "macos")]
fn grow(_: &impl AsFd) {}
