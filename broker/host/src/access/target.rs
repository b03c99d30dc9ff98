//! Opening a path that has been checked. It is walked one name at a time without following links, so
//! what is opened is what was checked.

use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::{Component, Path, PathBuf};
use std::{fmt, thread};

use anyhow::{Context, Result, bail};
use rustix::fs::{
    AtFlags, FileType, Mode, OFlags, Stat, StatVfs, fstatvfs, mkdirat, openat, statat,
};
use rustix::io::Errno;

use super::bounds::Bounds;
use super::paths::nearest_existing;

/// Opens a folder only to look names up in it, which on Linux takes no read permission.
const LOOK_UP: OFlags = cfg_select! {
    target_os = "linux" => OFlags::PATH,
    _ => OFlags::RDONLY,
};

/// A real path that the tools may use.
pub struct Target {
    path: PathBuf,
    bounds: Bounds,
}

impl fmt::Display for Target {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.path.display().fmt(out)
    }
}

impl Target {
    pub(super) fn new(path: PathBuf, bounds: Bounds) -> Self {
        Self { path, bounds }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn bounds(&self) -> &Bounds {
        &self.bounds
    }

    /// Opens the folder that holds the target, and returns it with the target's name there.
    pub fn open_parent(&self) -> Result<(OwnedFd, &OsStr)> {
        self.walk_to_parent(false).with_context(|| self.to_string())
    }

    pub fn stat(&self) -> Result<Stat> {
        let (parent, name) = self.open_parent()?;
        statat(parent, name, AtFlags::SYMLINK_NOFOLLOW).with_context(|| self.to_string())
    }

    /// The size and use of the file system that holds the target.
    pub fn file_system(&self) -> Result<StatVfs> {
        let (parent, name) = self.open_parent()?;
        let open = |kind| {
            openat(
                &parent,
                name,
                kind | LOOK_UP | OFlags::NOFOLLOW | OFlags::CLOEXEC,
                Mode::empty(),
            )
        };
        // An automount is triggered only by an open that asks for a folder, so that is tried first.
        let figures = match open(OFlags::DIRECTORY) {
            // Linux can mount a single file. Elsewhere, `LOOK_UP` would really open a device or a pipe.
            Err(Errno::NOTDIR) if cfg!(target_os = "linux") => {
                open(OFlags::empty()).and_then(fstatvfs)
            }
            Err(Errno::NOTDIR) => fstatvfs(&parent),
            folder => folder.and_then(fstatvfs),
        };
        figures.with_context(|| self.to_string())
    }

    /// Opens a regular file. With `CREATE`, missing folders are made too.
    pub fn open(&self, flags: OFlags) -> Result<File> {
        let creates_beside_hidden = flags.contains(OFlags::CREATE) && {
            let existing = nearest_existing(&self.path);
            existing != self.path && self.bounds.hides_something_below(existing)
        };
        // Landlock can't allow a new entry in such a folder without allowing the hidden ones too, so
        // this open goes without it. `EXCL` makes sure that it opens no file that exists.
        let opened = if creates_beside_hidden {
            self.open_regular(flags | OFlags::EXCL)
        } else {
            self.under_landlock(|| self.open_regular(flags))
        };
        opened.with_context(|| self.to_string())
    }

    /// Runs `open` with the kernel enforcing the bounds too, in case our own check has missed
    /// something. Landlock binds the calling thread for good, so each open gets a new thread.
    fn under_landlock(&self, open: impl FnOnce() -> Result<File> + Send) -> Result<File> {
        let grant = self.bounds.to_grant();
        if !cfg!(target_os = "linux") || broker_sandbox::can_enforce(&grant).is_err() {
            return open();
        }
        let work = || {
            #[cfg(target_os = "linux")]
            let _granted =
                broker_sandbox::restrict_files(&grant).context("can't set up Landlock")?;
            open()
        };
        thread::scope(|scope| scope.spawn(work).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    fn open_regular(&self, flags: OFlags) -> Result<File> {
        let (parent, name) = self.walk_to_parent(flags.contains(OFlags::CREATE))?;
        // Merely opening a device or a pipe can do something, so look first.
        if let Ok(stat) = statat(&parent, name, AtFlags::SYMLINK_NOFOLLOW) {
            require_regular(&stat)?;
        }
        let flags = flags | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = openat(&parent, name, flags, Mode::from_raw_mode(0o644))?;
        require_regular(&rustix::fs::fstat(&file)?)?;
        Ok(File::from(file))
    }

    /// Opens each folder from `/` down to the target's, and refuses links on the way.
    fn walk_to_parent(&self, create_folders: bool) -> Result<(OwnedFd, &OsStr), Errno> {
        let flags = LOOK_UP | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let mut folder = rustix::fs::open("/", flags, Mode::empty())?;
        let parent = self.path.parent().unwrap_or(Path::new("/"));
        for step in parent.components() {
            let Component::Normal(name) = step else {
                continue;
            };
            folder = match openat(&folder, name, flags, Mode::empty()) {
                Err(Errno::NOENT) if create_folders => {
                    match mkdirat(&folder, name, Mode::from_raw_mode(0o755)) {
                        Ok(()) | Err(Errno::EXIST) => openat(&folder, name, flags, Mode::empty()),
                        Err(error) => Err(error),
                    }
                }
                opened => opened,
            }?;
        }
        Ok((folder, self.path.file_name().unwrap_or(".".as_ref())))
    }
}

fn require_regular(stat: &Stat) -> Result<()> {
    match FileType::from_raw_mode(stat.st_mode) {
        FileType::RegularFile => Ok(()),
        FileType::Directory => bail!("it is a folder: files_list shows what is in it"),
        _ => bail!("it is a device, pipe or socket, not a regular file"),
    }
}
