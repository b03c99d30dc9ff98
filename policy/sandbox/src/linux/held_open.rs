//! Granted paths on file systems that make a new inode at each lookup.
//!
//! Landlock ties a right to an inode. 9p, which WSL2 uses for Windows's drives, forgets an inode as soon
//! as nothing has its file open, and the right goes with it. Docker Desktop's bind mounts do likewise.
//! So such a path is held open for as long as its right is needed.

use std::cell::OnceCell;
use std::fs::{self, File};
use std::io;
use std::os::fd::IntoRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::stat::{major, makedev};
use nix::sys::statfs::fstatfs;

/// What `statfs` calls Docker Desktop's `fakeowner`.
const FAKEOWNER: u32 = 0x6a65_6a63;

/// The rights on these paths may end when this is dropped.
#[derive(Default)]
#[must_use]
pub struct HeldOpen {
    files: Vec<(PathBuf, File)>,
    devices_of_9p: OnceCell<Vec<u64>>,
}

impl HeldOpen {
    pub(super) fn keep_if_needed(&mut self, path: PathBuf, file: File) {
        let is_on_9p = file.metadata().is_ok_and(|it| self.is_9p(it.dev()));
        let kind = fstatfs(&file).map(|found| found.filesystem_type().0 as u32);
        if is_on_9p || kind == Ok(FAKEOWNER) {
            self.files.push((path, file));
        }
    }

    fn is_9p(&self, device: u64) -> bool {
        let find_all = || {
            let mounts = fs::read("/proc/self/mountinfo").unwrap_or_default();
            let mounts = String::from_utf8_lossy(&mounts);
            mounts.lines().filter_map(device_if_9p).collect()
        };
        // Only a file system without a disk has the major number 0.
        major(device) == 0 && self.devices_of_9p.get_or_init(find_all).contains(&device)
    }

    /// Runs `enforce`, and fails if that closes a folder which it is meant to grant.
    pub(super) fn check_across(&self, enforce: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        let can_list = |path: &&PathBuf| fs::read_dir(path).is_ok();
        let open_before = Vec::from_iter(self.files.iter().map(|(path, _)| path).filter(can_list));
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
        for (_, file) in self.files {
            fcntl(&file, FcntlArg::F_SETFD(FdFlag::empty()))?;
            let _ = file.into_raw_fd();
        }
        Ok(())
    }
}

/// Reads a line of proc_pid_mountinfo(5). `statfs` won't do for 9p, where it gives whatever type the
/// server reports. QEMU's reports that of the host's disk.
fn device_if_9p(mount: &str) -> Option<u64> {
    let (place, file_system) = mount.split_once(" - ")?;
    if !file_system.starts_with("9p ") {
        return None;
    }
    let (major, minor) = place.split(' ').nth(2)?.split_once(':')?;
    Some(makedev(major.parse().ok()?, minor.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_counts_as_9p_by_its_type_alone() {
        let device =
            |rest: &str| device_if_9p(&format!("81 25 0:41 / /mnt/9p rw shared:5 - {rest}"));
        assert_eq!(device("9p C:\\134 rw,aname=drvfs"), Some(makedev(0, 41)));
        assert_eq!(device("ext4 9p rw"), None);
    }
}
