//! Making, removing, moving and linking the entries of folders.
//!
//! The server's own Landlock layer allows none of this. So a call that we can't make sense of, or
//! that we refuse, goes on in the kernel, which gives the error that the server would expect.

use std::os::unix::ffi::OsStrExt;

use rustix::fs::{self, AtFlags, FileType, Mode, RenameFlags, Stat};
use rustix::io::Errno;

use super::Files;
use super::access::Refusal;
use super::resolve::{Entry, PathArgument, kind_of, unresolved};
use crate::call::{Call, Outcome, Reply};

impl Files {
    pub fn make_folder(&mut self, call: &Call, path: PathArgument, mode: i32) -> Outcome {
        let _turn = self.turns.take()?;
        let entry = match self.resolver.entry(call, path) {
            Ok(entry) if self.access.may_make_only_folder(&entry.path) => {
                self.adopt_umask(call);
                entry
            }
            Ok(entry) if self.prepare_to_make(call, &entry) => entry,
            Ok(_) => return Ok(Reply::Continue),
            Err(errno) => return unresolved(errno),
        };
        Reply::of(fs::mkdirat(
            &entry.folder,
            &entry.name,
            Mode::from_raw_mode(mode as u32),
        ))
    }

    /// A device needs no check here, since our own Landlock layer refuses to make one.
    pub fn make_node(&mut self, call: &Call, path: PathArgument, mode: i32) -> Outcome {
        let _turn = self.turns.take()?;
        let entry = match self.resolver.entry(call, path) {
            Ok(entry) if self.prepare_to_make(call, &entry) => entry,
            Ok(_) => return Ok(Reply::Continue),
            Err(errno) => return unresolved(errno),
        };
        let kind = match mode as u32 & libc::S_IFMT {
            0 => FileType::RegularFile,
            bits => FileType::from_raw_mode(bits),
        };
        let mode = Mode::from_raw_mode(mode as u32);
        Reply::of(fs::mknodat(&entry.folder, &entry.name, kind, mode, 0))
    }

    /// Returns whether the caller may make `entry`, as anything but a link.
    pub fn prepare_to_make(&mut self, call: &Call, entry: &Entry) -> bool {
        if let Err(refusal) = self.access.may_write(&entry.path, None) {
            // `mkdir -p` tries each folder from the top, and expects to hear that it exists.
            if entry.stat().is_none() {
                self.report_refusal(&entry.path, refusal);
            }
            return false;
        }
        self.adopt_umask(call);
        true
    }

    pub fn remove(&mut self, call: &Call, path: PathArgument, flags: i32) -> Outcome {
        let entry = match self.resolver.entry(call, path) {
            Ok(entry) => entry,
            Err(errno) => return unresolved(errno),
        };
        let file = entry.stat().ok_or(Errno::NOENT)?;
        if let Err(refusal) = self.access.may_remove(&entry.path, &file) {
            return self.refuse(&entry, refusal);
        }
        let flags = AtFlags::from_bits_retain(flags as u32);
        Reply::of(fs::unlinkat(&entry.folder, &entry.name, flags))
    }

    pub fn rename(
        &mut self,
        call: &Call,
        from: PathArgument,
        to: PathArgument,
        flags: i32,
    ) -> Outcome {
        let _turn = self.turns.take()?;
        let (from, to) = match (
            self.resolver.entry(call, from),
            self.resolver.entry(call, to),
        ) {
            (Ok(from), Ok(to)) => (from, to),
            (Err(errno), _) | (_, Err(errno)) => return unresolved(errno),
        };
        let flags = RenameFlags::from_bits_retain(flags as u32);
        let moved = from.stat().ok_or(Errno::NOENT)?;
        let displaced = to.stat();
        let mut moves = vec![(&from, &moved, &to, displaced.as_ref())];
        if flags.contains(RenameFlags::EXCHANGE) {
            let displaced = displaced.as_ref().ok_or(Errno::NOENT)?;
            moves.push((&to, displaced, &from, Some(&moved)));
        }
        for (from, file, to, displaced) in moves {
            if let Err(refusal) = self.may_take(from, file) {
                return self.refuse(from, refusal);
            }
            if let Err(refusal) = self.may_place(from, file, to, displaced) {
                return self.refuse(to, refusal);
            }
        }
        Reply::of(fs::renameat_with(
            &from.folder,
            &from.name,
            &to.folder,
            &to.name,
            flags,
        ))
    }

    fn may_take(&mut self, from: &Entry, file: &Stat) -> Result<(), Refusal> {
        // The server could write to the file under its new name, so it must be allowed to already.
        self.access.may_write(&from.path, Some(file))?;
        self.access.may_remove(&from.path, file)
    }

    fn may_place(
        &mut self,
        from: &Entry,
        file: &Stat,
        to: &Entry,
        displaced: Option<&Stat>,
    ) -> Result<(), Refusal> {
        self.access.may_put(&to.path, kind_of(file), displaced)?;
        match kind_of(file) {
            FileType::Directory => self.access.may_move_contents(&from.path, &to.path),
            _ => Ok(()),
        }
    }

    pub fn link(
        &mut self,
        call: &Call,
        from: PathArgument,
        to: PathArgument,
        flags: i32,
    ) -> Outcome {
        let _turn = self.turns.take()?;
        let from = match flags & libc::AT_SYMLINK_FOLLOW {
            0 => self.resolver.entry(call, from),
            _ => self.resolver.target(call, from, true).and_then(|target| {
                let path = target.path.as_os_str().as_bytes();
                self.resolver.entry_of(call, libc::AT_FDCWD, path)
            }),
        };
        let (from, to) = match (from, self.resolver.entry(call, to)) {
            (Ok(from), Ok(to)) => (from, to),
            (Err(errno), _) | (_, Err(errno)) => return unresolved(errno),
        };
        let file = from.stat().ok_or(Errno::NOENT)?;
        // The server could write to the file under its second name, so it must be allowed to already.
        // The error is EXDEV because programs then copy the file instead.
        if self.access.may_write(&from.path, Some(&file)).is_err() {
            return Err(Errno::XDEV);
        }
        if let Err(refusal) = self.access.may_put(&to.path, kind_of(&file), None) {
            return self.refuse(&to, refusal);
        }
        Reply::of(fs::linkat(
            &from.folder,
            &from.name,
            &to.folder,
            &to.name,
            AtFlags::empty(),
        ))
    }

    /// A link may say anything: it is judged by where it leads each time that it is used.
    pub fn symlink(&mut self, call: &Call, target: u64, path: PathArgument) -> Outcome {
        let _turn = self.turns.take()?;
        let entry = match self.resolver.entry(call, path) {
            Ok(entry) => entry,
            Err(errno) => return unresolved(errno),
        };
        if let Err(refusal) = self.access.may_put(&entry.path, FileType::Symlink, None) {
            return self.refuse(&entry, refusal);
        }
        Reply::of(fs::symlinkat(
            call.read_string(target)?,
            &entry.folder,
            &entry.name,
        ))
    }

    fn refuse(&self, entry: &Entry, refusal: Refusal) -> Outcome {
        self.report_refusal(&entry.path, refusal);
        Ok(Reply::Continue)
    }
}
