//! The self-hosted backend: devices dial in over the tunnel, and MCP clients call their servers.
//!
//! A server is reachable only with a credential of its device's owner. The gateway stores no
//! credential in a usable form, no value sent to a server, and no call's arguments or result.
#![forbid(unsafe_code)]

mod api;
mod app;
mod audit;
mod auth;
mod bus;
mod cli;
mod cluster;
mod dashboard;
mod devices;
mod fields;
mod limits;
pub mod local;
mod metrics;
mod oauth;
mod pace;
mod password;
mod problem;
mod relay;
mod secret;
pub mod serve;
mod site;
mod store;

pub use cli::{Args, run};
