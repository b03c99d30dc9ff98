//! `broker connect`: a remote HTTP MCP server for a client that speaks only stdio.
//!
//! It must never send a credential to an origin that it wasn't issued for, or send a call again
//! that may have run. The parts can be used on their own:
//!
//! - [`bridge`] joins a client on any byte stream to a server on any [`Transport`], such as
//!   [`HttpTransport`], and translates between their revisions.
//! - [`Client`] sends HTTP requests with AAuth, OAuth or a token, as the server demands.
//!   [`aauth::Agent`] is its signing client.
//! - [`Gate`] keeps authorization to one flow at a time.
//!
//! [`rule`] is the same bridge as the daemon runs it, for a rule that has a `url`.
//!
//! ```no_run
//! use broker_connect::{Client, Credentials, HttpTransport, Web, bridge};
//!
//! # async fn example(credentials: Credentials) -> anyhow::Result<()> {
//! let web = Web::new(broker_disk::network::from_env(), true);
//! let client = Client::new("https://example.com/mcp".parse()?, credentials, web)?;
//! let never = std::future::pending();
//! bridge(tokio::io::stdin(), tokio::io::stdout(), HttpTransport::new(client), never).await?;
//! # Ok(())
//! # }
//! ```
#![forbid(unsafe_code)]

pub mod aauth;
mod absent_owner;
mod bridge;
mod cli;
mod client;
mod error;
mod gate;
pub mod oauth;
mod remote;
pub mod rule;
pub mod sse;
mod stdio;
mod tilde;
mod token_file;
mod web;

pub use bridge::{Inbox, Transport, bridge};
pub use cli::{Args, expand_header, run};
pub use client::{Client, Credentials};
pub use error::{Error, Result};
pub use gate::{Gate, Ticket, Turn};
pub use remote::HttpTransport;
pub use web::{Request, Web};
