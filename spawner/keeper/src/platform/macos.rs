//! macOS has no subreaper, so a server's tree is only its process group.

use std::ffi::CStr;
use std::io;
use std::path::PathBuf;

use nix::unistd::Pid;

pub fn own_program() -> io::Result<PathBuf> {
    std::env::current_exe()
}

pub fn set_name(_: &CStr) {}

pub fn adopt_orphans() -> io::Result<()> {
    Ok(())
}

pub fn make_expendable() -> io::Result<()> {
    Ok(())
}

pub fn children() -> Vec<Pid> {
    Vec::new()
}
