//! The network half of the daemon: one WebSocket to the backend, and a pump between it and the
//! servers' pipes.
//!
//! It holds the token and nothing else, and confines itself before it reads a byte from the network.
//! It starts no process: it can only ask the spawner, which doesn't trust it. All of it runs on one
//! thread, so shared state sits in cells, and no borrow is held across an `await`.
#![forbid(unsafe_code)]

mod backoff;
mod budget;
mod connection;
mod handshake;
mod hub;
mod input;
pub mod lines;
mod output;
mod pipe;
mod session;
mod spawner;
mod startup;
mod uplink;

pub use startup::main;
