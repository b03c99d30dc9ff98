//! Telling the server's processes from the account's others, and guarding calls that name one.
//!
//! Those calls have only numbers for arguments, so they can safely go on in the kernel once checked.

use std::fs;
use std::os::fd::OwnedFd;
use std::path::Path;

use broker_disk::paths;
use nix::unistd::{Pid, getpgid};
use rustix::fs::{Mode, OFlags, open, readlinkat};
use rustix::io::Errno;

use crate::call::{Outcome, Reply};
use crate::status::status_field;

/// The folder in /proc of a process or thread of the server's tree. It stays that one's folder even
/// if the id is used again. Fails with EPERM for any other process.
pub fn open_member(id: Pid) -> Result<OwnedFd, Errno> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let folder = open(format!("/proc/{id}"), flags, Mode::empty()).map_err(|_| Errno::SRCH)?;
    // Our own threads would pass the test below, but are not the server's.
    if Path::new(&format!("/proc/self/task/{id}")).exists() {
        return Err(Errno::PERM);
    }
    // Reading this link takes the right to trace its process. Landlock gives us that right only for
    // processes in our own layer, and those are our descendants.
    match readlinkat(&folder, "cwd", Vec::new()) {
        Ok(_) => Ok(folder),
        // One that has ended has no such link, and belongs where its parent does.
        Err(_) if is_child_of_member(id) => Ok(folder),
        Err(_) => Err(Errno::PERM),
    }
}

fn is_child_of_member(id: Pid) -> bool {
    let Some(parent) = status_field(id, "PPid", 10) else {
        return false;
    };
    parent == u64::from(std::process::id()) || fs::read_link(format!("/proc/{parent}/cwd")).is_ok()
}

/// Every process of the server's tree. We are a subreaper, so an orphan stays in it.
pub fn members() -> Vec<Pid> {
    let mut found = vec![Pid::this()];
    let mut visited = 0;
    while let Some(process) = found.get(visited) {
        for thread in paths::children(Path::new(&format!("/proc/{process}/task"))) {
            found.extend(children(&thread));
        }
        visited += 1;
    }
    found.split_off(1)
}

/// The processes that were started by the thread with this folder in /proc.
pub fn children(thread: &Path) -> Vec<Pid> {
    let listed = fs::read_to_string(thread.join("children")).unwrap_or_default();
    let ids = listed.split_whitespace().filter_map(|id| id.parse().ok());
    ids.map(Pid::from_raw).collect()
}

pub fn guard_process(id: i32) -> Outcome {
    open_member(Pid::from_raw(id)).map(|_| Reply::Continue)
}

/// A group lies within one session, and the server has sessions of its own. So a group with one of
/// its processes has no others.
pub fn guard_group(group: i32) -> Outcome {
    let group = Pid::from_raw(group);
    if members()
        .into_iter()
        .any(|member| getpgid(Some(member)) == Ok(group))
    {
        return Ok(Reply::Continue);
    }
    // The error is EPERM if the id is that of a process outside the tree, and otherwise ESRCH.
    open_member(group).and(Err(Errno::SRCH))
}

/// `target` is the first argument of `kill`.
pub fn guard_signal(target: i32) -> Outcome {
    match target {
        0.. => guard_process(target),
        // This means every process that the account may signal.
        -1 => Err(Errno::PERM),
        _ => guard_group(target.wrapping_neg()),
    }
}
