//! Watching a server's messages: see [`broker_disk::trace`] for how they get here.
//!
//! They are a stranger's text, and the owner may be root. So the owner's process only cuts them into
//! lines ([`feed`]), and a confined child parses, masks and prints them ([`view`]). The child can open
//! no file, so its parent also tells it the server's secrets and instances whenever those change.

mod context;
mod credentials;
pub mod feed;
pub mod view;

/// The first byte of each line from the parent says what the rest is. So nothing that tunneld writes
/// can pass for a context.
const CONTEXT_LINE: u8 = b'c';
const RECORD_LINE: u8 = b'r';
