//! Linux has subreapers, and lists a process's children in /proc.

use std::ffi::CStr;
use std::path::{Path, PathBuf};
use std::{fs, io};

use broker_disk::paths;
use nix::sys::prctl;
use nix::unistd::Pid;

/// The running program, even after an upgrade has replaced its file.
pub fn own_program() -> io::Result<PathBuf> {
    Ok("/proc/self/exe".into())
}

/// Sets the name that `ps` and `top` show.
pub fn set_name(name: &CStr) {
    let _ = prctl::set_name(name);
}

/// Makes descendants whose parents die our own children, so that none can slip away.
pub fn adopt_orphans() -> io::Result<()> {
    Ok(prctl::set_child_subreaper(true)?)
}

/// Puts this process and its descendants first in line for the kernel's out-of-memory killer.
pub fn make_expendable() -> io::Result<()> {
    // The files in /proc/self belong to root while a process is not dumpable. For this moment the
    // account's unconfined processes could read one server's secrets, as they can once it runs.
    prctl::set_dumpable(true)?;
    let written = fs::write("/proc/self/oom_score_adj", "1000");
    prctl::set_dumpable(false)?;
    written
}

/// The children of our main thread, which is the one that starts processes and is given orphans.
pub fn children() -> Vec<Pid> {
    let Ok(listed) = fs::read_to_string(format!("/proc/self/task/{}/children", Pid::this())) else {
        return search_for_children();
    };
    let pids = listed.split_whitespace().filter_map(|pid| pid.parse().ok());
    pids.map(Pid::from_raw).collect()
}

/// For a kernel without `CONFIG_PROC_CHILDREN`. This reads a file for every process on the machine,
/// which is slow when hundreds of keepers stop at once.
fn search_for_children() -> Vec<Pid> {
    let me = std::process::id().to_string();
    let as_child = |folder: &PathBuf| {
        let pid = folder.file_name()?.to_str()?.parse().ok()?;
        // The line is `pid (name) state parent ...`. A process chooses its own name, which may hold
        // spaces and brackets, so the fields are counted from the last `)`.
        let stat = fs::read(folder.join("stat")).ok()?;
        let after_name = stat.rsplit(|&byte| byte == b')').next()?;
        let parent = after_name.split(|&byte| byte == b' ').nth(2)?;
        (parent == me.as_bytes()).then(|| Pid::from_raw(pid))
    };
    paths::children(Path::new("/proc"))
        .iter()
        .filter_map(as_child)
        .collect()
}
