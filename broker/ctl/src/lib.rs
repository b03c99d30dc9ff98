//! `broker ctl`: the owner's commands.
//!
//! They change things by editing files, which the daemon follows. None talks to the daemon, so no
//! socket can widen the policy, and none prints a secret.
#![forbid(unsafe_code)]

pub mod draft;
pub mod policy_file;
mod secrecy;
