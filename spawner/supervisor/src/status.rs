//! Reading the tables in which /proc describes a thread.

use std::fs;

use nix::unistd::Pid;

/// The number in a line such as `Tgid: 12` of a thread's status.
pub fn status_field(thread: Pid, name: &str, radix: u32) -> Option<u64> {
    field(
        &fs::read(format!("/proc/{thread}/status")).ok()?,
        name,
        radix,
    )
}

/// A process chooses its own name, which need not be UTF-8. The kernel escapes a newline in it.
pub fn field(table: &[u8], name: &str, radix: u32) -> Option<u64> {
    let table = String::from_utf8_lossy(table);
    let value = table
        .lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    u64::from_str_radix(value.split_whitespace().next()?, radix).ok()
}
