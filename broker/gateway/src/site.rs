//! The names that this gateway answers to, and who is asking.
//!
//! A web page can make a browser call any address, loopback included. It can't forge `Origin`, and
//! when it points a name of its own at us, that name is in `Host`.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use anyhow::ensure;
use axum::extract::{ConnectInfo, FromRequestParts};
use http::request::Parts;
use http::uri::Authority;
use http::{HeaderMap, StatusCode, header};
use url::Position;

use crate::app::App;
use crate::serve::Options;

pub struct Site {
    /// The origin of `--public-url`. Without one, only loopback names are served.
    public: Option<String>,
    /// Of this process's own listener.
    scheme: &'static str,
    behind_proxy: bool,
}

impl Site {
    pub fn new(options: &Options) -> anyhow::Result<Self> {
        let tls = options.tls_cert.is_some();
        if !options.listen.ip().is_loopback() {
            ensure!(
                tls || options.behind_proxy,
                "refusing to serve plain http on {}: give --tls-cert and --tls-key, or --behind-proxy if a \
                 reverse proxy in front does the TLS",
                options.listen
            );
            ensure!(
                options.public_url.is_some(),
                "give --public-url, such as https://mcp.example.com"
            );
        }
        if let Some(url) = &options.public_url {
            let local =
                url.scheme() == "http" && url.host_str().is_some_and(broker_dial::is_loopback);
            ensure!(
                url.scheme() == "https" || local,
                "--public-url must be https, or http on loopback"
            );
            ensure!(
                &url[Position::BeforePath..] == "/" && !url.authority().contains('@'),
                "--public-url must be only a scheme, a host and perhaps a port"
            );
        }
        Ok(Self {
            public: options
                .public_url
                .as_ref()
                .map(|url| url.origin().ascii_serialization()),
            scheme: if tls { "https" } else { "http" },
            behind_proxy: options.behind_proxy,
        })
    }

    /// Why a request with these headers is not for us, if that is so.
    pub fn refusal(&self, headers: &HeaderMap) -> Option<&'static str> {
        let host = host(headers);
        let public = self
            .public
            .as_deref()
            .and_then(|origin| origin.split_once("://"));
        let bare = host.strip_suffix(":443").unwrap_or(host);
        let local = || {
            host.parse::<Authority>()
                .is_ok_and(|it| broker_dial::is_loopback(it.host()))
        };
        if !public.is_some_and(|(_, name)| name.eq_ignore_ascii_case(bare))
            && (host.contains('@') || !local())
        {
            return Some(
                "This gateway doesn't go by that Host. Its operator can set --public-url.\n",
            );
        }
        let origin = headers
            .get(header::ORIGIN)?
            .to_str()
            .unwrap_or_default()
            .split_once("://");
        let ours = origin.is_some()
            && (origin == public || origin == Some((self.scheme, host)) && local());
        (!ours).then_some("Pages from another Origin may not call this gateway.\n")
    }

    /// Our own origin, for a request that was not refused.
    pub fn origin(&self, headers: &HeaderMap) -> String {
        self.public
            .clone()
            .unwrap_or_else(|| format!("{}://{}", self.scheme, host(headers)))
    }

    /// Our own origin, for a link that is printed.
    pub fn origin_on(&self, listening: SocketAddr) -> String {
        self.public
            .clone()
            .unwrap_or_else(|| format!("{}://{listening}", self.scheme))
    }

    fn address(&self, peer: IpAddr, headers: &HeaderMap) -> IpAddr {
        // Only the last entry is the proxy's own word.
        let forwarded = || {
            let list = headers
                .get_all("x-forwarded-for")
                .iter()
                .next_back()?
                .to_str()
                .ok()?;
            let last = list.rsplit(',').next()?.trim();
            last.parse()
                .ok()
                .or_else(|| Some(last.parse::<SocketAddr>().ok()?.ip()))
        };
        self.behind_proxy
            .then(forwarded)
            .flatten()
            .unwrap_or(peer)
            .to_canonical()
    }
}

fn host(headers: &HeaderMap) -> &str {
    headers
        .get(header::HOST)
        .and_then(|host| host.to_str().ok())
        .unwrap_or_default()
}

/// Extracts where a request came from, and the origin by which it knows us.
#[derive(Clone)]
pub struct Visit {
    pub address: IpAddr,
    pub origin: String,
}

impl FromRequestParts<Arc<App>> for Visit {
    type Rejection = StatusCode;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, StatusCode> {
        let peer: &ConnectInfo<SocketAddr> = parts
            .extensions
            .get()
            .ok_or(StatusCode::INTERNAL_SERVER_ERROR)?;
        Ok(Self {
            address: app.site.address(peer.ip(), &parts.headers),
            origin: app.site.origin(&parts.headers),
        })
    }
}
