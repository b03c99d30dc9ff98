//! Typed, bounded messages between broker's processes, with descriptors attached.
//!
//! The reader of a channel may be more trusted than its writer: no input makes this crate panic or
//! allocate past a message's limit.

mod channel;
mod codec;
mod messages;
mod peer;

pub use channel::Channel;
pub use codec::{Decoder, Error, Message, encode};
pub use messages::{ConnectionState, Event, Identity, Request, VERSION};
pub use peer::{expected_uid, peer_uid};
