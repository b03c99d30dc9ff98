//! Noticing what the owner has changed on disk.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io};

use broker_disk::{Places, paths};

use crate::MAX_SERVERS;
use broker_disk::Watcher;

/// An editor may empty or move a file before it writes it, and no rule must be lost in between.
const QUIET: Duration = Duration::from_millis(100);
/// A reload goes over every server, so the more there are, the more of a run of edits is taken in at once.
const REST_PER_SERVER: Duration = Duration::from_millis(2);

#[derive(Default)]
pub struct Changes {
    /// A file that the spawner acts on.
    pub ours: bool,
    /// A file that tunneld reads when it starts.
    pub tunnelds: bool,
    /// The servers that the owner wants restarted.
    pub restarts: Vec<String>,
}

pub struct Watch {
    watcher: Watcher,
    places: Places,
    ours: Marks,
    tunnelds: Marks,
    look_at: Option<Instant>,
    rest_until: Instant,
}

impl Watch {
    /// Call it before the files are read, so that no change falls in between.
    pub fn new(places: &Places) -> io::Result<Self> {
        Ok(Self {
            watcher: Watcher::new()?,
            places: places.clone(),
            ours: Marks::new(vec![
                places.policy(),
                places.network(),
                places.secrets(),
                places.pins(),
            ]),
            tunnelds: Marks::new(vec![places.credential(), places.network()]),
            look_at: Some(Instant::now()),
            rest_until: Instant::now(),
        })
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.look_at
    }

    pub fn changes(&mut self, now: Instant, servers: usize) -> Changes {
        if self.watcher.fired() {
            self.look_at.get_or_insert(self.rest_until.max(now + QUIET));
        }
        if self.look_at.take_if(|at| *at <= now).is_none() {
            return Changes::default();
        }
        let folders = [
            self.places.config.clone(),
            self.places.state.clone(),
            self.places.restarts(),
        ];
        self.watcher
            .watch(&[&folders[..], &self.ours.paths, &self.tunnelds.paths].concat());
        let requests = paths::children(&self.places.restarts()).into_iter();
        let taken = requests.filter(|request| fs::remove_file(request).is_ok());
        let restarts = taken
            .filter_map(|request| Some(request.file_name()?.to_str()?.into()))
            .collect();
        let ours = self.ours.changed();
        if ours {
            self.rest_until = now + REST_PER_SERVER * servers.min(MAX_SERVERS) as u32;
        }
        Changes {
            ours,
            tunnelds: self.tunnelds.changed(),
            restarts,
        }
    }
}

impl AsFd for Watch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.watcher.as_fd()
    }
}

/// Tells whether any of some files has changed, without opening one.
struct Marks {
    paths: Vec<PathBuf>,
    seen: Vec<Option<(u64, u64, i64, i64)>>,
}

impl Marks {
    fn new(paths: Vec<PathBuf>) -> Self {
        let mut marks = Self {
            paths,
            seen: Vec::new(),
        };
        marks.changed();
        marks
    }

    fn changed(&mut self) -> bool {
        let mark = |path: &Path| {
            fs::metadata(path)
                .ok()
                .map(|about| (about.ino(), about.size(), about.ctime(), about.ctime_nsec()))
        };
        let now: Vec<_> = self.paths.iter().map(|path| mark(path)).collect();
        std::mem::replace(&mut self.seen, now) != self.seen
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_waits_for_quiet_and_one_close_behind_it_for_half_a_second_at_most() {
        let folder = tempfile::tempdir().unwrap();
        let places = Places::under(folder.path());
        let (mut watch, mut now) = (Watch::new(&places).unwrap(), Instant::now());
        assert!(!watch.changes(now, 1000).ours);
        for (text, milliseconds) in [("#", 100), ("##", 512)] {
            fs::write(places.policy(), text).unwrap();
            assert!(!watch.changes(now, 1000).ours);
            now += Duration::from_millis(milliseconds);
            assert_eq!(watch.deadline(), Some(now));
            assert!(watch.changes(now, 1000).ours);
        }
    }
}
