//! HTTP and the browser, as every kind of authorization uses them.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use broker_disk::network::Settings;
use broker_text::shell_word;
use broker_web::{Clients, browser, describe, is_secure};
use bytes::Bytes;
use http::header::{ACCEPT, ACCEPT_ENCODING, AsHeaderName, CONTENT_TYPE, IntoHeaderName, LOCATION};
use http::{HeaderMap, HeaderValue, Method};
use reqwest::Response;
use reqwest::cookie::Jar;
use serde::de::DeserializeOwned;
use url::Url;

use crate::absent_owner::AbsentOwner;
use crate::error::{Error, Result, excerpt, invalid, say};

/// Far above any metadata document or token.
const MAX_DOCUMENT: usize = 1 << 20;
/// Node and uvicorn close an idle connection after 5 s, and a sleep or a new network kills one in
/// silence. A call sent on it would be lost, and couldn't be sent again.
const IDLE_LIMIT: Duration = Duration::from_secs(4);
pub(crate) const MAX_REDIRECTS: usize = 3;
/// For a request that waits for no person and no tool, such as one for metadata or a token.
pub(crate) const SHORT_TIMEOUT: Duration = Duration::from_secs(30);

/// A request that can be sent again after a challenge.
#[derive(Clone)]
pub struct Request {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Option<Bytes>,
    /// For the whole exchange, body included.
    pub timeout: Option<Duration>,
}

impl Request {
    pub fn new(method: Method, url: Url) -> Self {
        Self {
            method,
            url,
            headers: HeaderMap::new(),
            body: None,
            timeout: None,
        }
    }

    /// A POST of JSON text.
    pub fn post(url: Url, json: impl Into<Bytes>) -> Self {
        Self {
            body: Some(json.into()),
            ..Self::new(Method::POST, url)
        }
        .with(CONTENT_TYPE, "application/json")
    }

    pub fn with(mut self, name: impl IntoHeaderName, value: &'static str) -> Self {
        self.headers.insert(name, HeaderValue::from_static(value));
        self
    }

    pub fn within(self, limit: Duration) -> Self {
        Self {
            timeout: Some(limit),
            ..self
        }
    }
}

/// The way out of this machine: HTTP with the daemon's proxy and CA settings, and the user's
/// browser.
pub struct Web {
    clients: Clients,
    opens_browser: bool,
    /// Other machines that the user allows to be reached by plain http.
    plain_http_hosts: Vec<String>,
    /// Set in a rule's bridge, where nobody is there to use a browser.
    absent_owner: Option<AbsentOwner>,
    /// The origins that requests have gone to, if anyone wants to know.
    visited: Option<Mutex<BTreeSet<String>>>,
}

impl Web {
    /// Without `opens_browser`, a page that the user must visit is only named on stderr.
    pub fn new(settings: Settings, opens_browser: bool) -> Self {
        // A load balancer may keep a session on its node by a cookie. Cookies stay in memory.
        let cookies = Arc::new(Jar::default());
        let clients = Clients::adjusted(settings, move |builder| {
            builder
                .pool_idle_timeout(IDLE_LIMIT)
                .cookie_provider(cookies.clone())
                .gzip(true)
                .deflate(true)
                .brotli(true)
        });
        Self {
            clients,
            opens_browser,
            plain_http_hosts: Vec::new(),
            absent_owner: None,
            visited: None,
        }
    }

    /// Allows plain http to these hosts, on any port.
    pub fn allowing_plain_http(self, plain_http_hosts: Vec<String>) -> Self {
        Self {
            plain_http_hosts,
            ..self
        }
    }

    pub(crate) fn unattended(self, owner: AbsentOwner) -> Self {
        Self {
            absent_owner: Some(owner),
            ..self
        }
    }

    pub(crate) fn absent_owner(&self) -> Option<&AbsentOwner> {
        self.absent_owner.as_ref()
    }

    pub(crate) fn recording_origins(self) -> Self {
        Self {
            visited: Some(Mutex::default()),
            ..self
        }
    }

    /// Empty without [`Self::recording_origins`].
    pub(crate) fn visited_origins(&self) -> BTreeSet<String> {
        let visited = self.visited.as_ref();
        visited.map_or_else(BTreeSet::new, |visited| visited.lock().unwrap().clone())
    }

    pub(crate) fn require_secure(&self, url: &Url) -> Result<()> {
        let host = url.host_str().unwrap_or_default();
        let is_named = |allowed: &String| allowed.eq_ignore_ascii_case(host);
        if url.scheme() != "http" || is_secure(url) {
            require_secure(url)
        } else if self.plain_http_hosts.iter().any(is_named) {
            Ok(())
        } else {
            Err(invalid!(
                "refusing http://{host}: use https, or http only on this machine. If you trust everyone on \
                 the network between with your tokens and calls, pass {}",
                shell_word(&format!("--allow-http={host}"))
            ))
        }
    }

