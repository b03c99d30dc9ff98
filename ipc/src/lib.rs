//! Typed, bounded messages between broker's processes, with descriptors attached, and waiting for
//! them together with signals.
//!
//! The reader of a channel may be more trusted than its writer: no input makes this crate panic or
//! allocate past a message's limit.

mod channel;
mod codec;
mod messages;
mod peer;
pub mod signals;
mod sys;

pub use channel::Channel;
pub use codec::{Decoder, Error, Message, encode};
pub use messages::{
    DesiredServer, Event, Failure, FailureKind, InstanceNews, InstanceRequest, Instances, Offer,
    ProcessId, Request, Symptom, VERSION,
};
pub use peer::peer_uid;
