//! The tunnel protocol, version 2: what a device and its backend say to each other.
//!
//! Each WebSocket text message is one JSON object, called a *frame*. An `mcp_frame` is an envelope
//! around one MCP *message*. Every other frame is a [`Control`] frame. `tunnel.schema.json` is
//! generated from these types.
//!
//! This crate does no I/O, and never turns an MCP message into a tree: one is checked to be a JSON
//! object and then carried as the text it came as.
//!
//! # Why there are two JSON parsers
//!
//! Every byte of every message has to be checked, since text that is not exactly one JSON value
//! could close its envelope and forge another server's id. Apart from copying, that check is most of
//! the work done on a large message, which is mostly strings. `sonic-rs` scans a string 32 bytes at
//! a time with vector instructions, where `serde_json` takes 8.
//!
//! `sonic-rs` has much `unsafe` code and sees bytes from the network, so it gets only two small jobs:
//! [`Frame::parse`] reads the four members of the envelope with it, and [`is_object`] validates a
//! line. `serde_json` decodes and encodes all else. A property test and the fuzz target `frame`
//! check that the two agree on what is an object. The spawner doesn't link this crate.
#![forbid(unsafe_code)]

mod control;
mod extensions;
mod failure;
mod frame;
#[cfg(feature = "json-schema")]
mod json_schema;
mod jsonrpc;
mod lenient;
mod offer;
pub mod runners;
mod server_id;
mod values;

pub use control::{Control, DenialAdvice, Server};
pub use extensions::{Extensions, ProcessId};
pub use failure::{ErrorCode, FailureKind, TunnelError};
pub use frame::{Frame, FrameError, MCP_SUFFIX, cut_mcp_frame, is_object, mcp_frame, mcp_prefix};
#[cfg(feature = "json-schema")]
pub use json_schema::json_schema;
pub use jsonrpc::{
    RequestId, id_of_call, id_of_cancelled, id_of_cut_reply, id_of_large_reply, is_error, method_of,
};
pub use offer::{Instances, Offer};
pub use server_id::ServerId;
pub use values::{KnownServers, ValuesEdit, ValuesOutcome};

/// Both hellos carry it, and the two must be equal.
pub const PROTOCOL_VERSION: u32 = 2;
/// Where on the backend's origin a device opens its WebSocket.
pub const TUNNEL_PATH: &str = "/api/v1/stdio-tunnel/ws";

/// The header that names the device. The hosted backend has had two product names, so a device
/// sends both spellings and a gateway accepts either.
pub const DEVICE_ID_HEADERS: [&str; 2] = ["x-edison-device-id", "x-sealgate-device-id"];
/// The header for the optional secret key, in the same two spellings.
pub const SECRET_KEY_HEADERS: [&str; 2] = ["x-edison-secret-key", "x-sealgate-secret-key"];

/// Reasons for closing the WebSocket. A backend gives its own with close code 1008.
pub mod close {
    /// From a device, with code 1001: it won't resume this link. A proxy may close a WebSocket with any
    /// code, so only the reason shows this.
    pub const DEVICE_STOPPING: &str = "device stopping";
    /// Another connection has come with the same device id.
    pub const REPLACED: &str = "connection replaced";
    pub const CREDENTIAL_REVOKED: &str = "client credential revoked";
    pub const INSTALLATION_REVOKED: &str = "client installation revoked";
    /// A prefix: details may follow.
    pub const VERSION_MISMATCH: &str = "protocol_version mismatch";
}

/// Limits that hold on every hop. Sizes are in bytes.
pub mod limit {
    /// One tunnel frame, envelope included. Its sender checks it.
    pub const FRAME: usize = 64 << 20;
    /// Messages that wait for one server to read them.
    pub const BUFFERED_PER_SERVER: usize = 128 << 20;
    /// All that waits on one device, to and from all of its servers.
    pub const BUFFERED_PER_DEVICE: usize = 512 << 20;
    pub const SERVERS_PER_DEVICE: usize = 256;
}
