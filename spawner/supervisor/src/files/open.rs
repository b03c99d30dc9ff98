//! Opening files, and the other calls that follow a path to its end.

use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{self, FileType, Mode, OFlags};
use rustix::io::Errno;

use super::resolve::{PathArgument, Target, kind_of, open_exactly, unresolved};
use super::{Files, procfs};
use crate::call::{Call, Outcome, Reply};

/// `open` ignores the flags that it doesn't know, but `openat2`, which we use, refuses them.
const KNOWN_FLAGS: i32 = libc::O_ACCMODE
    | libc::O_APPEND
    | libc::O_CREAT
    | libc::O_DIRECT
    | libc::O_DIRECTORY
    | libc::O_EXCL
    | libc::O_NOATIME
    | libc::O_NOFOLLOW
    | libc::O_NONBLOCK
    | libc::O_SYNC
    | libc::O_TRUNC;

/// How the server wants a file opened.
#[derive(Clone, Copy)]
pub struct Opening {
    pub flags: OFlags,
    pub mode: Mode,
    close_on_exec: bool,
}

impl Opening {
    fn new(flags: i32, mode: i32) -> Self {
        let creates = flags & libc::O_CREAT != 0;
        Self {
            // A terminal that we open must not become ours.
            flags: OFlags::from_bits_retain((flags & KNOWN_FLAGS) as u32) | OFlags::NOCTTY,
            mode: Mode::from_raw_mode(if creates { mode as u32 } else { 0 }),
            close_on_exec: flags & libc::O_CLOEXEC != 0,
        }
    }

    fn creates_only(&self) -> bool {
        self.flags.contains(OFlags::CREATE | OFlags::EXCL)
    }

    pub fn writes(&self) -> bool {
        self.flags
            .intersects(OFlags::WRONLY | OFlags::RDWR | OFlags::TRUNC)
    }

    pub fn without_creating(self) -> Self {
        Self {
            flags: self.flags - OFlags::CREATE,
            mode: Mode::empty(),
            ..self
        }
    }

    pub fn reply(&self, file: OwnedFd) -> Reply {
        Reply::Descriptor {
            file,
            number: None,
            close_on_exec: self.close_on_exec,
        }
    }

    fn open(&self, path: &Path) -> Outcome {
        Ok(self.reply(open_exactly(path, self.flags, self.mode)?))
    }
}

impl Files {
    /// Whatever we don't do ourselves is left to the server's Landlock layer, which is read-only.
    /// The kernel then also picks the right error.
    pub fn open(&mut self, call: &Call, path: PathArgument, flags: i32, mode: i32) -> Outcome {
        if flags & libc::O_TMPFILE == libc::O_TMPFILE {
            // Programs then make a file with a name, as they must on NFS.
            return Err(Errno::OPNOTSUPP);
        }
        let mut opening = Opening::new(flags, mode);
        let follow = !opening.flags.contains(OFlags::NOFOLLOW) && !opening.creates_only();
        let target = match self.resolver.target(call, path, follow) {
            Ok(target) => target,
            Err(errno) => return unresolved(errno),
        };
        if target.must_be_folder {
            opening.flags |= OFlags::DIRECTORY;
        }
        let Target { path, pinned, .. } = target;
        let Some(pinned) = pinned else {
            return self.create(call, &path, opening);
        };
        if opening.creates_only() {
            return Err(Errno::EXIST);
        }
        let opening = opening.without_creating();

        // The kernel would look in the real /dev/shm.
        let is_redirected = self
            .resolver
            .shared_memory()
            .is_some_and(|own| path.starts_with(own));
        if !opening.writes() && !is_redirected && self.access.is_direct(&path) {
            return Ok(Reply::Continue);
        }
        if path.starts_with("/proc") {
            return procfs::open(&path, opening);
        }
        if let Some(outcome) = self.terminals.open(&path, opening) {
            return outcome;
        }
        if broker_sandbox::is_open_to_every_server(&path) {
            return Ok(Reply::Continue);
        }

        let file = fs::fstat(&pinned)?;
        if kind_of(&file) == FileType::Symlink {
            return Err(Errno::LOOP);
        }
        if opening.writes() {
            if let Err(refusal) = self.access.may_write(&path, Some(&file)) {
                self.report_refusal(&path, refusal);
                return Ok(Reply::Continue);
            }
        } else if !self.access.may_read(&path, &file) {
            self.report_unreadable(&path);
            return Ok(Reply::Continue);
        }
        match kind_of(&file) {
            FileType::RegularFile | FileType::Directory => opening.open(&path),
            // A FIFO waits for its other end, and a serial port for its carrier.
            _ => Reply::later(move |_| opening.open(&path)),
        }
    }

    fn create(&mut self, call: &Call, path: &Path, opening: Opening) -> Outcome {
        if !opening.flags.contains(OFlags::CREATE) {
            if let Some(wanted) = self.access.counterpart(path) {
                self.report_unreadable(&wanted);
            }
            return Err(Errno::NOENT);
        }
        if opening.flags.contains(OFlags::DIRECTORY) {
            return Err(Errno::ISDIR);
        }
        let _turn = self.turns.take()?;
        if let Err(refusal) = self.access.may_write(path, None) {
            self.report_refusal(path, refusal);
            return Ok(Reply::Continue);
        }
        self.adopt_umask(call);
        opening.open(path)
    }

    /// This never goes on in the kernel, where Landlock before ABI 3 would not judge it.
    pub fn truncate(&mut self, call: &Call, path: PathArgument, length: u64) -> Outcome {
        let Target { path, pinned, .. } = self.resolver.target(call, path, true)?;
        let file = fs::fstat(pinned.ok_or(Errno::NOENT)?)?;
        if let Err(refusal) = self.access.may_write(&path, Some(&file)) {
            self.report_refusal(&path, refusal);
            return Err(Errno::ACCESS);
        }
        let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::NOCTTY;
        Reply::of(fs::ftruncate(
            open_exactly(&path, flags, Mode::empty())?,
            length,
        ))
    }

    /// Nobody can run a program for another process, so Landlock decides. We only report.
    pub fn observe_exec(&mut self, call: &Call, path: PathArgument) -> Outcome {
        if let Ok(target) = self.resolver.target(call, path, true)
            && let Some(Ok(file)) = target.pinned.as_ref().map(fs::fstat)
            && !self.access.may_read(&target.path, &file)
        {
            self.report_unreadable(&target.path);
        }
        Ok(Reply::Continue)
    }
}
