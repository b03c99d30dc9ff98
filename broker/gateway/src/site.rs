//! The names that this gateway answers to, and who is asking.
//!
//! A web page can make a browser call any address, loopback included. It can't forge `Origin`, and
//! when it points a name of its own at us, that name is in `Host`.

use std::net::{IpAddr, SocketAddr};

use anyhow::ensure;

use http::uri::Authority;
use http::{HeaderMap, header};
use url::{Position, Url};

pub struct Site {
    /// The origin of `--public-url`. Without one, only loopback names are served.
    public: Option<String>,
    /// Of this process's own listener.
    scheme: &'static str,
    behind_proxy: bool,
}

impl Site {
    pub fn new(
        listen: SocketAddr,
        public_url: Option<&Url>,
        tls: bool,
        behind_proxy: bool,
    ) -> anyhow::Result<Self> {
        if !listen.ip().is_loopback() {
            ensure!(
                tls || behind_proxy,
                "refusing to serve plain http on {}: give --tls-cert and --tls-key, or --behind-proxy if a \
                 reverse proxy in front does the TLS",
                listen
            );
            ensure!(
                public_url.is_some(),
                "give --public-url, such as https://mcp.example.com"
            );
        }
        if let Some(url) = public_url {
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
            public: public_url.map(|url| url.origin().ascii_serialization()),
            scheme: if tls { "https" } else { "http" },
            behind_proxy,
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

    /// The address of the client, which behind a proxy is not that of the connection.
    pub fn address(&self, peer: IpAddr, headers: &HeaderMap) -> IpAddr {
        // The proxy appends the last entry. Any earlier one came from the client, and may be
        // forged.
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
