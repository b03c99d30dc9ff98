//! The HTTP client and the browser opener that broker's commands share.
//!
//! Proxy and CA settings are exactly the daemon's. Nothing here follows a redirect unless asked to, or
//! passes a URL through a shell.
#![forbid(unsafe_code)]

pub mod browser;
mod client;

pub use client::{ClientError, Clients, builder, describe};
use url::Url;

/// Whether what is sent to `url` stays private: it is https, or http to this machine.
pub fn is_secure(url: &Url) -> bool {
    match url.scheme() {
        "https" => true,
        "http" => url.host_str().is_some_and(broker_dial::is_loopback),
        _ => false,
    }
}
