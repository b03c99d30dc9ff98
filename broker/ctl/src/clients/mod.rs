//! The settings of MCP clients: where they are, and which servers they start.

mod entry;
mod settings;
mod variables;

pub use entry::{ServerEntry, entries};
pub use settings::{discover, read, stdiod_settings};
pub use variables::INPUT_MARKER;
