//! Hearing from the kernel that a file has changed, through a descriptor that `poll` can wait on.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "macos")]
mod macos;

#[cfg(target_os = "linux")]
pub use linux::Watcher;
#[cfg(target_os = "macos")]
pub use macos::Watcher;
