//! Finding where a server's path leads, as the kernel would for the server itself.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};

use broker_sandbox::Grant;
use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags, Stat};
use rustix::io::Errno;

use crate::call::{Call, Outcome, Reply};

/// As many links as Linux follows before it gives up with `ELOOP`.
const MAX_LINKS: usize = 40;
const SHARED_MEMORY: &str = "/dev/shm";

/// A path in the server's memory, and the descriptor of the folder that a relative one starts from.
#[derive(Clone, Copy)]
pub struct PathArgument {
    pub folder: RawFd,
    pub address: u64,
}

/// Where a path leads.
pub struct Target {
    /// Absolute, and free of links but for its last name if that was not to be followed.
    pub path: PathBuf,
    /// The file itself, opened with `O_PATH`. Absent if there is none.
    pub pinned: Option<OwnedFd>,
    /// The server's path ended in a slash.
    pub must_be_folder: bool,
}

/// A name in a folder, for the calls that make, remove or move one.
pub struct Entry {
    pub path: PathBuf,
    /// Opened with `O_PATH`.
    pub folder: OwnedFd,
    /// With the slash at its end, if the server wrote one.
    pub name: OsString,
}

impl Entry {
    /// `None` if there is no such entry. A link is not followed.
    pub fn stat(&self) -> Option<Stat> {
        let name = self.path.file_name()?;
        fs::statat(&self.folder, name, AtFlags::SYMLINK_NOFOLLOW).ok()
    }
}

pub struct Resolver {
    /// The server's own `/dev/shm`, a folder in its home.
    shared_memory: Option<PathBuf>,
}

impl Resolver {
    pub fn new(grant: &Grant) -> Self {
        Self {
            shared_memory: grant.home.as_ref().map(|home| home.join(".shm")),
        }
    }

    pub fn shared_memory(&self) -> Option<&Path> {
        self.shared_memory.as_deref()
    }

    pub fn target(&self, call: &Call, path: PathArgument, follow: bool) -> Result<Target, Errno> {
        self.target_of(call, path.folder, &call.read_string(path.address)?, follow)
    }

    pub fn entry(&self, call: &Call, path: PathArgument) -> Result<Entry, Errno> {
        self.entry_of(call, path.folder, &call.read_string(path.address)?)
    }

    pub fn target_of(
        &self,
        call: &Call,
        folder: RawFd,
        given: &[u8],
        follow: bool,
    ) -> Result<Target, Errno> {
        if given.is_empty() {
            return Err(Errno::NOENT);
        }
        let must_be_folder = given.ends_with(b"/") || given.ends_with(b"/.");
        let follow = follow || must_be_folder;
        let given = Path::new(OsStr::from_bytes(given));
        let start = match given.is_absolute() {
            true => PathBuf::from("/"),
            false => folder_of(call, folder)?,
        };
        let target = |path: PathBuf| {
            let last = if follow {
                OFlags::empty()
            } else {
                OFlags::NOFOLLOW
            };
            let pinned = match open_exactly(&path, OFlags::PATH | last, Mode::empty()) {
                Ok(file) => Some(file),
                Err(Errno::NOENT) => None,
                Err(errno) => return Err(errno),
            };
            Ok(Target {
                path,
                pinned,
                must_be_folder,
            })
        };
        // Most paths have no link in them, and one call shows that.
        if !given.starts_with(SHARED_MEMORY)
            && !given.components().any(|part| part == Component::ParentDir)
        {
            match target(start.join(given).components().collect()) {
                Err(Errno::LOOP) => {}
                found => return found,
            }
        }
        let mut walk = Walk {
            resolver: self,
            call,
            reached: start,
            links: 0,
        };
        walk.along(given, follow)?;
        target(walk.reached)
    }

    pub fn entry_of(&self, call: &Call, folder: RawFd, given: &[u8]) -> Result<Entry, Errno> {
        let slashes_at_end = given.iter().rev().take_while(|&&byte| byte == b'/').count();
        let trimmed = &given[..given.len() - slashes_at_end];
        let name_start = trimmed
            .iter()
            .rposition(|&byte| byte == b'/')
            .map_or(0, |at| at + 1);
        let (front, name) = trimmed.split_at(name_start);
        if matches!(name, b"" | b"." | b"..") {
            return Err(Errno::INVAL);
        }
        let front = if front.is_empty() { b"." } else { front };
        let parent = self.target_of(call, folder, front, true)?;
        Ok(Entry {
            path: parent.path.join(OsStr::from_bytes(name)),
            folder: parent.pinned.ok_or(Errno::NOENT)?,
            name: OsStr::from_bytes(&given[name_start..]).into(),
        })
    }
}

