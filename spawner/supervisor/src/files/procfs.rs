//! /proc: what describes the machine, and the server's own processes. Another process's folder would
//! show its arguments, which often hold tokens.

use std::path::Path;

use nix::unistd::Pid;
use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;

use super::open::Opening;
use super::resolve::open_exactly;
use crate::call::Outcome;
use crate::processes::open_member;

/// `path` lies in /proc, and `self` in it has been replaced by the caller's id.
pub fn open(path: &Path, opening: Opening) -> Outcome {
    // Nothing here may be written. With `oom_score_adj`, for one, a server could have the kernel
    // kill other processes first when memory runs out.
    if opening.writes() {
        return Err(Errno::ACCESS);
    }
    let mut names = path.iter();
    let id = names.nth(2).and_then(|name| name.to_str()?.parse().ok());
    let Some(id) = id else {
        return Ok(opening.reply(open_exactly(path, opening.flags, Mode::empty())?));
    };
    let process = open_member(Pid::from_raw(id)).map_err(|errno| match errno {
        Errno::SRCH => Errno::NOENT,
        _ => Errno::ACCESS,
    })?;
    let file = openat2(
        process,
        Path::new(".").join(names),
        opening.flags | OFlags::CLOEXEC,
        Mode::empty(),
        ResolveFlags::NO_SYMLINKS | ResolveFlags::BENEATH,
    )?;
    Ok(opening.reply(file))
}
