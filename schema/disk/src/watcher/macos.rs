//! The watcher, on kqueue.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::PathBuf;

use nix::libc::timespec;
use nix::sys::event::{EvFlags, EventFilter, FilterFlag, KEvent, Kqueue};

const NO_WAIT: Option<timespec> = Some(timespec {
    tv_sec: 0,
    tv_nsec: 0,
});

/// Readable when a watched file, or the entries of a watched folder, have changed.
pub struct Watcher {
    queue: Kqueue,
    open: Vec<File>,
}

impl Watcher {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            queue: Kqueue::new()?,
            open: Vec::new(),
        })
    }

    /// kqueue watches descriptors. The token's file is opened like the others, and never read.
    pub fn watch(&mut self, paths: &[PathBuf]) {
        self.open = paths
            .iter()
            .filter_map(|path| File::open(path).ok())
            .collect();
        let changes: Vec<_> = self
            .open
            .iter()
            .map(|file| event(file.as_raw_fd() as usize))
            .collect();
        let _ = self.queue.kevent(&changes, &mut [], NO_WAIT);
    }

    /// kqueue doesn't say when a writer closes a file.
    pub fn is_being_written(&mut self) -> bool {
        false
    }

    /// Whether anything has changed since the last call.
    pub fn fired(&mut self) -> bool {
        self.queue
            .kevent(&[], &mut [event(0); 16], NO_WAIT)
            .is_ok_and(|count| count > 0)
    }
}

fn event(descriptor: usize) -> KEvent {
    let on = FilterFlag::NOTE_WRITE
        | FilterFlag::NOTE_ATTRIB
        | FilterFlag::NOTE_DELETE
        | FilterFlag::NOTE_RENAME;
    KEvent::new(
        descriptor,
        EventFilter::EVFILT_VNODE,
        EvFlags::EV_ADD | EvFlags::EV_CLEAR,
        on,
        0,
        0,
    )
}

impl AsFd for Watcher {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.queue.as_fd()
    }
}
