//! The watcher, on inotify.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nix::sys::inotify::{AddWatchFlags as On, InitFlags, Inotify, WatchDescriptor};

/// A program that has written nothing for this long is taken to be done, though it keeps the file open.
const LONGEST_PAUSE_OF_A_WRITER: Duration = Duration::from_secs(10);

/// A file that has just been emptied is probably about to be filled. The kernel shows it empty before it
/// reports the write, and a script may close it in between.
const PAUSE_AFTER_EMPTYING: Duration = Duration::from_secs(1);

/// Readable when a watched file, or an entry of a watched folder, has changed.
pub struct Watcher {
    inotify: Inotify,
    files: BTreeMap<WatchDescriptor, WatchedFile>,
}

struct WatchedFile {
    path: PathBuf,
    /// Its last write, if the writer has not closed it since.
    written: Option<Instant>,
    was_empty: bool,
    /// When we first saw it empty, while it still is.
    emptied: Option<Instant>,
}

impl WatchedFile {
    fn new(path: &Path) -> Self {
        Self {
            path: path.into(),
            written: None,
            was_empty: is_empty(path),
            emptied: None,
        }
    }

    fn is_being_written(&mut self) -> bool {
        let is_empty = is_empty(&self.path);
        if is_empty != self.was_empty {
            self.emptied = is_empty.then(Instant::now);
            self.was_empty = is_empty;
        }
        self.written
            .is_some_and(|at| at.elapsed() < LONGEST_PAUSE_OF_A_WRITER)
            || self
                .emptied
                .is_some_and(|at| at.elapsed() < PAUSE_AFTER_EMPTYING)
    }
}

fn is_empty(file: &Path) -> bool {
    file.metadata().is_ok_and(|file| file.len() == 0)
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
        let mut earlier = std::mem::take(&mut self.files);
        for path in paths {
            let is_file = path.is_file();
            let mut events =
                On::IN_CLOSE_WRITE | On::IN_ATTRIB | On::IN_MOVE | On::IN_CREATE | On::IN_DELETE;
            events.set(On::IN_MODIFY, is_file);
            // A link's target may be saved by moving it aside and writing a new file. Only the folder
            // that holds the target shows the new one.
            if path.is_symlink()
                && let Some(folder) = crate::paths::real(path).parent()
            {
                let _ = self.inotify.add_watch(folder, events - On::IN_MODIFY);
            }
            if let Ok(watch) = self.inotify.add_watch(path, events)
                && is_file
            {
                let known = earlier.remove(&watch);
                self.files
                    .entry(watch)
                    .or_insert_with(|| known.unwrap_or_else(|| WatchedFile::new(path)));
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
                Some(file) if event.mask.contains(On::IN_CLOSE_WRITE) => file.written = None,
                Some(file) if event.mask.contains(On::IN_MODIFY) => {
                    file.written = Some(Instant::now())
                }
                _ => {}
            }
        }
        true
    }

    /// Whether a watched file is being rewritten in place, as by `sed ... > FILE`. What it holds
    /// meanwhile may well parse, and is not what the owner means. Ask this after looking at the
    /// file, since a rewrite can begin at any moment.
    pub fn is_being_written(&mut self) -> bool {
        while self.fired() {}
        self.files.values_mut().any(WatchedFile::is_being_written)
    }
}

impl AsFd for Watcher {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inotify.as_fd()
    }
}
