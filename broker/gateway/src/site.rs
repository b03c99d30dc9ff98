//! The names that this gateway answers to, and who is asking.
//!
//! A web page can make a browser call any address, loopback included. It can't forge `Origin`, and
//! when it points a name of its own at us, that name is in `Host`.

use std::net::{IpAddr, SocketAddr};

use anyhow::ensure;

use http::uri::Authority;
use http::{HeaderMap, HeaderValue, StatusCode, header};
use url::{Position, Url};

pub struct Site {
    /// The origin of `--public-url`. Without one, only loopback names are served.
    public: Option<String>,
    /// Of this process's own listener.
    scheme: &'static str,
    /// How many proxies in front add to `X-Forwarded-For`.
    proxy_hops: usize,
    /// Other origins whose pages may use the MCP and OAuth endpoints.
    allowed_origins: Vec<HeaderValue>,
}

fn is_only_origin(url: &Url) -> bool {
    matches!(&url[Position::BeforePath..], "" | "/")
        && url.has_host()
        && !url.authority().contains('@')
}

impl Site {
    pub fn new(
        listen: SocketAddr,
        public_url: Option<&Url>,
        tls: bool,
        proxy_hops: usize,
        allowed_origins: &[Url],
    ) -> anyhow::Result<Self> {
        if !listen.ip().is_loopback() {
            ensure!(
                tls || proxy_hops > 0,
                "refusing to serve plain http on {}: give --acme, or --tls-cert and --tls-key, or \
                 --behind-proxy if a reverse proxy in front does the TLS",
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
                is_only_origin(url),
                "--public-url must be only a scheme, a host and perhaps a port"
            );
        }
        let mut origins = Vec::new();
        for url in allowed_origins {
            ensure!(
                is_only_origin(url) && !url.authority().contains('*'),
                "--allow-origin must be only a scheme, a host and perhaps a port, with no wildcard"
            );
            origins.push(url[..Position::BeforePath].parse()?);
        }
        Ok(Self {
            public: public_url.map(|url| url.origin().ascii_serialization()),
            scheme: if tls { "https" } else { "http" },
            proxy_hops,
            allowed_origins: origins,
        })
    }

    pub fn is_behind_proxy(&self) -> bool {
        self.proxy_hops > 0
    }

    pub fn allowed_origins(&self) -> &[HeaderValue] {
        &self.allowed_origins
    }

    /// Why a request with these headers is not for us, if that is so.
    pub fn refusal(&self, path: &str, headers: &HeaderMap) -> Option<(StatusCode, &'static str)> {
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
            // Not 403, which a device would take for a refusal of its credential.
            let why = "This gateway doesn't go by that Host. Its operator can set --public-url.\n";
            return Some((StatusCode::MISDIRECTED_REQUEST, why));
        }
        let origin = headers.get(header::ORIGIN)?;
        if self.allowed_origins.contains(origin) && is_for_clients(path) {
            return None;
        }
        let origin = origin.to_str().unwrap_or_default().split_once("://");
        let ours = origin.is_some()
            && (origin == public || origin == Some((self.scheme, host)) && local());
        let why = "Pages from another Origin may not call this gateway. Its operator can set --allow-origin.\n";
        (!ours).then_some((StatusCode::FORBIDDEN, why))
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
        // Each proxy appends the address that it was called from. Any entry before theirs came
        // from the client, and may be forged, so the list is read from its end and as bytes.
        let lines = headers.get_all("x-forwarded-for").iter().rev();
        let entries = lines.flat_map(|line| line.as_bytes().rsplit(|byte| *byte == b','));
        let forwarded = entries.take(self.proxy_hops).last().and_then(|entry| {
            let entry = str::from_utf8(entry).ok()?.trim();
            let with_port = || Some(entry.parse::<SocketAddr>().ok()?.ip());
            entry.parse().ok().or_else(with_port)
        });
        forwarded.unwrap_or(peer).to_canonical()
    }
}

/// Whether an MCP client needs this path. None of these takes a cookie.
fn is_for_clients(path: &str) -> bool {
    let is_endpoint = path == "/mcp" || path.starts_with("/mcp/");
    let is_oauth = matches!(path, "/oauth/register" | "/oauth/token" | "/oauth/revoke");
    is_endpoint || is_oauth || path.starts_with("/.well-known/")
}

fn host(headers: &HeaderMap) -> &str {
    headers
        .get(header::HOST)
        .and_then(|host| host.to_str().ok())
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_client_is_the_entry_that_the_outermost_proxy_added() {
        let mut headers = HeaderMap::new();
        let first = HeaderValue::from_bytes(b"\xff, 192.0.2.9, 192.0.2.1:80").unwrap();
        headers.append("x-forwarded-for", first);
        headers.append("x-forwarded-for", "192.0.2.2".parse().unwrap());
        let peer: SocketAddr = "127.0.0.1:1".parse().unwrap();
        for (hops, client) in [(0, "127.0.0.1"), (1, "192.0.2.2"), (2, "192.0.2.1")] {
            let site = Site::new(peer, None, false, hops, &[]).unwrap();
            assert_eq!(site.address(peer.ip(), &headers).to_string(), client);
        }
    }
}
