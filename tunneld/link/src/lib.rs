//! The tunnel's `resume` extension: a *link* that outlives its connections. Both ends run this code.
//!
//! Frames travel in numbered *packets*, one to a binary WebSocket message. The sender keeps a packet
//! until it is acknowledged, and sends it again on the next connection. The receiver drops a packet
//! that it has had. So each frame arrives exactly once, for as long as both ends keep their [`Link`].
//!
//! | Module | Job |
//! |---|---|
//! | `shared` | The only I/O: writes a link's packets to a socket, and notices when that is lost |
//! | `link` | Numbers, acknowledges and replays packets |
//! | `window` | Keeps little in flight, and tells whether the network is the bottleneck |
//! | `outgoing` | Gives servers turns, and cuts large frames into pieces |
//! | `incoming` | Puts the pieces together, within bounds |
//! | `deflate` | Compresses the pieces of one frame |
//! | `in_memory` | Stands in for the WebSocket where both ends are in one process |
//! | `packet` | The bytes on the wire |
//!
//! This crate never looks inside a frame.
#![forbid(unsafe_code)]

mod deflate;
mod in_memory;
mod incoming;
mod link;
#[cfg(test)]
mod model_tests;
mod outgoing;
mod packet;
mod shared;
#[cfg(test)]
mod tests;
mod window;

use std::time::Duration;

pub use in_memory::InMemory;
pub use link::Link;
pub use outgoing::{Backlog, Lane, Order};
pub use packet::ProtocolError;
pub use shared::SharedLink;

/// How long each end keeps a link that has no connection: two minutes, and time to dial after them.
pub const RESUME_LIMIT: Duration = Duration::from_secs(130);
/// For this much of a drop, the gateway lets new calls wait and the device dials often.
pub const SHORT_DROP: Duration = Duration::from_secs(15);
