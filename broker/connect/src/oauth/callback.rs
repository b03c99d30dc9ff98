//! The loopback listener that the browser comes back to. It exists only while a login is under way.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use oauth2::CsrfToken;
use ring::digest::{SHA256, digest};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use url::{Host, Position, Url};

use super::login::Registration;
use crate::error::{Result, invalid};

/// Large, because browsers send every cookie of the host, whatever port it was set by.
const MAX_HEAD: usize = 64 << 10;
const MAX_CONNECTIONS: usize = 64;
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);

/// The query of the redirect.
pub type Answer = HashMap<String, String>;

pub struct Callback {
    listener: TcpListener,
    uri: Url,
}

struct Expected {
    uri: Url,
    state: CsrfToken,
    provider_origin: String,
}

impl Callback {
    /// Listens where the user said, else where `known` is registered if that is free, else
    /// anywhere.
    pub async fn listen(chosen: Option<&Url>, known: Option<&Registration>) -> Result<Self> {
        if let Some(uri) = chosen {
            return Self::bind(uri.clone()).await;
        }
        if let Some(known) = known
            && let Ok(callback) = Self::bind(known.redirect_uri.clone()).await
        {
            return Ok(callback);
        }
        Self::bind("http://127.0.0.1:0/callback".parse().expect("a valid URL")).await
    }

    async fn bind(mut uri: Url) -> Result<Self> {
        let is_loopback_http = uri.scheme() == "http" && broker_web::is_secure(&uri);
        let address = match uri.host().filter(|_| is_loopback_http) {
            Some(Host::Ipv4(ip)) => IpAddr::from(ip),
            Some(Host::Ipv6(ip)) => ip.into(),
            Some(Host::Domain(_)) => Ipv4Addr::LOCALHOST.into(),
            None => {
                return Err(invalid!(
                    "--redirect-uri must be http://127.0.0.1:PORT/... or on localhost"
                ));
            }
        };
        let cant_listen = |error| invalid!("can't listen at {uri} for the login: {error}");
        let listener = TcpListener::bind((address, uri.port().unwrap_or(80)))
            .await
            .map_err(cant_listen)?;
        let port = listener.local_addr().map_err(cant_listen)?.port();
        uri.set_port(Some(port)).expect("an http URL has a port");
        Ok(Self { listener, uri })
    }

    pub fn uri(&self) -> &Url {
        &self.uri
    }

    /// Waits for the visit that carries `state`. Any other is turned away and changes nothing.
    pub async fn answer(self, state: CsrfToken, provider_origin: String) -> Answer {
        let expected = Arc::new(Expected {
            uri: self.uri,
            state,
            provider_origin,
        });
        // Connections are served side by side, because browsers open spare ones and send nothing on
        // them.
        let mut visits = JoinSet::new();
        loop {
            tokio::select! {
                accepted = self.listener.accept(), if visits.len() < MAX_CONNECTIONS => match accepted {
                    Ok((stream, _)) => {
                        visits.spawn(timeout(CONNECTION_TIMEOUT, visit(stream, expected.clone())));
                    }
                    Err(_) => sleep(Duration::from_millis(100)).await,
                },
                Some(visit) = visits.join_next() => if let Ok(Ok(Some(answer))) = visit {
                    return answer;
                },
            }
        }
    }
}

async fn visit(mut stream: TcpStream, expected: Arc<Expected>) -> Option<Answer> {
    let mut head = Vec::new();
    let answer = loop {
        if head.len() > MAX_HEAD || stream.read_buf(&mut head).await.ok()? == 0 {
            return None;
        }
        let mut headers = [httparse::EMPTY_HEADER; 100];
        let mut request = httparse::Request::new(&mut headers);
        if request.parse(&head).ok()?.is_complete() {
            break expected.admit(&request);
        }
    };
    let (status, text) = match &answer {
        Some(answer) if answer.contains_key("error") => {
            ("200 OK", "The login was refused. You can close this tab.")
        }
        Some(_) => (
            "200 OK",
            "broker has the answer to its login. You can close this tab.",
        ),
        None => (
            "400 Bad Request",
            "This is not the login that broker is waiting for.",
        ),
    };
    let page = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nCache-Control: no-store\r\nConnection: close\r\n\
         Content-Length: {}\r\n\r\n{text}",
        text.len()
    );
    // The answer counts even if the tab has gone.
    let _ = stream.write_all(page.as_bytes()).await;
    answer
}

impl Expected {
    /// The query of `request`, if it is the provider's redirect. Any web page can send requests to
    /// loopback. The check of `Host` stops DNS rebinding, that of `Origin` stops other sites'
    /// scripts, and `state` shows that this is the login that we started.
    fn admit(&self, request: &httparse::Request) -> Option<Answer> {
        let header = |name: &str| {
            request
                .headers
                .iter()
                .find(|header| header.name.eq_ignore_ascii_case(name))
                .map(|header| header.value)
        };
        let url = self.uri.join(request.path?).ok()?;
        let answer: Answer = url.query_pairs().into_owned().collect();
        // Digests are compared in place of the values, so that the time taken tells a guesser
        // nothing.
        let hash = |text: &str| digest(&SHA256, text.as_bytes());
        let genuine = request.method == Some("GET")
            && url.path() == self.uri.path()
            && header("host")? == self.uri[Position::BeforeHost..Position::AfterPort].as_bytes()
            && header("origin")
                .is_none_or(|from| from == b"null" || from == self.provider_origin.as_bytes())
            && hash(answer.get("state")?).as_ref() == hash(self.state.secret()).as_ref();
        genuine.then_some(answer)
    }
}
