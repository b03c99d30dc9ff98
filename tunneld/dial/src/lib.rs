//! Reaching a backend: which one, with which credential, through which proxy, and trusting which
//! certificates. The tunnel, the REST calls and `broker connect` all go by this crate, so that they
//! can't disagree.
//!
//! Proxies and certificates are set by the variables of [`broker_disk::network`]. Every file is read
//! while a [`Route`] or a TLS configuration is built, so that a process can confine itself afterwards.
#![forbid(unsafe_code)]

mod address;
pub mod login;
mod origin;
mod proxy;
mod route;
mod trust;

pub use address::is_loopback;
pub use origin::OriginError;
pub use proxy::{Proxies, ProxyError, ignored_proxies};
pub use route::{DialError, Route, Stream};
pub use trust::{CaFileError, TrustError, crypto, tls_config};
