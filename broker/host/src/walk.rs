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

use crate::call::{Call, threads};
use crate::reach::Target;

pub struct Entry<'a> {
    pub parent: BorrowedFd<'a>,
    pub folder: &'a Path,
    pub name: &'a OsStr,
    pub kind: FileType,
    /// 0 for the top of the walk.
    pub depth: usize,
}

impl Entry<'_> {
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

pub trait Visitor: Sync {
    /// What is gathered over one folder's entries, without a lock.
    type Tally: Default;

    /// Returns whether to go into `entry`, if it is a folder.
    fn visit(&self, entry: &Entry, tally: &mut Self::Tally) -> rustix::io::Result<bool>;

    /// Takes the tally of a folder's entries, which are at `depth`.
    fn gather(&self, folder: &Path, depth: usize, tally: Self::Tally);
}

struct Walk<'a, V> {
    call: &'a Call,
    top: &'a Target,
    visitor: &'a V,
    hidden: AtomicUsize,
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
    let ((parent, name), kind) = (
        top.in_parent()?,
        FileType::from_raw_mode(top.stat()?.st_mode),
    );
    let folder = top.path().parent().unwrap_or(top.path());
    let mut tally = V::Tally::default();
    let entry = Entry {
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
        let (dir, below) = walk
            .read(parent.as_fd(), name, top.path(), 1)
            .with_context(|| top.to_string())?;
        if !below.is_empty() {
            let pool = ThreadPoolBuilder::new().num_threads(threads()).build()?;
            pool.scope(|scope| walk.spread(scope, dir, below, 2));
        }
    }
    call.go_on()?;
    let notes = [
        (
            walk.hidden.into_inner(),
            "out of reach (the home folder's dot-entries and broker's own files)",
        ),
        (
            walk.failed.into_inner(),
            "that this account has no access to",
        ),
    ];
    let notes = notes
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, why)| format!("Left out {count} entries {why}."));
    Ok(notes.reduce(|first, second| format!("{first} {second}")))
}

impl<V: Visitor> Walk<'_, V> {
    fn spread<'s>(&'s self, scope: &Scope<'s>, parent: Dir, folders: Vec<PathBuf>, depth: usize) {
        let parent = Arc::new(parent);
        for path in folders.into_iter().take_while(|_| !self.call.stopped()) {
            let parent = parent.clone();
            scope.spawn(move |scope| {
                let name = path.file_name().unwrap_or_default();
                if let Some((dir, below)) =
                    self.count(parent.fd().and_then(|fd| self.read(fd, name, &path, depth)))
                {
                    self.spread(scope, dir, below, depth + 1);
                }
            });
        }
    }

    /// Visits one folder's entries, and returns it with the folders to go into.
    fn read(
        &self,
        parent: BorrowedFd,
        name: &OsStr,
        folder: &Path,
        depth: usize,
    ) -> Result<(Dir, Vec<PathBuf>), Errno> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let mut dir = Dir::new(openat(parent, name, flags, Mode::empty())?)?;
        let (mut tally, mut below) = (V::Tally::default(), Vec::new());
        let guarded = self.top.bounds().shelters(folder);
        while let Some(found) = dir
            .read()
            .and_then(|found| self.count(found))
            .filter(|_| !self.call.stopped())
        {
            let name = OsStr::from_bytes(found.file_name().to_bytes());
            if name == "." || name == ".." {
                continue;
            }
            if guarded && self.top.bounds().hides(&folder.join(name)) {
                self.hidden.fetch_add(1, Relaxed);
                continue;
            }
            let mut entry = Entry {
                parent: dir.fd()?,
                folder,
                name,
                kind: found.file_type(),
                depth,
            };
            if entry.kind == FileType::Unknown {
                let Some(stat) = self.count(entry.stat()) else {
                    continue;
                };
                entry.kind = FileType::from_raw_mode(stat.st_mode);
            }
            if self.count(self.visitor.visit(&entry, &mut tally)) == Some(true)
                && entry.kind == FileType::Directory
            {
                below.push(entry.path());
            }
        }
        self.visitor.gather(folder, depth, tally);
        Ok((dir, below))
    }

    /// Counts a failure, unless the entry has simply gone.
    fn count<T>(&self, outcome: rustix::io::Result<T>) -> Option<T> {
        if outcome.as_ref().is_err_and(|&error| error != Errno::NOENT) {
            self.failed.fetch_add(1, Relaxed);
        }
        outcome.ok()
    }
}
