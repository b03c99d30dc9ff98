//! Pseudo-terminals. A server may make its own, and open no other in /dev/pts.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{self, Mode, OFlags};
use rustix::io::Errno;
use rustix::pty::ptsname;

use super::open::Opening;
use super::resolve::{open_exactly, through_proc};
use crate::call::{Outcome, Reply};

#[derive(Default)]
pub struct Terminals {
    /// The server's own, opened with `O_PATH`. A number is used again once its terminal is closed,
    /// perhaps for one of the owner's, but that one is a different file.
    own: HashMap<PathBuf, OwnedFd>,
}

impl Terminals {
    /// `None` if `path` has nothing to do with terminals.
    pub fn open(&mut self, path: &Path, opening: Opening) -> Option<Outcome> {
        if path == Path::new("/dev/ptmx") || path == Path::new("/dev/pts/ptmx") {
            return Some(self.make(path, opening));
        }
        (path.parent()? == Path::new("/dev/pts")).then(|| self.reopen(path, opening))
    }

    fn make(&mut self, path: &Path, opening: Opening) -> Outcome {
        self.own.retain(|_, terminal| still_exists(terminal));
        let master = open_exactly(path, opening.flags, Mode::empty())?;
        let name = PathBuf::from(&*ptsname(&master, Vec::new())?.to_string_lossy());
        let terminal = open_exactly(&name, OFlags::PATH, Mode::empty())?;
        self.own.insert(name, terminal);
        Ok(opening.reply(master))
    }

    fn reopen(&self, path: &Path, opening: Opening) -> Result<Reply, Errno> {
        let terminal = self.own.get(path).filter(|terminal| still_exists(terminal));
        let flags = (opening.flags - OFlags::NOFOLLOW) | OFlags::CLOEXEC;
        let file = fs::open(
            through_proc(terminal.ok_or(Errno::ACCESS)?),
            flags,
            Mode::empty(),
        )?;
        Ok(opening.reply(file))
    }
}

fn still_exists(terminal: &OwnedFd) -> bool {
    fs::fstat(terminal).is_ok_and(|file| file.st_nlink > 0)
}
