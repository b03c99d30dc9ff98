//! A parallel walk of a tree, by descriptor: it follows no link, even one swapped in meanwhile, and
//! leaves out what is out of reach.

use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::{Context, Result};
use rayon_core::{Scope, ThreadPoolBuilder};
use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, Stat, openat, statat};
use rustix::io::Errno;

use crate::access::Target;
use crate::call::{Call, max_threads};

/// A file or folder that the walk has come to.
pub struct DirEntry<'a> {
    /// The open folder that holds it, for the `*at` system calls.
    pub parent: BorrowedFd<'a>,
    /// The path of `parent`.
    pub folder: &'a Path,
    pub name: &'a OsStr,
    pub kind: FileType,
    /// 0 for the top of the walk.
    pub depth: usize,
}

impl DirEntry<'_> {
    pub fn path(&self) -> PathBuf {
        if self.name == "." {
            self.folder.into()
        } else {
            self.folder.join(self.name)
        }
    }

    pub fn stat(&self) -> rustix::io::Result<Stat> {
        statat(self.parent, self.name, AtFlags::SYMLINK_NOFOLLOW)
    }
}

/// What a tool does at each entry. It is called from several threads at once.
pub trait Visitor: Sync {
    /// What is gathered over one folder's entries, without a lock.
    type Tally: Default;

    /// Returns whether to go into `entry`, if it is a folder.
    fn visit(&self, entry: &DirEntry, tally: &mut Self::Tally) -> rustix::io::Result<bool>;

    /// Takes the tally of a folder's entries, which are at `depth`.
    fn gather(&self, folder: &Path, depth: usize, tally: Self::Tally);
}

struct Walk<'a, V> {
    call: &'a Call,
    top: &'a Target,
    visitor: &'a V,
    /// How many entries were outside the bounds.
    hidden: AtomicUsize,
    /// How many entries couldn't be read or visited.
    failed: AtomicUsize,
}

/// Visits `top` and all below it. Returns a note on what was left out, if anything was.
pub fn walk<V: Visitor>(call: &Call, top: &Target, visitor: &V) -> Result<Option<String>> {
    let walk = Walk {
        call,
        top,
        visitor,
        hidden: 0.into(),
        failed: 0.into(),
    };
    let (parent, name) = top.open_parent()?;
    let kind = FileType::from_raw_mode(top.stat()?.st_mode);
    let folder = top.path().parent().unwrap_or(top.path());
    let mut tally = V::Tally::default();
    let entry = DirEntry {
        parent: parent.as_fd(),
        folder,
        name,
        kind,
        depth: 0,
    };
    let descend = visitor
        .visit(&entry, &mut tally)
        .with_context(|| top.to_string())?;
    visitor.gather(folder, 0, tally);
    if descend && kind == FileType::Directory {
        let (dir, subfolders) = walk
            .visit_folder(parent.as_fd(), name, top.path(), 1)
            .with_context(|| top.to_string())?;
        if !subfolders.is_empty() {
            let pool = ThreadPoolBuilder::new()
                .num_threads(max_threads())
                .build()?;
            pool.scope(|scope| walk.spawn_folders(scope, dir, subfolders, 2));
        }
    }
    call.check_stopped()?;
    Ok(walk.left_out())
}

impl<V: Visitor> Walk<'_, V> {
    /// A note on the entries that were not visited, if there were any.
    fn left_out(&self) -> Option<String> {
        let counts = [
            (
                &self.hidden,
                "out of reach (the home folder's dot-entries and broker's own files)",
            ),
            (&self.failed, "that this account has no access to"),
        ];
        let mut notes = Vec::new();
        for (count, why) in counts {
            let count = count.load(Relaxed);
            if count > 0 {
                notes.push(format!("Left out {count} entries {why}."));
            }
        }
        (!notes.is_empty()).then(|| notes.join(" "))
    }

    /// Starts a task for each of `folders`, which are in `parent`, and in turn for those below them.
    fn spawn_folders<'s>(
        &'s self,
        scope: &Scope<'s>,
        parent: Dir,
        folders: Vec<PathBuf>,
        depth: usize,
    ) {
        let parent = Arc::new(parent);
        for path in folders.into_iter().take_while(|_| !self.call.is_stopped()) {
            let parent = parent.clone();
            scope.spawn(move |scope| {
                let name = path.file_name().unwrap_or_default();
                let visited = parent
                    .fd()
                    .and_then(|fd| self.visit_folder(fd, name, &path, depth));
                if let Some((dir, subfolders)) = self.ok_or_count(visited) {
                    self.spawn_folders(scope, dir, subfolders, depth + 1);
                }
            });
        }
    }

    /// Visits one folder's entries, and returns it with the folders to go into.
    fn visit_folder(
        &self,
        parent: BorrowedFd,
        name: &OsStr,
        folder: &Path,
        depth: usize,
    ) -> Result<(Dir, Vec<PathBuf>), Errno> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let mut dir = Dir::new(openat(parent, name, flags, Mode::empty())?)?;
        let mut tally = V::Tally::default();
        let mut subfolders = Vec::new();
        let may_hide_entries = self.top.bounds().hides_something_below(folder);
        while let Some(found) = dir
            .read()
            .and_then(|found| self.ok_or_count(found))
            .filter(|_| !self.call.is_stopped())
        {
            let name = OsStr::from_bytes(found.file_name().to_bytes());
            if name == "." || name == ".." {
                continue;
            }
            if may_hide_entries && self.top.bounds().hides(&folder.join(name)) {
                self.hidden.fetch_add(1, Relaxed);
                continue;
            }
            let mut entry = DirEntry {
                parent: dir.fd()?,
                folder,
                name,
                kind: found.file_type(),
                depth,
            };
            if entry.kind == FileType::Unknown {
                let Some(stat) = self.ok_or_count(entry.stat()) else {
                    continue;
                };
                entry.kind = FileType::from_raw_mode(stat.st_mode);
            }
            if self.ok_or_count(self.visitor.visit(&entry, &mut tally)) == Some(true)
                && entry.kind == FileType::Directory
            {
                subfolders.push(entry.path());
            }
        }
        self.visitor.gather(folder, depth, tally);
        Ok((dir, subfolders))
    }

    /// Counts a failure, unless the entry has simply gone.
    fn ok_or_count<T>(&self, outcome: rustix::io::Result<T>) -> Option<T> {
        if outcome.as_ref().is_err_and(|&error| error != Errno::NOENT) {
            self.failed.fetch_add(1, Relaxed);
        }
        outcome.ok()
    }
}
