//! Has the kernel confine a process: a server to its [`Grant`], or one of our own to its [`Role`].
//!
//! It uses Landlock and seccomp on Linux, and Seatbelt on macOS. Confinement binds the calling
//! thread and all that it starts, for good, so a process asks for it before it starts a thread.
//! Where the kernel can't enforce what is asked, the call fails: nothing runs weaker in silence.
//!
//! This crate decides nothing about what a server should get. Its only `unsafe` is in [`sys`].

mod account;
mod address;
mod error;
mod grant;
pub mod home_layout;
mod host;
mod limits;
mod network;
pub mod protected;
mod role;
pub mod sys;
mod worktree;

#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "macos")]
mod macos;
#[cfg(any(target_os = "macos", test))]
mod seatbelt;

pub use account::{Account, AccountError};
pub use address::AddressClass;
pub use error::{Error, Unenforceable};
pub use grant::{Area, Grant, Mode, is_hidden_in_home};
pub use host::{Alias, AliasSource, Host, HostPattern, InvalidHost, host_name};
pub use limits::{Caps, InvalidMemorySize, MemorySize};
#[cfg(target_os = "linux")]
pub use linux::*;
#[cfg(target_os = "macos")]
pub use macos::*;
pub use network::{Network, Proxy, ProxyProtocol};
pub use role::{RESOLVER_FILES, Role};
pub use worktree::linked_repository;

/// Set to a number, this variable makes the sandbox behave as on a kernel with that Landlock ABI.
const LOWER_ABI: &str = "BROKER_LANDLOCK_ABI";
/// Set to 1, this is the owner's choice to run our own processes on a kernel without Landlock. It changes
/// nothing on a kernel that has it.
pub const WITHOUT_LANDLOCK: &str = "BROKER_WITHOUT_LANDLOCK";

/// Those of our variables that this crate reads. A process that will confine itself must be given them.
pub fn variables() -> impl Iterator<Item = (&'static str, std::ffi::OsString)> {
    let names = [LOWER_ABI, WITHOUT_LANDLOCK].into_iter();
    names.filter_map(|name| Some((name, std::env::var_os(name)?)))
}
