//! The spawner and tunneld as two services, under systemd or launchd.
//!
//! They are either an account's own, or hardened: system services with an account each, and a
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
pub use definition::{Scope, ServicePair};
pub use manager::Manager;
