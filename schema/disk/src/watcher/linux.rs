//! The watcher, on inotify.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use nix::sys::inotify::{AddWatchFlags as On, InitFlags, Inotify, WatchDescriptor};

/// A program that has written nothing for this long is taken to be done, though it keeps the file open.
const LONGEST_PAUSE_OF_A_WRITER: Duration = Duration::from_secs(10);

/// Readable when a watched file, or an entry of a watched folder, has changed.
pub struct Watcher {
    inotify: Inotify,
    /// The watched files, each with its last write if the writer has not closed it since.
    files: BTreeMap<WatchDescriptor, Option<Instant>>,
}

impl Watcher {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            inotify: Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC)?,
            files: BTreeMap::new(),
        })
    }

    /// Paths that don't exist are passed over.
    pub fn watch(&mut self, paths: &[PathBuf]) {
        let earlier = std::mem::take(&mut self.files);
        for path in paths {
            let is_file = path.is_file();
            let mut events =
                On::IN_CLOSE_WRITE | On::IN_ATTRIB | On::IN_MOVE | On::IN_CREATE | On::IN_DELETE;
            events.set(On::IN_MODIFY, is_file);
            if let Ok(watch) = self.inotify.add_watch(path, events)
                && is_file
            {
                self.files
                    .insert(watch, earlier.get(&watch).copied().flatten());
            }
        }
    }

    /// Whether anything has changed since the last call.
    pub fn fired(&mut self) -> bool {
        let Ok(events) = self.inotify.read_events() else {
            return false;
        };
        for event in events {
            match self.files.get_mut(&event.wd) {
                Some(written) if event.mask.contains(On::IN_CLOSE_WRITE) => *written = None,
                Some(written) if event.mask.contains(On::IN_MODIFY) => {
                    *written = Some(Instant::now())
                }
                _ => {}
            }
        }
        true
    }

    /// Whether a watched file is being rewritten in place, as by `sed ... > FILE`. What it holds
    /// meanwhile may well parse, and is not what the owner means.
    pub fn is_being_written(&mut self) -> bool {
        while self.fired() {}
        let mut writes = self.files.values().flatten();
        writes.any(|at| at.elapsed() < LONGEST_PAUSE_OF_A_WRITER)
    }
}

impl AsFd for Watcher {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inotify.as_fd()
    }
}
