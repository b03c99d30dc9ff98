//! How much of the network a server has.

use std::net::{Ipv4Addr, SocketAddrV4};

use broker_text::Secret;
use serde::{Deserialize, Serialize};

use crate::Host;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub enum Network {
    /// No socket but Unix ones.
    #[default]
    Closed,
    Hosts {
        allowed: Vec<Host>,
        /// The server's variables name [`Proxy::stand_in`] in place of each of these, except on
        /// macOS, where it talks to them itself.
        proxies: Vec<Proxy>,
    },
    Anywhere,
}

/// A proxy that the owner has set. A server that could talk to it could have it connect anywhere,
/// so the supervisor stands in for it and checks each request.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Proxy {
    pub protocol: ProxyProtocol,
    /// A name or an address, without brackets.
    pub host: String,
    pub port: u16,
    /// `user:password`, percent-encoded as in the URL.
    pub login: Option<Secret>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum ProxyProtocol {
    Http,
    Socks5,
}

impl Proxy {
    /// The address at which a server finds an HTTP proxy that stands in for the grant's proxy with
    /// this index. Nothing listens there: the supervisor recognises the address at `connect`.
    pub fn stand_in(index: usize) -> SocketAddrV4 {
        SocketAddrV4::new(Ipv4Addr::new(127, 77, 0, 1), 3128 + index as u16)
    }
}
