//! A byte stream to an origin: TCP, then the proxy's tunnel if there is a proxy, then TLS.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use broker_disk::network::Settings;
use http::Uri;
use hyper_util::client::proxy::matcher::Intercept;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use crate::address::{host, host_and_port, is_https, port};
use crate::proxy::{Proxies, ProxyError, open_tunnel};
use crate::trust::{TrustError, tls_config};

/// How long each of a name's addresses is given. One dead address, such as IPv6 on a network without
/// it, must not use up the caller's whole time limit.
const TIME_PER_ADDRESS: Duration = Duration::from_secs(5);

/// A connection, with however many layers of TLS it needs.
pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

/// The step that failed, and the host that it was with.
#[derive(Debug, thiserror::Error)]
pub enum DialError {
    #[error("can't resolve {0}: {1}. Check the name and this machine's DNS")]
    Resolve(String, io::Error),
    #[error("can't connect to {0}: {1}. {advice}", advice = connect_advice(.1))]
    Connect(String, io::Error),
    #[error("the proxy {0} {1}. {advice}", advice = .1.advice(.2))]
    Proxy(String, ProxyError, &'static str),
    #[error("TLS with {0} failed: {1}. If it has a private CA, name its file in BROKER_CA_FILE")]
    Tls(String, io::Error),
}

fn connect_advice(error: &io::Error) -> &'static str {
    // This is how macOS refuses the LAN to a launchd agent that lacks the user's consent. Programs in
    // Terminal need none, so `ctl login` has reached the same address.
    if cfg!(target_os = "macos") && error.kind() == io::ErrorKind::HostUnreachable {
        "If it is on your own network, allow broker in System Settings > Privacy & Security > Local Network"
    } else {
        "Check the address and that it is up"
    }
}

/// The way to one origin: directly or through a proxy, and with the certificates to trust on the way.
pub struct Route {
    origin: Uri,
    proxy: Option<Intercept>,
    /// The variable that names `proxy`.
    variable: &'static str,
    /// Absent if neither the origin nor the proxy needs it, since loading roots costs time and memory.
    tls: Option<TlsConnector>,
}

impl Route {
    pub fn new(origin: Uri, settings: &Settings) -> Result<Self, TrustError> {
        let proxies = Proxies::new(settings);
        let proxy = proxies.to(&origin);
        let variable = proxies.variable(&origin);
        let needs_tls =
            is_https(&origin) || proxy.as_ref().is_some_and(|proxy| is_https(proxy.uri()));
        let tls = if needs_tls {
            Some(Arc::new(tls_config(settings)?).into())
        } else {
            None
        };
        Ok(Self {
            origin,
            proxy,
            variable,
            tls,
        })
    }

    /// The only TCP port that this route connects to.
    pub fn port(&self) -> u16 {
        port(self.first_hop())
    }

    fn first_hop(&self) -> &Uri {
        self.proxy.as_ref().map_or(&self.origin, Intercept::uri)
    }

    /// Resolves the name afresh and connects. `wrap` sees the socket before anything is layered on it.
    pub async fn open<S: Stream + 'static>(
        &self,
        wrap: impl FnOnce(TcpStream) -> S,
    ) -> Result<Box<dyn Stream>, DialError> {
        self.open_at(None, wrap).await
    }

    /// As [`Self::open`]. With an `address` that the name has had before, it isn't resolved.
    pub async fn open_at<S: Stream + 'static>(
        &self,
        address: Option<SocketAddr>,
        wrap: impl FnOnce(TcpStream) -> S,
    ) -> Result<Box<dyn Stream>, DialError> {
        let hop = self.first_hop();
        let proxy_failed = |cause| DialError::Proxy(host_and_port(hop), cause, self.variable);
        if hop.scheme_str().is_some_and(|it| it.starts_with("socks")) {
            return Err(proxy_failed(ProxyError::Socks));
        }
        let socket = Box::new(wrap(connect(hop, address).await?));
        let mut stream = self.add_tls_if_https(hop, socket).await?;
        let Some(proxy) = &self.proxy else {
            return Ok(stream);
        };
        open_tunnel(&mut stream, proxy, &self.origin)
            .await
            .map_err(proxy_failed)?;
        self.add_tls_if_https(&self.origin, stream).await
    }

    async fn add_tls_if_https(
        &self,
        peer: &Uri,
        stream: Box<dyn Stream>,
    ) -> Result<Box<dyn Stream>, DialError> {
        if !is_https(peer) {
            return Ok(stream);
        }
        let tls = self
            .tls
            .as_ref()
            .expect("`new` sets up TLS for any https hop");
        let failed = |error| DialError::Tls(host_and_port(peer), error);
        let name = ServerName::try_from(host(peer).to_owned())
            .map_err(|error| failed(io::Error::other(error)))?;
        Ok(Box::new(tls.connect(name, stream).await.map_err(failed)?))
    }
}

/// Tries each of the peer's addresses in turn.
async fn connect(peer: &Uri, known: Option<SocketAddr>) -> Result<TcpStream, DialError> {
    let addresses = match known {
        Some(address) => vec![address],
        None => lookup_host((host(peer), port(peer)))
            .await
            .map_err(|error| DialError::Resolve(host(peer).into(), error))?
            .collect(),
    };
    let mut last_error = io::Error::from(io::ErrorKind::AddrNotAvailable);
    for address in alternate_families(addresses) {
        match timeout(TIME_PER_ADDRESS, TcpStream::connect(address)).await {
            // Nagle's algorithm would hold a small call back until the last one is acknowledged.
            Ok(Ok(stream)) if stream.set_nodelay(true).is_ok() => return Ok(stream),
            Ok(Ok(_already_broken)) => {}
            Ok(Err(error)) => last_error = error,
            Err(elapsed) => last_error = elapsed.into(),
        }
    }
    Err(DialError::Connect(host_and_port(peer), last_error))
}

/// A network may have a route for IPv6 and yet drop its packets. In the resolver's order, a name's
/// IPv6 addresses could then use up the time for connecting before any IPv4 address was tried.
fn alternate_families(addresses: Vec<SocketAddr>) -> Vec<SocketAddr> {
    let prefers_ipv6 = addresses.first().is_some_and(SocketAddr::is_ipv6);
    let is_preferred = |address: &SocketAddr| address.is_ipv6() == prefers_ipv6;
    let (preferred, others): (Vec<_>, Vec<_>) = addresses.into_iter().partition(is_preferred);
    let mut others = others.into_iter();
    let mut ordered = Vec::new();
    for address in preferred {
        ordered.push(address);
        ordered.extend(others.next());
    }
    ordered.extend(others);
    ordered
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_other_family_is_tried_second_and_no_address_is_lost() {
        let parse = |list: &str| Vec::from_iter(list.split(' ').map(|it| it.parse().unwrap()));
        assert_eq!(
            alternate_families(parse("[::1]:1 [::1]:2 127.0.0.1:3 127.0.0.1:4 127.0.0.1:5")),
            parse("[::1]:1 127.0.0.1:3 [::1]:2 127.0.0.1:4 127.0.0.1:5")
        );
    }
}
