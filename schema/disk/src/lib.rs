//! broker's own files: where they are, what they hold, and how they are replaced safely.
//!
//! Every format here is one that users have on disk, so a later release must still open it.
//! `tests/formats` has a sample of each. This crate knows nothing of rules or of the sandbox, and
//! never touches the network.
#![forbid(unsafe_code)]

pub mod audit;
mod config;
mod denial;
pub mod files;
pub mod git_config;
pub mod log;
pub mod network;
pub mod paths;
mod places;
pub mod remote;
pub mod state;
pub mod stop_marks;
pub mod stored;
pub mod trace;
mod values;
mod watcher;

pub use config::Config;
pub use denial::{Denial, DenialKind, Denials, Denied};
pub use places::{Places, SYSTEM_HOME, sibling};
pub use values::{BackendValues, Values, ValuesTooLarge};
pub use watcher::Watcher;

/// Environment variables, or the values of placeholders, by name. None of them is secret.
pub type Variables = std::collections::BTreeMap<String, String>;

/// The same, where any value may be a secret.
pub type SecretVariables = std::collections::BTreeMap<String, broker_text::Secret>;
