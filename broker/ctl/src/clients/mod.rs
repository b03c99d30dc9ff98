//! The settings of MCP clients: where they are, which servers they start, and our entry in them.
//!
//! Reading goes from a [`Source`], which is one file, to each [`ServerEntry`] in it. Writing goes
//! through [`Wiring`], which keeps what it needs to undo each change.

mod client;
mod document;
mod entry;
mod env_file;
mod limits;
mod own_entry;
mod source;
mod variables;
mod wiring;

pub use client::Client;
pub use entry::ServerEntry;
pub use limits::narrow;
pub use own_entry::obstacle;
pub use source::{Source, discover, stdiod_settings};
pub use variables::INPUT_MARKER;
pub use wiring::{Presence, ServerLocation, Wiring};
