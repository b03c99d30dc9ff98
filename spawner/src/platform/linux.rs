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

pub fn set_name(name: &CStr) {
    let _ = prctl::set_name(name);
}

/// Makes descendants whose parents die our own children, so that none can slip away.
pub fn adopt_orphans() -> io::Result<()> {
    Ok(prctl::set_child_subreaper(true)?)
}

/// The main thread's, which starts our children and is given the orphans.
pub fn children() -> Vec<Pid> {
    match fs::read_to_string(format!("/proc/self/task/{}/children", Pid::this())) {
        Ok(listed) => listed
            .split_whitespace()
            .filter_map(|pid| pid.parse().ok().map(Pid::from_raw))
            .collect(),
        Err(_) => search_for_children(),
    }
}

/// For a kernel without `CONFIG_PROC_CHILDREN`. It reads about every process, and so does each other keeper.
fn search_for_children() -> Vec<Pid> {
    let me = std::process::id().to_string();
    let child = |folder: &PathBuf| {
        let pid = folder.file_name()?.to_str()?.parse().ok()?;
        // The process chooses its own name, which may hold any byte, so count from the right of it.
        let stat = fs::read(folder.join("stat")).ok()?;
        let parent = stat
            .rsplit(|&byte| byte == b')')
            .next()?
            .split(|&byte| byte == b' ')
            .nth(2)?;
        (parent == me.as_bytes()).then(|| Pid::from_raw(pid))
    };
    paths::children(Path::new("/proc"))
        .iter()
        .filter_map(child)
        .collect()
}
