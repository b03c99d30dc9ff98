//! The watcher, on inotify.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};

/// Readable when a watched file, or an entry of a watched folder, has changed.
pub struct Watcher(Inotify);

impl Watcher {
    pub fn new() -> io::Result<Self> {
        Ok(Self(Inotify::init(
            InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC,
        )?))
    }

    /// Paths that don't exist are passed over.
    pub fn watch(&mut self, paths: &[PathBuf]) {
        use AddWatchFlags as On;
        for path in paths {
            let _ = self.0.add_watch(
                path,
                On::IN_CLOSE_WRITE | On::IN_ATTRIB | On::IN_MOVE | On::IN_CREATE | On::IN_DELETE,
            );
        }
    }

    /// Whether anything has changed since the last call.
    pub fn fired(&self) -> bool {
        self.0.read_events().is_ok()
    }
}

impl AsFd for Watcher {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
