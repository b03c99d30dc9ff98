//! Services under systemd or launchd: the spawner and tunneld as a pair, and `broker up`.
//!
//! The pair is either an account's own, or hardened: system services with an account each, and a
//! policy that only root can change.

mod accounts;
mod definition;
mod launchd;
pub mod layout;
mod manager;
pub mod root_copies;
mod system_command;
mod systemd;

pub use accounts::Accounts;
pub use definition::{Daemon, Scope, Service, ServicePair};
pub use manager::Manager;
