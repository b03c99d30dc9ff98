//! `broker ctl`: the owner's commands.
//!
//! They change things by editing files, which the daemon follows. None talks to the daemon, so no
//! socket can widen the policy, and none prints a secret.
//!
//! `commands` has each command's options and what it prints. The work is done by the modules below
//! it, none of which imports a command: [`rules`] for the policy, `backend` for the login and the
//! REST calls, `clients` for other programs' settings, [`local`] for `broker up`,
//! `service` for systemd and launchd, and [`system`] for what this machine can enforce.
#![forbid(unsafe_code)]

mod backend;
mod clients;
mod commands;
mod installation;
pub mod local;
mod log_tail;
mod probe;
pub mod rules;
mod service;
mod settings_file;
pub mod system;
mod terminal;
mod trace;
pub mod user_paths;

pub use commands::{Args, manual, run};
