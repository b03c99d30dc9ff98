//! HTTP proxies: which one leads to a URL, and asking it for a tunnel.

use std::io;

use broker_disk::network::Settings;
use http::Uri;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::address::{host_and_port, is_https, is_loopback, port};

/// The most that is read of a proxy's answer.
const MAX_ANSWER: usize = 16 << 10;
const MAX_HEADERS: usize = 64;

/// The proxy variables.
pub struct Proxies {
    all: String,
    http: String,
    https: String,
    exceptions: String,
}

impl Proxies {
    /// A variable that can't be parsed counts as unset. [`ignored_proxies`] says so.
    pub fn new(settings: &Settings) -> Self {
        let get = |name: &str| settings.get(name).cloned().unwrap_or_default();
        Self {
            all: get("ALL_PROXY"),
            http: get("HTTP_PROXY"),
            https: get("HTTPS_PROXY"),
            exceptions: get("NO_PROXY"),
        }
    }

    /// The proxy that leads to `url`, if any. Plain http to this machine never goes through one, which
    /// would carry its token off the machine unencrypted.
    pub fn to(&self, url: &Uri) -> Option<Intercept> {
        if url.scheme_str() == Some("http") && url.host().is_some_and(is_loopback) {
            return None;
        }
        let exceptions = self.exceptions.split(',');
        let exceptions = exceptions.filter_map(|entry| exception_at(entry.trim(), port(url)));
        Matcher::builder()
            .all(&self.all)
            .http(&self.http)
            .https(&self.https)
            .no(Vec::from_iter(exceptions).join(","))
            .build_lossy()
            .intercept(url)
    }

    /// The variable that names the proxy for `url`.
    pub fn variable(&self, url: &Uri) -> &'static str {
        match is_https(url) {
            true if is_proxy_url(&self.https) => "HTTPS_PROXY",
            false if is_proxy_url(&self.http) => "HTTP_PROXY",
            _ => "ALL_PROXY",
        }
    }
}

fn is_proxy_url(url: &str) -> bool {
    !url.is_empty() && Matcher::builder().all(url).build_strict().is_ok()
}

/// An entry of `NO_PROXY` as [`Matcher`] takes it, which knows neither ports nor `*.domain`. `None` if
/// the entry is for another port.
fn exception_at(entry: &str, port: u16) -> Option<&str> {
    let host = match entry.rsplit_once(':') {
        // An IPv6 address has colons of its own, and takes a port only after brackets.
        Some((host, only)) if !host.contains(':') || host.ends_with(']') => {
            (only.parse() == Ok(port)).then_some(host)?
        }
        _ => entry,
    };
    let host = host.trim_start_matches('[').trim_end_matches(']');
    Some(host.strip_prefix("*.").unwrap_or(host))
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
    #[error("is a SOCKS proxy, and only http and https proxies can be used")]
    Socks,
    #[error(
        "wants a login by {0}, and only Basic can be sent. A local relay that speaks it, such as px or \
         cntlm, can stand in between"
    )]
    OtherLogin(String),
    #[error("broke off ({0})")]
    Broke(#[from] io::Error),
    #[error("refused the way to {target} with status {status}")]
    Refused { target: String, status: u16 },
    #[error("gave no HTTP answer")]
    NoAnswer,
}

impl ProxyError {
    /// What to do about it, if `variable` names the proxy.
    pub(crate) fn advice(&self, variable: &str) -> String {
        match self {
            Self::Socks | Self::OtherLogin(_) => {
                format!("Name another proxy in {variable}, or list the host in NO_PROXY")
            }
            _ => format!("Check {variable}, and the user and password in it"),
        }
    }
}

/// Sends `CONNECT` on a stream to `proxy`. After a success, the stream leads to `origin`. This is
/// written out because `hyper-util`'s own tunnel doesn't say with which status it was refused.
pub async fn open_tunnel(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    proxy: &Intercept,
    origin: &Uri,
) -> Result<(), ProxyError> {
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
            (Ok(httparse::Status::Complete(_)), Some(407))
                if let Some(schemes) = other_logins(response.headers) =>
            {
                return Err(ProxyError::OtherLogin(schemes));
            }
            (_, Some(status)) => return Err(ProxyError::Refused { target, status }),
            (_, None) => break,
        }
    }
    Err(ProxyError::NoAnswer)
}

/// The ways to log in that a proxy offers, if Basic is not among them.
fn other_logins(headers: &[httparse::Header]) -> Option<String> {
    let challenges = headers
        .iter()
        .filter(|header| header.name.eq_ignore_ascii_case("proxy-authenticate"))
        .filter_map(|header| str::from_utf8(header.value).ok());
    // Commas part the challenges, and also their parameters, which have an `=`.
    let schemes: Vec<_> = challenges
        .flat_map(|list| list.split(','))
        .filter_map(|challenge| challenge.split_whitespace().next())
        .filter(|word| word.bytes().all(|byte| byte.is_ascii_alphanumeric()))
        .collect();
    let has_basic = schemes.iter().any(|it| it.eq_ignore_ascii_case("basic"));
    (!has_basic && !schemes.is_empty()).then(|| schemes.join(" or "))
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

    #[test]
    fn no_proxy_takes_ports_and_wildcards() {
        let exceptions = "a.example:8443, *.b.example,[2001:db8::1]:443,2001:db8::2,192.0.2.0/24";
        let settings = [
            ("ALL_PROXY".into(), "http://proxy.example".into()),
            ("NO_PROXY".into(), exceptions.into()),
        ];
        let proxies = Proxies::new(&settings.into());
        for (authority, direct) in [
            ("a.example:8443", true),
            ("a.example", false),
            ("x.b.example", true),
            ("xb.example", false),
            ("[2001:db8::1]", true),
            ("[2001:db8::1]:444", false),
            ("[2001:db8::2]:444", true),
            ("192.0.2.7", true),
        ] {
            let url = format!("https://{authority}").parse().unwrap();
            assert_eq!(proxies.to(&url).is_none(), direct, "{authority}");
            assert_eq!(proxies.variable(&url), "ALL_PROXY");
        }
    }

    #[tokio::test]
    async fn a_login_that_we_cannot_give_is_named() {
        let offer =
            "HTTP/1.1 407 Who?\r\nProxy-Authenticate: Negotiate\r\nproxy-authenticate: NTLM";
        let (outcome, _) = ask(&format!("{offer}\r\n\r\n")).await;
        assert!(matches!(outcome, Err(ProxyError::OtherLogin(it)) if it == "Negotiate or NTLM"));
        let (outcome, _) = ask(&format!("{offer}, Basic realm=\"x\"\r\n\r\n")).await;
        assert!(matches!(
            outcome,
            Err(ProxyError::Refused { status: 407, .. })
        ));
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
