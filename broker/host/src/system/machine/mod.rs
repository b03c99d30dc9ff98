//! Memory, CPUs and the operating system's version, from Linux or macOS.

mod memory;
#[cfg_attr(target_os = "macos", path = "macos.rs")]
#[cfg_attr(not(target_os = "macos"), path = "linux.rs")]
mod platform;

pub use platform::{cpus, load, memory, os_release};