/// Goes along a path name by name, reading each link.
struct Walk<'a> {
    resolver: &'a Resolver,
    call: &'a Call,
    reached: PathBuf,
    links: usize,
}

impl Walk<'_> {
    fn along(&mut self, path: &Path, follow_last: bool) -> Result<(), Errno> {
        let mut parts = path.components().peekable();
        while let Some(part) = parts.next() {
            match part {
                Component::CurDir => {}
                Component::ParentDir => {
                    // The kernel goes up only from a folder that exists.
                    fs::stat(self.reached.join("."))?;
                    self.reached.pop();
                }
                _ => {
                    self.reached.push(part);
                    if follow_last || parts.peek().is_some() {
                        self.follow()?;
                    }
                }
            }
        }
        Ok(())
    }

    /// If we have reached a link, goes on to where it leads.
    fn follow(&mut self) -> Result<(), Errno> {
        let Some(target) = self.link_target()? else {
            return Ok(());
        };
        self.links += 1;
        if self.links > MAX_LINKS {
            return Err(Errno::LOOP);
        }
        self.reached.pop();
        self.along(&target, true)
    }

    fn link_target(&self) -> Result<Option<PathBuf>, Errno> {
        let Self { call, reached, .. } = self;
        // These two links lead to whoever reads them, which would be us and not the caller.
        if reached == Path::new("/proc/self") {
            return Ok(Some(call.process()?.to_string().into()));
        }
        if reached == Path::new("/proc/thread-self") {
            return Ok(Some(
                format!("{}/task/{}", call.process()?, call.thread).into(),
            ));
        }
        if reached == Path::new(SHARED_MEMORY)
            && let Some(own) = &self.resolver.shared_memory
        {
            let _ = fs::mkdir(own, Mode::RWXU);
            return Ok(Some(own.clone()));
        }
        match read_link(reached) {
            Ok(target) if reached.starts_with("/proc") && !names_a_file(&target) => {
                Err(Errno::NXIO)
            }
            Ok(target) => Ok(Some(target)),
            Err(Errno::INVAL | Errno::NOENT) => Ok(None),
            Err(errno) => Err(errno),
        }
    }
}

/// The answer to a call that Landlock judges, if its path could not be resolved.
///
/// A path that leads nowhere must fail here. By the time that the kernel looked, another thread might
/// have made the folder, and the call would be denied where it should have failed and been retried.
pub fn unresolved(errno: Errno) -> Outcome {
    match errno {
        Errno::NOENT | Errno::NOTDIR | Errno::LOOP => Err(errno),
        _ => Ok(Reply::Continue),
    }
}

/// The links in /proc also stand for things without a path, as in `pipe:[7]` and `/a (deleted)`.
pub fn names_a_file(target: &Path) -> bool {
    let text = target.as_os_str().as_bytes();
    !text.ends_with(b" (deleted)") && (target.is_absolute() || !text.contains(&b':'))
}

fn folder_of(call: &Call, folder: RawFd) -> Result<PathBuf, Errno> {
    match read_link(descriptor_link(call, folder).as_ref()) {
        Ok(path) if path.is_absolute() => Ok(path),
        Ok(_) => Err(Errno::NOTDIR),
        Err(_) => Err(Errno::BADF),
    }
}

/// The link in /proc for one of the caller's descriptors, or for `AT_FDCWD`.
pub fn descriptor_link(call: &Call, descriptor: RawFd) -> String {
    match descriptor {
        libc::AT_FDCWD => format!("/proc/{}/cwd", call.thread),
        _ => format!("/proc/{}/fd/{descriptor}", call.thread),
    }
}

/// A path that leads to the very file that we have open, wherever that is by now.
pub fn through_proc(file: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

pub fn read_link(link: &Path) -> Result<PathBuf, Errno> {
    let target = fs::readlink(link, Vec::new())?;
    Ok(OsString::from_vec(target.into_bytes()).into())
}

/// Opens the file that has just this path, and fails with `ELOOP` if there is a link on the way.
pub fn open_exactly(path: &Path, flags: OFlags, mode: Mode) -> Result<OwnedFd, Errno> {
    fs::openat2(
        CWD,
        path,
        flags | OFlags::CLOEXEC,
        mode,
        ResolveFlags::NO_SYMLINKS,
    )
}

pub fn kind_of(file: &Stat) -> FileType {
    FileType::from_raw_mode(file.st_mode)
}
