//! Requests to one server, authorized in the way that it asks for.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use http::header::AUTHORIZATION;
use http::{HeaderMap, StatusCode};
use reqwest::Response;
use tokio::sync::OnceCell;
use url::Url;

use crate::aauth::{self, Agent, Identity, SavedAgent};
use crate::error::{Error, Result, invalid};
use crate::gate::Gate;
use crate::oauth::{self, Challenge, OAuth, Scheme, Store};
use crate::token_file::TokenFile;
use crate::web::{self, MAX_REDIRECTS, Request, Web};

/// What the user has to offer a server.
pub struct Credentials {
    /// Sent with every request. With `Authorization` among them, no login is ever started.
    pub headers: HeaderMap,
    /// A file that holds a bearer token. It is read again when the token is refused.
    pub token_file: Option<PathBuf>,
    pub aauth: aauth::Options,
    pub oauth: oauth::Options,
}

/// An HTTP client for one origin. It sends a request again only after an answer that says it was
/// not run.
pub struct Client {
    url: Url,
    web: Arc<Web>,
    gate: Gate,
    headers: HeaderMap,
    token: Option<TokenFile>,
    oauth: Arc<OAuth>,
    aauth: aauth::Options,
    agent: OnceCell<Agent>,
    /// Whether requests are signed with AAuth. It starts true only if the user named an agent: one
    /// that is merely in `~/.aauth` isn't shown to a server until that server asks for one.
    signing: AtomicBool,
}

/// Whether a request may start an authorization flow: a login, a refresh, or a request for consent.
#[derive(Clone, Copy, PartialEq)]
enum Flows {
    Allowed,
    Forbidden,
}

impl Client {
    pub fn new(url: Url, credentials: Credentials, web: Web) -> Result<Self> {
        let store = Store::new(&credentials.oauth.folder, &url);
        Self::with_store(url, credentials, web, store)
    }

