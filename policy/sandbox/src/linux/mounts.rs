//! Letting a server list a folder that has holes in it, such as a home folder.
//!
//! Landlock's right to list a folder holds for all below it, the holes included. So it is given only
//! where the host allows a mount namespace, in which an empty folder is mounted over each hole.
//! Making entries there stays denied: no mount could stop a server from creating a `.zshenv`.

use std::path::{Path, PathBuf};
use std::{fs, io};

use broker_disk::paths::children;
use nix::errno::Errno;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::prctl::set_dumpable;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{getegid, geteuid};

use crate::{Grant, sys};

/// Covers the holes, and returns the folders that may now be listed. Call it as the server's account.
pub fn cover_holes(grant: &Grant) -> io::Result<Vec<PathBuf>> {
    let with_holes = grant
        .read
        .iter()
        .filter(|area| area.is_split_at(&area.root));
    let folders: Vec<_> = with_holes.map(|area| area.root.clone()).collect();
    if folders.is_empty() || !namespaces_work() {
        return Ok(Vec::new());
    }
    enter_namespaces()?;
    for folder in &folders {
        cover_below(folder, grant)?;
    }
    Ok(folders)
}

/// Some hosts, such as Ubuntu 24.04, let a process make the namespaces and then refuse to mount in
/// them. A process can't leave a user namespace again, so a throwaway copy tries first.
fn namespaces_work() -> bool {
    let trial = sys::fork(|| enter_namespaces().is_ok() && mount_empty(Path::new("/dev")).is_ok());
    trial.is_ok_and(|child| waitpid(child, None) == Ok(WaitStatus::Exited(child, 0)))
}

/// Enters a new user and mount namespace, keeping the same uid and gid.
fn enter_namespaces() -> io::Result<()> {
    let uid = geteuid();
    let gid = getegid();
    unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS)?;
    // The kernel gives the files in /proc/self to root while a process is not dumpable, and we must
    // write three of them. Being dumpable lets the account's unconfined processes read our memory.
    // That holds this one server's secrets, which its exec is about to open to them in the same way.
    set_dumpable(true)?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{uid} {uid} 1"))?;
    fs::write("/proc/self/gid_map", format!("{gid} {gid} 1"))
}

/// Covers each folder at or below `folder` that has nothing granted in it.
fn cover_below(folder: &Path, grant: &Grant) -> io::Result<()> {
    let areas = || grant.read.iter().chain(&grant.write);
    if areas().any(|area| area.covers(folder) && !area.is_split_at(folder)) {
        return Ok(());
    }
    // A hole may have something granted inside it, such as a runtime or the server's own home.
    let mut granted = areas()
        .map(|area| &area.root)
        .chain(&grant.sockets)
        .chain(&grant.links);
    if granted.any(|path| path.starts_with(folder)) || areas().any(|area| area.covers(folder)) {
        for child in children(folder) {
            if child.is_dir() && !child.is_symlink() {
                cover_below(&child, grant)?;
            }
        }
        return Ok(());
    }
    match mount_empty(folder) {
        // A folder that has gone, or that the account can't get to, needs no cover.
        Ok(()) | Err(Errno::ENOENT | Errno::EACCES) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}

fn mount_empty(folder: &Path) -> nix::Result<()> {
    mount(
        Some("none"),
        folder,
        Some("tmpfs"),
        MsFlags::MS_RDONLY,
        Some("mode=0"),
    )
}
