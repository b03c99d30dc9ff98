//! The self-hosted backend: devices dial in over the tunnel, and MCP clients call their servers.
//!
//! A server is reachable only with a credential of its device's owner. The gateway stores no
//! credential in a usable form, no value sent to a server, and no call's arguments or result.
#![forbid(unsafe_code)]

mod api;
pub mod app;
pub mod audit;
pub mod auth;
pub mod bus;
mod cli;
mod cluster;
mod dashboard;
pub mod devices;
mod fields;
pub mod local;
pub mod metrics;
mod oauth;
mod pace;
mod password;
mod problem;
pub mod relay;
pub mod secret;
pub mod serve;
pub mod site;
pub mod store;

pub use cli::{Args, run};