    /// As [`Self::new`], with the OAuth login in `store`.
    pub(crate) fn with_store(
        url: Url,
        credentials: Credentials,
        web: Web,
        store: Store,
    ) -> Result<Self> {
        web.require_secure(&url)?;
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
        let web = Arc::new(web);
        let gate = Gate::default();
        Ok(Self {
            oauth: Arc::new(OAuth::new(
                url.clone(),
                oauth,
                store,
                web.clone(),
                gate.clone(),
            )?),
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

    pub(crate) fn web(&self) -> &Web {
        &self.web
    }

    pub(crate) fn oauth(&self) -> &Arc<OAuth> {
        &self.oauth
    }

    /// The agent, if requests are being signed with one.
    pub(crate) async fn signing_agent(&self) -> Option<SavedAgent> {
        let agent = self.agent.get().filter(|_| self.signing.load(Relaxed))?;
        Some(agent.to_saved().await)
    }

    /// Call this before exiting, and send nothing afterwards. It waits until the outcome of an OAuth
    /// refresh is stored.
    pub async fn finish_refreshing(&self) {
        self.oauth.finish_refreshing().await;
    }

    /// Loads the agent that the user named, so that a fault in its settings shows at the start and
    /// not at the first call.
    pub async fn check(&self) -> Result<()> {
        if self.signing.load(Relaxed) {
            self.agent().await?;
        }
        Ok(())
    }

    /// Sends `request`, first going through whatever login or consent the server demands.
    pub async fn send(&self, request: Request) -> Result<Response> {
        let response = self
            .send_following_redirects(request, Flows::Allowed)
            .await?;
        if let Some(owner) = self.web.absent_owner()
            && response.status().is_success()
            && !self.gate.is_busy()
        {
            let has_login = self.signing.load(Relaxed) || self.oauth.current().is_some();
            owner.note_success(has_login || self.headers.contains_key(AUTHORIZATION));
        }
        Ok(response)
    }

    /// Sends `request` with the credentials at hand, and starts no flow.
    pub async fn send_as_is(&self, request: Request) -> Result<Response> {
        self.send_following_redirects(request, Flows::Forbidden)
            .await
    }

    /// Follows the redirects that keep method and body, such as `/mcp` to `/mcp/`, within the
    /// origin.
    async fn send_following_redirects(
        &self,
        mut request: Request,
        flows: Flows,
    ) -> Result<Response> {
        request.headers.extend(self.headers.clone());
        for _ in 0..=MAX_REDIRECTS {
            if request.url.origin() != self.url.origin() {
                let ours = web::origin(&self.url);
                let other = web::origin(&request.url);
                return Err(invalid!(
                    "{ours} points to {other}. If you trust that, connect to it instead"
                ));
            }
            let response = self.send_authorized(&request, flows).await?;
            match (response.status().as_u16(), web::location(&response)) {
                (307 | 308, Some(next)) => request.url = next,
                // Never followed. The check above turns it into an error that names the other
                // origin.
                (301..=303, Some(next)) if next.origin() != self.url.origin() => request.url = next,
                _ => return Ok(response),
            }
        }
        Err(invalid!(
            "{} redirects too many times",
            web::origin(&self.url)
        ))
    }

    async fn send_authorized(&self, request: &Request, flows: Flows) -> Result<Response> {
        if let Some(token) = &self.token {
            return token.send(&self.web, request).await;
        }
        if self.headers.contains_key(AUTHORIZATION) {
            let response = self.web.send(request.clone()).await?;
            if response.status() == StatusCode::UNAUTHORIZED
                && let Some(owner) = self.web.absent_owner()
            {
                owner.note_refused_key();
            }
            return Ok(response);
        }
        // A request without flows may be the last before we exit. An exit in the middle of a
        // refresh would lose the new refresh token, and the old one may work only once.
        if flows == Flows::Allowed && !self.signing.load(Relaxed) {
            self.oauth.refresh_if_due().await;
        }
        let mut attempt = oauth::Attempt::default();
        let mut has_tried_aauth = false;
        loop {
            if !has_tried_aauth && self.signing.load(Relaxed) {
                has_tried_aauth = true;
                let agent = self.agent().await?;
                let response = match flows {
                    Flows::Allowed => agent.send(request).await?,
                    Flows::Forbidden => agent.send_as_is(request).await?,
                };
                if response.status() != StatusCode::UNAUTHORIZED
                    || aauth::is_challenge(response.headers())
                {
                    return Ok(response);
                }
                // The server refused the signed request with no sign of knowing AAuth, so try
                // OAuth.
                self.signing.store(false, Relaxed);
            }
            let response = self.oauth.send(request, &mut attempt).await?;
            if flows == Flows::Forbidden {
                return Ok(response);
            }
            let Some(challenge) = Challenge::of(&response) else {
                return Ok(response);
            };
            if !has_tried_aauth && self.prefers_aauth(&response, &challenge).await? {
                self.signing.store(true, Relaxed);
            } else if !self.oauth.answer(challenge, &mut attempt).await? {
                return Ok(response);
            }
        }
    }

    /// Whether to answer a refusal with AAuth rather than with OAuth.
    async fn prefers_aauth(&self, response: &Response, challenge: &Challenge) -> Result<bool> {
        // A rule's bridge has only the agent that `server login` gave it, and signs from the start.
        if self.web.absent_owner().is_some() && !self.aauth.names_an_agent() {
            return Ok(false);
        }
        let offers_aauth = aauth::is_challenge(response.headers());
        match (offers_aauth, challenge.scheme) {
            // Only AAuth will do, so the user must hear of any trouble with the agent.
            (true, Scheme::Unnamed | Scheme::Other) => {
                self.agent().await?;
                Ok(true)
            }
            (false, Scheme::Bearer | Scheme::Other) => Ok(false),
            // The server takes both, or doesn't say. An agent is used if the user has one that
            // works.
            (true, Scheme::Bearer) | (false, Scheme::Unnamed) => {
                Ok(self.aauth.has_configured_agent() && self.agent().await.is_ok())
            }
        }
    }

    /// Loaded on first use, since that may open the keychain.
    async fn agent(&self) -> Result<&Agent> {
        let load = async || {
            let identity = Identity::find(&self.aauth).await?;
            Agent::new(identity, self.web.clone(), self.gate.clone()).await
        };
        self.agent
            .get_or_try_init(load)
            .await
            .map_err(Error::in_flow)
    }
}
