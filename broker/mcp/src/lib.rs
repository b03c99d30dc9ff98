//! MCP between any client and any server, from revision 2024-11-05 to 2026-07-28, free of any transport.
//!
//! ```text
//! client --Message--> Session --Request--> any Service --> Upstream --Message--> server
//! ```
//!
//! A [`Session`] is one client, and an [`Upstream`] one server. Between them a call is a future: its
//! output is the reply, its [`Peer`] takes what comes before the reply, and dropping it cancels it.
//!
//! This crate must never show one client what belongs to another's call, or re-encode a payload, which
//! could change a number. Params and results stay the text that they came as.
//!
//! | Term | Meaning |
//! |---|---|
//! | legacy, modern | The two [`Era`]s of MCP: up to 2025-11-25, and from 2026-07-28 |
//! | call | A client's request to a server |
//! | ask | A server's request to a client, such as for sampling or elicitation |
//! | listen | A call of `subscriptions/listen`, which stays open and brings notifications of changes |
//! | holder | The credential that a client presented. Several clients may have one holder |
#![forbid(unsafe_code)]

mod client;
mod error;
pub mod extension;
mod filter;
pub mod headers;
mod json;
mod line_client;
mod list;
mod message;
mod method;
pub mod revision;
mod service;
mod session;
mod task;
#[cfg(test)]
mod tests;
mod upstream;

pub use bytestring::ByteString;
pub use client::{Client, Colleague, Level};
pub use error::{Error, code};
pub use filter::Filter;
pub use json::{Json, Object, Text, one_line};
pub use line_client::{LineOutlet, receive_line};
pub use list::{List, Listed};
pub use message::{Invalid, Message, Outcome};
pub use method::{Method, OtherMethod};
pub use revision::{Era, Revision};
pub use service::{Nobody, Peer, Request, Service};
pub use session::{Asks, Outlet, Session, Settings, Stream};
pub use task::Task;
pub use upstream::{Callers, Handshake, Memory, Options, Origin, Phase, Sharing, Upstream, Wire};

/// 128 random bits in hex: a name that nobody can guess and that is never made twice.
pub fn nonce() -> String {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).expect("the system provides randomness");
    format!("{:032x}", u128::from_be_bytes(bytes))
}

/// A random name for this run of the program, by which replicas of a gateway tell one another apart.
pub fn instance() -> &'static str {
    static NAME: std::sync::LazyLock<String> =
        std::sync::LazyLock::new(|| format!("{:.16}", nonce()));
    &NAME
}
