//! HTTP proxies: which one leads to a URL, and asking it for a tunnel.

use std::io;

use broker_disk::network::Settings;
use http::Uri;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::address::{host_and_port, is_loopback};

/// The most that is read of a proxy's answer.
const MAX_ANSWER: usize = 16 << 10;
const MAX_HEADERS: usize = 64;

/// The proxy variables, parsed.
pub struct Proxies(Matcher);

impl Proxies {
    /// A variable that can't be parsed counts as unset. [`ignored_proxies`] says so.
    pub fn new(settings: &Settings) -> Self {
        let get = |name: &str| settings.get(name).cloned().unwrap_or_default();
        let builder = Matcher::builder()
            .all(get("ALL_PROXY"))
            .http(get("HTTP_PROXY"))
            .https(get("HTTPS_PROXY"))
            .no(get("NO_PROXY"));
        Self(builder.build_lossy())
    }

    /// The proxy that leads to `url`, if any. Plain http to this machine never goes through one, which
    /// would carry its token off the machine unencrypted.
    pub fn to(&self, url: &Uri) -> Option<Intercept> {
        if url.scheme_str() == Some("http") && url.host().is_some_and(is_loopback) {
            return None;
        }
        self.0.intercept(url)
    }
}

/// A warning for each variable that would apply to a backend, but that [`Proxies`] can't parse. None
/// quotes the value, which may hold a password.
pub fn ignored_proxies(settings: &Settings) -> impl Iterator<Item = String> {
    let is_bad = |url: &String| Matcher::builder().all(url).build_strict().is_err();
    let bad = ["HTTPS_PROXY", "ALL_PROXY"]
        .into_iter()
        .filter(move |&name| settings.get(name).is_some_and(is_bad));
    bad.map(|name| {
        format!("{name} is ignored: write it as http://user:password@host:port, with symbols percent-encoded")
    })
}

/// Why a proxy gave no tunnel. Each message completes a sentence that begins with the proxy's address.
#[derive(Debug, thiserror::Error)]
pub enum ProxyError {
    #[error("is not an http or https proxy")]
    OtherScheme,
    #[error("broke off ({0})")]
    Broke(#[from] io::Error),
    #[error("refused the way to {target} with status {status}")]
    Refused { target: String, status: u16 },
    #[error("gave no HTTP answer")]
    NoAnswer,
}

/// Sends `CONNECT` on a stream to `proxy`. After a success, the stream leads to `origin`. This is
/// written out because `hyper-util`'s own tunnel doesn't say with which status it was refused.
pub async fn open_tunnel(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    proxy: &Intercept,
    origin: &Uri,
) -> Result<(), ProxyError> {
    if !matches!(proxy.uri().scheme_str(), Some("http" | "https")) {
        return Err(ProxyError::OtherScheme);
    }
    let target = host_and_port(origin);
    let mut request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n").into_bytes();
    if let Some(login) = proxy.basic_auth() {
        request.extend([b"Proxy-Authorization: ", login.as_bytes(), b"\r\n"].concat());
    }
    request.extend(b"\r\n");
    stream.write_all(&request).await?;
    stream.flush().await?;

    // The origin speaks only after we do, so these reads can take no byte of its.
    let mut answer = Vec::with_capacity(MAX_ANSWER);
    while answer.len() < MAX_ANSWER && stream.read_buf(&mut answer).await? > 0 {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut response = httparse::Response::new(&mut headers);
        match (response.parse(&answer), response.code) {
            (Ok(httparse::Status::Partial), _) => {}
            (Ok(httparse::Status::Complete(_)), Some(200..300)) => return Ok(()),
            (_, Some(status)) => return Err(ProxyError::Refused { target, status }),
            (_, None) => break,
        }
    }
    Err(ProxyError::NoAnswer)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proxy_to(url: &str) -> Option<Intercept> {
        let settings = [("ALL_PROXY".into(), "http://me:pw@proxy.example:3128".into())];
        Proxies::new(&settings.into()).to(&url.parse().unwrap())
    }

    /// The outcome when the proxy answers with `answer`, and the request that it was sent.
    async fn ask(answer: &str) -> (Result<(), ProxyError>, String) {
        let origin = "https://[::1]";
        let mut stream = tokio::io::join(answer.as_bytes(), Vec::new());
        let proxy = proxy_to(origin).unwrap();
        let outcome = open_tunnel(&mut stream, &proxy, &origin.parse().unwrap()).await;
        (outcome, String::from_utf8(stream.into_inner().1).unwrap())
    }

    #[test]
    fn plain_http_to_this_machine_takes_no_proxy() {
        assert!(proxy_to("http://localhost:7878").is_none());
        assert!(proxy_to("http://[::1]:7878").is_none());
        assert!(proxy_to("https://localhost:7878").is_some());
    }

    #[tokio::test]
    async fn only_a_whole_answer_of_success_opens_the_tunnel() {
        let (outcome, request) = ask("HTTP/1.1 200 OK\r\n\r\n").await;
        outcome.unwrap();
        assert_eq!(
            request,
            "CONNECT [::1]:443 HTTP/1.1\r\nHost: [::1]:443\r\nProxy-Authorization: Basic bWU6cHc=\r\n\r\n"
        );
        let (outcome, _) = ask("HTTP/1.1 407 Who?\r\n\r\n").await;
        assert!(matches!(
            outcome,
            Err(ProxyError::Refused { status: 407, .. })
        ));
        for answer in ["", "HTTP/1.1 200 OK\r\n", "SSH-2.0-x\r\n"] {
            let (outcome, _) = ask(answer).await;
            assert!(matches!(outcome, Err(ProxyError::NoAnswer)), "{answer:?}");
        }
    }
}
