//! Has the kernel confine a process: a server to its [`Grant`], or one of our own to its [`Role`].
//!
//! It uses Landlock and seccomp on Linux, and Seatbelt on macOS. Confinement binds the calling
//! thread and all that it starts, for good, so a process asks for it before it starts a thread.
//! Where the kernel can't enforce what is asked, the call fails: nothing runs weaker in silence.
//!
//! This crate decides nothing about what a server should get. Its only `unsafe` is in [`sys`].

mod account;
mod error;
mod grant;
mod role;
pub mod sys;

#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "macos")]
mod macos;
#[cfg(any(target_os = "macos", test))]
mod seatbelt;

pub use account::{Account, AccountError};
pub use error::{Error, Unenforceable};
pub use grant::{Area, Grant, is_hidden_in_home};
#[cfg(target_os = "linux")]
pub use linux::*;
#[cfg(target_os = "macos")]
pub use macos::*;
pub use role::{RESOLVER_FILES, Role};
