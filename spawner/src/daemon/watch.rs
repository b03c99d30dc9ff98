//! Noticing what the owner has changed on disk.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io};

use broker_disk::{Places, Watcher, paths};

use crate::MAX_SERVERS;

/// How long after a change the files are read. An editor may empty or move a file before it writes
/// it, and no rule must be lost in between.
const SETTLE: Duration = Duration::from_millis(100);
/// A reload plans every server again. The pause after one grows with their number, so that on a
/// large device a run of edits takes few reloads.
const PAUSE_PER_SERVER: Duration = Duration::from_millis(2);

#[derive(Default)]
pub struct Changes {
    /// The policy, the secrets, the pins, the stop marks or the network settings.
    pub settings: bool,
    /// A file that tunneld reads when it starts, so that it needs a restart.
    pub connection: bool,
    /// A file for each server that the owner wants restarted.
    pub restarts: Vec<PathBuf>,
    /// The requests for traces may have changed.
    pub traces: bool,
}

/// Readable when something in broker's folders may have changed.
pub struct Watch {
    watcher: Watcher,
    places: Places,
    settings: FileVersions,
    connection: FileVersions,
    /// Those of the settings folder. The policy is trusted only if no other account can write there.
    folder_permissions: Option<Permissions>,
    /// Set while a change waits to be looked at.
    look_at: Option<Instant>,
    pause_until: Instant,
}

impl Watch {
    pub fn new(places: &Places) -> io::Result<Self> {
        Ok(Self {
            watcher: Watcher::new()?,
            places: places.clone(),
            settings: FileVersions::new(vec![
                places.policy(),
                places.network(),
                places.secrets(),
                places.pins(),
                places.stop_marks(),
            ]),
            connection: FileVersions::new(places.connection_files()),
            folder_permissions: permissions(&places.config),
            look_at: Some(Instant::now()),
            pause_until: Instant::now(),
        })
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.look_at
    }

    pub fn changes(&mut self, now: Instant, servers: usize) -> Changes {
        if self.watcher.fired() {
            self.look_at
                .get_or_insert(self.pause_until.max(now + SETTLE));
        }
        if self.look_at.take_if(|at| *at <= now).is_none() {
            return Changes::default();
        }
        // A file that was replaced is a new file to the kernel, so all are watched anew each time.
        let folders = [
            self.places.config.clone(),
            self.places.state.clone(),
            self.places.restarts(),
            self.places.traces(),
        ];
        self.watcher
            .watch(&[&folders[..], &self.settings.paths, &self.connection.paths].concat());
        let settings_now = self.settings.current();
        let connection_now = self.connection.current();
        if self.watcher.is_being_written() {
            self.look_at = Some(now + SETTLE);
            return Changes::default();
        }
        let folder_permissions = permissions(&self.places.config);
        let settings =
            self.settings.change_to(settings_now) || folder_permissions != self.folder_permissions;
        self.folder_permissions = folder_permissions;
        if settings {
            self.pause_until = now + PAUSE_PER_SERVER * servers.min(MAX_SERVERS) as u32;
        }
        Changes {
            settings,
            connection: self.connection.change_to(connection_now),
            restarts: paths::children(&self.places.restarts()),
            traces: true,
        }
    }
}

impl AsFd for Watch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.watcher.as_fd()
    }
}

/// Tells whether any of some files has changed, without opening one: the token's file is among them.
struct FileVersions {
    paths: Vec<PathBuf>,
    last_seen: Vec<Option<Version>>,
}

/// A file's inode, its size, and the seconds and nanoseconds of its last change.
type Version = (u64, u64, i64, i64);

impl FileVersions {
    fn new(paths: Vec<PathBuf>) -> Self {
        let last_seen = paths.iter().map(|path| version(path)).collect();
        Self { paths, last_seen }
    }

    fn current(&self) -> Vec<Option<Version>> {
        self.paths.iter().map(|path| version(path)).collect()
    }

    /// Returns whether these differ from the last.
    fn change_to(&mut self, current: Vec<Option<Version>>) -> bool {
        let have_changed = current != self.last_seen;
        self.last_seen = current;
        have_changed
    }
}

/// A file's mode, owner and group.
type Permissions = (u32, u32, u32);

fn permissions(path: &Path) -> Option<Permissions> {
    let file = fs::metadata(path).ok()?;
    Some((file.mode(), file.uid(), file.gid()))
}

fn version(path: &Path) -> Option<Version> {
    let file = fs::metadata(path).ok()?;
    Some((file.ino(), file.size(), file.ctime(), file.ctime_nsec()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_waits_for_quiet_and_one_close_behind_it_for_half_a_second_at_most() {
        let folder = tempfile::tempdir().unwrap();
        let places = Places::under(folder.path());
        let (mut watch, mut now) = (Watch::new(&places).unwrap(), Instant::now());
        assert!(!watch.changes(now, 1000).settings);
        for (text, milliseconds) in [("#", 100), ("##", 512)] {
            fs::write(places.policy(), text).unwrap();
            assert!(!watch.changes(now, 1000).settings);
            now += Duration::from_millis(milliseconds);
            assert_eq!(watch.deadline(), Some(now));
            assert!(watch.changes(now, 1000).settings);
        }
    }
}
