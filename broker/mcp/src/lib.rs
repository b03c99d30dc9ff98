//! MCP between any client and any server, from revision 2024-11-05 to 2026-07-28, free of any transport.
//!
//! ```text
//! client --Message--> Session --Request--> any Service --> Upstream --Message--> server
//! ```
//!
//! A [`Session`] is one client, and an [`Upstream`] one server, opened once and shared. Between them a
//! call is a future: its output is the reply, its [`Peer`] takes what comes before the reply, and
//! dropping it cancels it. Payloads stay the text they came as, so no number is ever re-encoded.
#![forbid(unsafe_code)]

mod error;
pub mod headers;
mod json;
mod lines;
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
pub use error::{Error, code};
pub use json::{Json, Object, Text, one_line};
pub use lines::{LineOutlet, receive_line};
pub use list::List;
pub use message::{Invalid, Message, Outcome};
pub use method::{Method, OtherMethod};
pub use revision::{Era, Revision};
pub use service::{ACKNOWLEDGED, Client, Filter, LISTEN, Level, Nobody, Peer, Request, Service};
pub use session::{Asks, Outlet, Session, Settings, Stream};
pub use task::Task;
pub use upstream::{Handshake, Memory, Options, Phase, Upstream, Wire};

/// A name that nobody can guess and that is never made twice.
pub fn nonce() -> String {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).expect("the system provides randomness");
    format!("{:032x}", u128::from_be_bytes(bytes))
}

/// A name for this run of the program.
pub fn instance() -> &'static str {
    static NAME: std::sync::LazyLock<String> =
        std::sync::LazyLock::new(|| format!("{:.16}", nonce()));
    &NAME
}
