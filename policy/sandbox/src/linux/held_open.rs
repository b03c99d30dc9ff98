//! Granted paths on file systems that make a new inode at each lookup.
//!
//! Landlock ties a right to an inode. 9p, which WSL2 uses for Windows's drives, forgets an inode as soon
//! as nothing has its file open, and the right goes with it. Docker Desktop's bind mounts do likewise.
//! So such a path is held open for as long as its right is needed.

use std::fs::{self, File};
use std::io;
use std::os::fd::IntoRawFd;
use std::path::PathBuf;

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::statfs::fstatfs;

/// What `statfs` calls 9p, and Docker Desktop's `fakeowner`.
const WITH_UNSTABLE_INODES: [u32; 2] = [0x0102_1997, 0x6a65_6a63];

/// The rights on these paths may end when this is dropped.
#[derive(Default)]
#[must_use]
pub struct HeldOpen(Vec<(PathBuf, File)>);

impl HeldOpen {
    pub(super) fn keep_if_needed(&mut self, path: PathBuf, file: File) {
        let kind = fstatfs(&file).map(|found| found.filesystem_type().0 as u32);
        if kind.is_ok_and(|kind| WITH_UNSTABLE_INODES.contains(&kind)) {
            self.0.push((path, file));
        }
    }

    /// Runs `enforce`, and fails if that closes a folder which it is meant to grant.
    pub(super) fn check_across(&self, enforce: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        let can_list = |path: &&PathBuf| fs::read_dir(path).is_ok();
        let open_before = Vec::from_iter(self.0.iter().map(|(path, _)| path).filter(can_list));
        enforce()?;
        match open_before.into_iter().find(|path| !can_list(path)) {
            None => Ok(()),
            Some(path) => Err(io::Error::other(format!(
                "it can't grant {}, because of that folder's file system. Move the files to a Linux disk, or to a volume of Docker's",
                path.display()
            ))),
        }
    }

    /// Leaves them open in this process, and in any program that it goes on to run. The descriptors
    /// are `O_PATH` ones, which give no access.
    pub(super) fn leak(self) -> io::Result<()> {
        for (_, file) in self.0 {
            fcntl(&file, FcntlArg::F_SETFD(FdFlag::empty()))?;
            let _ = file.into_raw_fd();
        }
        Ok(())
    }
}
