//! What the owner allowed, and how that is enforced.
//!
//! [`Policy`] is `policy.toml`. [`decide`] holds a backend's wish against it, and only its [`Allowed`]
//! can become a [`Launch`], which [`sandbox`] turns into Landlock and seccomp, or Seatbelt. Nothing here
//! starts a process or touches the network, and `unsafe` is confined to `sys`.

mod account;
mod decision;
mod environment;
pub mod files;
mod invocation;
mod launch;
mod memo;
pub mod network;
mod places;
mod planner;
mod policy;
mod program;
pub mod reach;
pub mod route;
mod rule;
pub mod sandbox;
mod site;
pub mod sys;
pub mod text;
mod writes;

pub use account::{Account, AccountError};
pub use decision::{Allowed, Desired, Refusal, Values, Variables, decide};
pub use launch::{Grant, Launch};
pub use places::{Places, SYSTEM_HOME, sibling};
pub use planner::{LaunchError, Planner};
pub use policy::Policy;
pub use program::Program;
pub use rule::{Placeholder, Rule, Tools, is_server_name, is_variable_name};
pub use site::Site;
