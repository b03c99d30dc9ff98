//! The HTTP client and the browser opener that broker's commands share.
//!
//! Proxy and CA settings are exactly the daemon's. Nothing here follows a redirect unless asked to, or
//! passes a URL through a shell.
#![forbid(unsafe_code)]

pub mod browser;
mod client;
mod secure;

pub use client::{ClientError, Clients, builder, describe};
pub use secure::is_secure;
