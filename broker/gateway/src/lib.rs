//! The self-hosted backend: devices dial in over the tunnel, and MCP clients call their servers.
//!
//! A server is reachable only with a credential of its device's owner, or of a user who has accepted
//! a share of it. The gateway stores no credential in a usable form, no value sent to a server, and
//! no call's arguments or result.
//!
//! The modules are in layers, listed here from the bottom up, and none imports from a layer above
//! its own. ARCHITECTURE.md has a map, and `tests/project/test_layers.py` checks the order.
#![forbid(unsafe_code)]

// Values and small tools, with no I/O.
mod bus;
mod ids;
mod lanes;
mod limits;
mod metrics;
mod outbox;
mod rate_limit;
mod secret;
mod site;

// Outside services: the database, NATS, and those that speak HTTP.
mod cluster;
mod fetch;
mod store;

// What is built directly on them.
mod audit;
mod auth;
mod edit_feed;
mod edits;
mod health;
mod oidc;

// Where each device is connected, and the calls to its servers.
mod devices;

// MCP towards clients.
mod relay;

// HTTP.
mod api;
mod oauth;
mod web;

// Pages.
mod dashboard;

// The programs, which put the layers together.
mod cli;
pub mod local;
pub mod serve;

#[cfg(test)]
mod testing;

pub use cli::{Args, run};
