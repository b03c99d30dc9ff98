//! Requests to one server, authorized in the way that it asks for.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use broker_disk::files;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue, StatusCode};
use reqwest::Response;
use tokio::sync::OnceCell;
use url::Url;

use crate::aauth::{self, Agent, Identity};
use crate::error::invalid;
use crate::oauth::{self, Challenge, OAuth, Scheme};
use crate::web::{self, Request, Web};
use crate::{Error, Gate, Result};

/// What the user has to offer a server.
pub struct Credentials {
    /// Sent with every request. With `Authorization` among them, no login is ever started.
    pub headers: HeaderMap,
    /// A file that holds a bearer token. It is read again when the token is refused.
    pub token_file: Option<PathBuf>,
    pub aauth: aauth::Options,
    pub oauth: oauth::Options,
}

/// An HTTP client for one origin. It sends a request again only after an answer that says it was not run.
pub struct Client {
    url: Url,
    web: Arc<Web>,
    gate: Gate,
    headers: HeaderMap,
    token: Option<TokenFile>,
    oauth: Arc<OAuth>,
    aauth: aauth::Options,
    agent: OnceCell<Agent>,
    /// An agent that is merely in `~/.aauth` isn't shown to a server until that asks for one.
    signing: AtomicBool,
}

impl Client {
    pub fn new(url: Url, credentials: Credentials, web: Web) -> Result<Self> {
        web::require_secure(&url)?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err(invalid!(
                "a login can't be part of the URL: use --header 'Authorization: Basic ...'"
            ));
        }
        let Credentials {
            headers,
            token_file,
            aauth,
            oauth,
        } = credentials;
        let (web, gate) = (Arc::new(web), Gate::default());
        Ok(Self {
            oauth: Arc::new(OAuth::new(url.clone(), oauth, web.clone(), gate.clone())?),
            token: token_file.map(TokenFile::open).transpose()?,
            signing: aauth.names_an_agent().into(),
            agent: OnceCell::new(),
            url,
            web,
            gate,
            headers,
            aauth,
        })
    }

    pub fn url(&self) -> &Url {
        &self.url
    }

    /// Finds a fault in the AAuth settings that the user gave now, rather than at the first call.
    pub async fn check(&self) -> Result<()> {
        if self.signing.load(Relaxed) {
            self.agent().await.map(drop)
        } else {
            Ok(())
        }
    }

    /// Sends `request`, first going through whatever login or consent the server demands.
    pub async fn send(&self, request: Request) -> Result<Response> {
        self.follow(request, true).await
    }

    /// Sends `request` with the credentials at hand, and starts no flow.
    pub async fn send_as_is(&self, request: Request) -> Result<Response> {
        self.follow(request, false).await
    }

    /// Follows the redirects that keep method and body, such as `/mcp` to `/mcp/`, within the origin.
    async fn follow(&self, mut request: Request, flows: bool) -> Result<Response> {
        request.headers.extend(self.headers.clone());
        for _ in 0..4 {
            if request.url.origin() != self.url.origin() {
                let (ours, other) = (web::origin(&self.url), web::origin(&request.url));
                return Err(invalid!(
                    "{ours} points to {other}. If you trust that, connect to it instead"
                ));
            }
            let response = self.authorized(&request, flows).await?;
            match (response.status().as_u16(), web::location(&response)) {
                (307 | 308, Some(next)) => request.url = next,
                (301..=303, Some(next)) if next.origin() != self.url.origin() => request.url = next,
                _ => return Ok(response),
            }
        }
        Err(invalid!(
            "{} redirects too many times",
            web::origin(&self.url)
        ))
    }

    async fn authorized(&self, request: &Request, flows: bool) -> Result<Response> {
        if let Some(token) = &self.token {
            return token.send(&self.web, request).await;
        }
        if self.headers.contains_key(AUTHORIZATION) {
            return self.web.send(request.clone()).await;
        }
        // Not for a goodbye: an exit in the middle of a refresh would lose a token that works only once.
        if flows && !self.signing.load(Relaxed) {
            self.oauth.refresh_if_due().await;
        }
        let (mut attempt, mut signed) = (oauth::Attempt::default(), false);
        loop {
            if !signed && self.signing.load(Relaxed) {
                signed = true;
                let agent = self.agent().await?;
                let response = if flows {
                    agent.send(request).await?
                } else {
                    agent.send_as_is(request).await?
                };
                if response.status() != StatusCode::UNAUTHORIZED
                    || aauth::is_challenge(response.headers())
                {
                    return Ok(response);
                }
                self.signing.store(false, Relaxed);
            }
            let response = self.oauth.send(request, &mut attempt).await?;
            let Some(challenge) = Challenge::of(&response).filter(|_| flows) else {
                return Ok(response);
            };
            if !signed && self.prefers_aauth(&response, &challenge).await? {
                self.signing.store(true, Relaxed);
            } else if !self.oauth.answer(challenge, &mut attempt).await? {
                return Ok(response);
            }
        }
    }

    async fn prefers_aauth(&self, response: &Response, challenge: &Challenge) -> Result<bool> {
        Ok(
            match (aauth::is_challenge(response.headers()), challenge.scheme) {
                (true, Scheme::Unnamed | Scheme::Other) => self.agent().await.map(|_| true)?,
                (false, Scheme::Bearer | Scheme::Other) => false,
                (true, Scheme::Bearer) | (false, Scheme::Unnamed) => {
                    self.aauth.has_configured_agent() && self.agent().await.is_ok()
                }
            },
        )
    }

    async fn agent(&self) -> Result<&Agent> {
        let load = async || {
            Agent::new(
                Identity::find(&self.aauth).await?,
                self.web.clone(),
                self.gate.clone(),
            )
            .await
        };
        self.agent
            .get_or_try_init(load)
            .await
            .map_err(Error::in_flow)
    }
}

struct TokenFile {
    path: PathBuf,
    bearer: Mutex<HeaderValue>,
}

impl TokenFile {
    fn open(path: PathBuf) -> Result<Self> {
        Ok(Self {
            bearer: Self::read(&path)?.into(),
            path,
        })
    }

    fn read(path: &std::path::Path) -> Result<HeaderValue> {
        match files::read_text(path)?
            .split_whitespace()
            .collect::<Vec<_>>()[..]
        {
            [token] | ["Bearer", token] => web::secret(&format!("Bearer {token}")),
            [] => Err(invalid!(
                "{} is missing or empty: put the token in it",
                path.display()
            )),
            _ => Err(invalid!(
                "{} must hold the token and nothing else",
                path.display()
            )),
        }
    }

    async fn send(&self, web: &Web, request: &Request) -> Result<Response> {
        let send = |bearer: &HeaderValue| {
            let mut request = request.clone();
            request.headers.insert(AUTHORIZATION, bearer.clone());
            web.send(request)
        };
        let bearer = self.bearer.lock().unwrap().clone();
        let response = send(&bearer).await?;
        if response.status() == StatusCode::UNAUTHORIZED
            && let Some(newer) = Self::read(&self.path).ok().filter(|newer| *newer != bearer)
        {
            *self.bearer.lock().unwrap() = newer.clone();
            return send(&newer).await;
        }
        Ok(response)
    }
}
