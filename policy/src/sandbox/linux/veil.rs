//! Letting a server list a folder that has holes in it, such as a home folder.
//!
//! Landlock's right to list a folder holds for all below it, the holes included. So it is given only
//! where the host allows a mount namespace, in which an empty folder is laid over each hole. Making
//! entries there stays denied: no mount could stop a server from creating a `.zshenv`.

use std::path::{Path, PathBuf};
use std::{fs, io};

use nix::errno::Errno;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::prctl::set_dumpable;
use nix::unistd::{getegid, geteuid};

use crate::route::children;
use crate::{Grant, sys};

/// Covers the holes, and returns the folders that may now be listed. Call it as the server's account.
pub fn draw(grant: &Grant) -> io::Result<Vec<PathBuf>> {
    let split: Vec<_> = grant
        .read
        .iter()
        .filter(|area| area.is_split_at(&area.root))
        .map(|area| area.root.clone())
        .collect();
    // Some hosts grant the namespace and then refuse its use, from where there is no way back.
    if split.is_empty()
        || !sys::succeeds_in_a_fork(|| enter().and_then(|()| Ok(lay_over(Path::new("/dev"))?)))
    {
        return Ok(Vec::new());
    }
    enter()?;
    split.iter().try_for_each(|folder| cover(folder, grant))?;
    Ok(split)
}

fn enter() -> io::Result<()> {
    let (uid, gid) = (geteuid(), getegid());
    unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS)?;
    // Or these files would be root's. The exec that follows does the same.
    set_dumpable(true)?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{uid} {uid} 1"))?;
    fs::write("/proc/self/gid_map", format!("{gid} {gid} 1"))
}

fn cover(folder: &Path, grant: &Grant) -> io::Result<()> {
    let areas = || grant.read.iter().chain(&grant.write);
    if areas().any(|area| area.covers(folder) && !area.is_split_at(folder)) {
        return Ok(());
    }
    // A hole may have something granted inside it, such as a runtime or the server's own home.
    let leads_on = areas()
        .map(|area| &area.root)
        .chain(&grant.sockets)
        .chain(&grant.links)
        .any(|granted| granted.starts_with(folder));
    if leads_on || areas().any(|area| area.covers(folder)) {
        let folders = children(folder)
            .into_iter()
            .filter(|child| child.is_dir() && !child.is_symlink());
        return folders
            .into_iter()
            .try_for_each(|child| cover(&child, grant));
    }
    match lay_over(folder) {
        Ok(()) | Err(Errno::ENOENT | Errno::EACCES) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}

fn lay_over(folder: &Path) -> nix::Result<()> {
    mount(
        Some("none"),
        folder,
        Some("tmpfs"),
        MsFlags::MS_RDONLY,
        Some("mode=0"),
    )
}