    /// As [`check_supplied_url`], but with the plain http that the user allows.
    pub(crate) fn check_supplied_url(&self, source: &Url, url: &str) -> Result<Url> {
        parse_supplied_url(source, url, |url| self.require_secure(url))
    }

    /// Sends `request` once. No redirect is followed.
    pub(crate) async fn send(&self, request: Request) -> Result<Response> {
        let Request {
            method,
            url,
            mut headers,
            body,
            timeout,
        } = request;
        self.require_secure(&url)?;
        if let Some(visited) = &self.visited {
            visited.lock().unwrap().insert(origin(&url));
        }
        // Compression is undone but not asked for, since a proxy that compresses holds events back.
        headers
            .entry(ACCEPT_ENCODING)
            .or_insert(HeaderValue::from_static("identity"));
        let client = self.clients.to(&url).map_err(|error| invalid!("{error}"))?;
        let mut outgoing = reqwest::Request::new(method, url.clone());
        *outgoing.headers_mut() = headers;
        *outgoing.body_mut() = body.map(Into::into);
        *outgoing.timeout_mut() = timeout;
        match client.execute(outgoing).await {
            Ok(response) => Ok(response),
            Err(error) if error.is_connect() => {
                Err(Error::Unreachable(origin(&url), describe(error)))
            }
            Err(error) => Err(Error::Broken(origin(&url), describe(error))),
        }
    }

    /// A public JSON document, or `None` if there is none at `url`.
    pub(crate) async fn document<T: DeserializeOwned>(&self, url: Url) -> Result<Option<T>> {
        match self.find_document(url).await? {
            Some(response) => json(response).await.map(Some),
            None => Ok(None),
        }
    }

    /// As [`Self::document`], but leaves the body unread.
    pub(crate) async fn find_document(&self, mut url: Url) -> Result<Option<Response>> {
        for _ in 0..=MAX_REDIRECTS {
            let request = Request::new(Method::GET, url.clone()).with(ACCEPT, "application/json");
            let response = self.send(request.within(SHORT_TIMEOUT)).await?;
            match (response.status().as_u16(), location(&response)) {
                (300..400, Some(next)) => url = self.check_supplied_url(&url, next.as_str())?,
                (429 | 500.., _) => return Err(refusal(response).await),
                // Many sites answer every path with their front page.
                (200, _) if !has_type(&response, "text/html") => return Ok(Some(response)),
                _ => return Ok(None),
            }
        }
        Err(invalid!("{} redirects too many times", origin(&url)))
    }

    /// Sends the user to `url`, which has been through [`check_supplied_url`].
    pub(crate) fn show(&self, purpose: &str, url: &Url) {
        say(format_args!("to {purpose}, open {url}"));
        if let Some(owner) = &self.absent_owner {
            owner.ask_for_consent();
        }
        if self.opens_browser
            && let Err(error) = browser::open_with_plain_http(url)
        {
            say(error);
        }
    }
}

fn require_secure(url: &Url) -> Result<()> {
    if is_secure(url) {
        return Ok(());
    }
    let scheme = excerpt(url.scheme());
    let host = url.host_str().unwrap_or_default();
    Err(invalid!(
        "refusing {scheme}://{host}: use https, or http only on this machine"
    ))
}

/// Parses and checks a URL that the server at `source` supplied. Only a server on this machine may
/// point at this machine, or a remote one could use us to reach services that listen on loopback.
pub(crate) fn check_supplied_url(source: &Url, url: &str) -> Result<Url> {
    parse_supplied_url(source, url, require_secure)
}

fn parse_supplied_url(
    source: &Url,
    url: &str,
    check_scheme: impl Fn(&Url) -> Result<()>,
) -> Result<Url> {
    let is_local = |url: &Url| url.host_str().is_some_and(broker_dial::is_loopback);
    let parsed =
        Url::parse(url).map_err(|error| invalid!("{} named a bad URL: {error}", origin(source)))?;
    check_scheme(&parsed)?;
    if is_local(&parsed) && !is_local(source) {
        return Err(invalid!(
            "refusing {}: {} may not point at this machine",
            origin(&parsed),
            origin(source)
        ));
    }
    Ok(parsed)
}

/// The part of a URL that is safe to print.
pub(crate) fn origin(url: &Url) -> String {
    url.origin().ascii_serialization()
}

pub(crate) fn header(response: &Response, name: impl AsHeaderName) -> Option<&str> {
    response.headers().get(name)?.to_str().ok()
}

/// Every line of a header, joined as HTTP defines.
pub(crate) fn field(headers: &HeaderMap, name: impl AsHeaderName) -> Option<String> {
    let lines: Vec<_> = headers
        .get_all(name)
        .iter()
        .map(|line| String::from_utf8_lossy(line.as_bytes()))
        .collect();
    if lines.is_empty() {
        return None;
    }
    Some(lines.join(", "))
}

pub(crate) fn location(response: &Response) -> Option<Url> {
    response.url().join(header(response, LOCATION)?).ok()
}

