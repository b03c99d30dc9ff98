//! A byte stream to an origin: TCP, then the proxy's tunnel, then TLS.

use std::io;
use std::sync::Arc;

use http::Uri;
use hyper_util::client::proxy::matcher::Intercept;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::{Proxies, Settings, TrustError, bare, tls_config};

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

#[derive(Debug, thiserror::Error)]
pub enum DialError {
    #[error("can't resolve {0}: {1}. Check the name and this machine's DNS")]
    Resolve(String, io::Error),
    #[error("can't connect to {0}: {1}. Check the address and that it is up")]
    Connect(String, io::Error),
    #[error("the proxy {0} {1}. Check HTTPS_PROXY, and the user and password in it")]
    Proxy(String, String),
    #[error("TLS with {0} failed: {1}. If it has a private CA, name its file in BROKER_CA_FILE")]
    Tls(String, io::Error),
}

/// The way to one origin.
pub struct Route {
    origin: Uri,
    proxy: Option<Intercept>,
    /// Loading roots costs time and memory, so a route without TLS has none.
    tls: Option<TlsConnector>,
}

impl Route {
    pub fn new(origin: Uri, settings: &Settings) -> Result<Self, TrustError> {
        let proxy = Proxies::new(settings).to(&origin);
        let needs_tls =
            is_https(&origin) || proxy.as_ref().is_some_and(|proxy| is_https(proxy.uri()));
        let tls = needs_tls.then(|| tls_config(settings)).transpose()?;
        Ok(Self {
            origin,
            proxy,
            tls: tls.map(|config| Arc::new(config).into()),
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
        let hop = self.first_hop();
        let stream = self.secure(hop, Box::new(wrap(tcp(hop).await?))).await?;
        let Some(proxy) = &self.proxy else {
            return Ok(stream);
        };
        let stream = self
            .tunnel(proxy, stream)
            .await
            .map_err(|cause| DialError::Proxy(address(hop), cause))?;
        self.secure(&self.origin, stream).await
    }

    async fn secure(
        &self,
        peer: &Uri,
        stream: Box<dyn Stream>,
    ) -> Result<Box<dyn Stream>, DialError> {
        let Some(tls) = self.tls.as_ref().filter(|_| is_https(peer)) else {
            return Ok(stream);
        };
        let failed = |error| DialError::Tls(address(peer), error);
        let name = ServerName::try_from(host(peer).to_owned())
            .map_err(io::Error::other)
            .map_err(failed)?;
        Ok(Box::new(tls.connect(name, stream).await.map_err(failed)?))
    }

    async fn tunnel(
        &self,
        proxy: &Intercept,
        mut stream: Box<dyn Stream>,
    ) -> Result<Box<dyn Stream>, String> {
        if !matches!(proxy.uri().scheme_str(), Some("http" | "https")) {
            return Err("is not an http or https proxy".into());
        }
        let target = address(&self.origin);
        let mut request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n").into_bytes();
        if let Some(login) = proxy.basic_auth() {
            request.extend([b"Proxy-Authorization: ", login.as_bytes(), b"\r\n"].concat());
        }
        request.extend(b"\r\n");
        let broke = |error: io::Error| format!("broke off ({error})");
        stream.write_all(&request).await.map_err(broke)?;
        stream.flush().await.map_err(broke)?;

        // The origin speaks only after we do, so nothing follows the proxy's answer.
        let mut answer = Vec::with_capacity(16 << 10);
        while answer.len() < answer.capacity()
            && stream.read_buf(&mut answer).await.map_err(broke)? > 0
        {
            let mut headers = [httparse::EMPTY_HEADER; 64];
            let mut response = httparse::Response::new(&mut headers);
            match (response.parse(&answer), response.code) {
                (Ok(httparse::Status::Partial), _) => {}
                (Ok(_), Some(200..300)) => return Ok(stream),
                (_, Some(status)) => {
                    return Err(format!("refused the way to {target} with status {status}"));
                }
                _ => break,
            }
        }
        Err("gave no HTTP answer".into())
    }
}

async fn tcp(peer: &Uri) -> Result<TcpStream, DialError> {
    let found = tokio::net::lookup_host((host(peer), port(peer))).await;
    let mut last = io::Error::from(io::ErrorKind::AddrNotAvailable);
    for candidate in found.map_err(|error| DialError::Resolve(host(peer).into(), error))? {
        // One dead address, such as IPv6 on a network without it, must not use up the whole attempt.
        let attempt = tokio::time::timeout(
            std::time::Duration::from_secs(5),
            TcpStream::connect(candidate),
        );
        match attempt.await.unwrap_or_else(|late| Err(late.into())) {
            Ok(stream) if stream.set_nodelay(true).is_ok() => return Ok(stream),
            Ok(_) => {}
            Err(error) => last = error,
        }
    }
    Err(DialError::Connect(address(peer), last))
}

fn is_https(url: &Uri) -> bool {
    url.scheme_str() == Some("https")
}

fn host(url: &Uri) -> &str {
    bare(url.host().unwrap_or_default())
}

fn port(url: &Uri) -> u16 {
    url.port_u16()
        .unwrap_or(if is_https(url) { 443 } else { 80 })
}

fn address(url: &Uri) -> String {
    format!("{}:{}", url.host().unwrap_or_default(), port(url))
}
