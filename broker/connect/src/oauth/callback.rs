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

use super::registration::Registration;
use crate::Result;
use crate::error::invalid;

/// Browsers send every cookie of the host, whatever its port.
const MAX_HEAD: usize = 64 << 10;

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
    /// Listens where the user said, else where `known` is registered if that is free, else anywhere.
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
        let address = match uri
            .host()
            .filter(|_| uri.scheme() == "http" && broker_web::is_secure(&uri))
        {
            Some(Host::Ipv4(ip)) => IpAddr::from(ip),
            Some(Host::Ipv6(ip)) => ip.into(),
            Some(Host::Domain(_)) => Ipv4Addr::LOCALHOST.into(),
            None => {
                return Err(invalid!(
                    "--redirect-uri must be http://127.0.0.1:PORT/... or on localhost"
                ));
            }
        };
        let bound = TcpListener::bind((address, uri.port().unwrap_or(80))).await;
        let (port, listener) = bound
            .and_then(|listener| Ok((listener.local_addr()?.port(), listener)))
            .map_err(|error| invalid!("can't listen at {uri} for the login: {error}"))?;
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
        // Browsers open spare connections and say nothing on them.
        let mut visits = JoinSet::new();
        loop {
            tokio::select! {
                accepted = self.listener.accept(), if visits.len() < 64 => match accepted {
                    Ok((stream, _)) => {
                        visits.spawn(timeout(Duration::from_secs(10), visit(stream, expected.clone())));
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
        // Comparing digests tells a guesser nothing by its timing.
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