pub(crate) fn has_type(response: &Response, media_type: &str) -> bool {
    let declared = header(response, CONTENT_TYPE).and_then(|value| value.split(';').next());
    declared.is_some_and(|declared| declared.trim().eq_ignore_ascii_case(media_type))
}

/// A header value that is left out of debug output.
pub(crate) fn sensitive_value(value: &str) -> Result<HeaderValue> {
    let mut value = HeaderValue::from_str(value)
        .map_err(|_| invalid!("a token holds characters that HTTP can't carry"))?;
    value.set_sensitive(true);
    Ok(value)
}

pub(crate) async fn chunk(response: &mut Response) -> Result<Option<Bytes>> {
    response
        .chunk()
        .await
        .map_err(|error| Error::Broken(origin(response.url()), describe(error)))
}

/// The whole body. One of more than `limit` bytes is [`Error::Invalid`], and is not read to its
/// end.
pub(crate) async fn body(mut response: Response, limit: usize) -> Result<Vec<u8>> {
    let announced = response.content_length().unwrap_or(0);
    let mut body = Vec::new();
    while announced <= limit as u64 && body.len() <= limit {
        match chunk(&mut response).await? {
            Some(chunk) => body.extend_from_slice(&chunk),
            None => return Ok(body),
        }
    }
    Err(invalid!(
        "the answer from {} is larger than {} MiB",
        origin(response.url()),
        limit >> 20
    ))
}

pub(crate) async fn small_body(response: Response) -> Result<Vec<u8>> {
    body(response, MAX_DOCUMENT).await
}

pub(crate) async fn json<T: DeserializeOwned>(response: Response) -> Result<T> {
    // The path may end in the server's own, which may hold a key.
    let place = origin(response.url());
    let bytes = small_body(response).await?;
    serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes)).map_err(
        |error| {
            invalid!(
                "{place} gave an unusable answer: {}",
                describe_json_error(&error)
            )
        },
    )
}

/// Describes `error` without any of the input. serde quotes a value of the wrong type, which could
/// be a secret.
pub(crate) fn describe_json_error(error: &serde_json::Error) -> String {
    let text = error.to_string();
    if text.contains('"') {
        format!("an unexpected value at line {}", error.line())
    } else {
        text
    }
}

/// The error for a response with an unwanted status, with what its body says about the cause.
pub(crate) async fn refusal(response: Response) -> Error {
    let head = format!("{} answered {}", origin(response.url()), response.status());
    let body = small_body(response).await.unwrap_or_default();
    invalid!("{head}{}", reason(&body))
}

/// The error members of an OAuth or problem document, each after `: `, to append to a message. The
/// rest of a body is never shown, because it could echo a token.
pub(crate) fn reason(body: &[u8]) -> String {
    let problem: serde_json::Value = serde_json::from_slice(body).unwrap_or_default();
    let members = [
        "/error",
        "/error/message",
        "/error_description",
        "/detail",
        "/message",
    ];
    let texts = members
        .iter()
        .filter_map(|path| problem.pointer(path)?.as_str());
    texts.map(|text| format!(": {}", excerpt(text))).collect()
}

/// Seconds since 1970. Unlike `Instant`, it counts the time that the machine sleeps.
pub(crate) fn now() -> u64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .map_or(0, |time| time.as_secs())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_may_name_only_https_or_its_own_machine() {
        let far = "https://a.example".parse().unwrap();
        let near = "http://[::1]:1".parse().unwrap();
        for url in [
            "file:///etc/passwd",
            "$(id)",
            "javascript:1",
            "http://b.example/",
            "-a Calculator",
        ] {
            assert!(
                check_supplied_url(&far, url).is_err() && check_supplied_url(&near, url).is_err(),
                "{url}"
            );
        }
        for url in [
            "http://localhost:2/",
            "https://127.0.0.1/",
            "http://0x7f.1/",
        ] {
            assert!(
                check_supplied_url(&far, url).is_err() && check_supplied_url(&near, url).is_ok(),
                "{url}"
            );
        }
        assert!(check_supplied_url(&far, "https://b.example/").is_ok());
    }

    #[test]
    fn plain_http_is_allowed_only_to_the_hosts_that_were_named() {
        let web =
            Web::new(Settings::default(), false).allowing_plain_http(vec!["nas.example".into()]);
        let source = "http://nas.example/mcp".parse().unwrap();
        assert!(
            web.check_supplied_url(&source, "http://NAS.example:9000/token")
                .is_ok()
        );
        for url in [
            "ftp://nas.example/",
            "http://127.0.0.1/",
            "http://nas.example.b.example/",
        ] {
            assert!(web.check_supplied_url(&source, url).is_err(), "{url}");
        }
        let refusal = web
            .check_supplied_url(&source, "http://b.example/")
            .unwrap_err();
        assert!(refusal.to_string().contains("--allow-http=b.example"));
    }

    #[test]
    fn a_parse_error_quotes_no_value() {
        let error = serde_json::from_str::<u8>(r#""hunter2""#).unwrap_err();
        assert!(!describe_json_error(&error).contains("hunter2"));
    }
}
