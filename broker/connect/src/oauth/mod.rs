//! OAuth 2.1 as MCP specifies it: discovery, registration, a browser login with PKCE, and refresh.
//!
//! A stored credential is only ever replaced by a newer one, so no failure can erase it.

mod callback;
mod challenge;
mod discovery;
mod grant;
mod registration;
mod store;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

pub use challenge::{Challenge, Scheme};
use http::header::AUTHORIZATION;
use reqwest::Response;
pub use store::forget;
use url::Url;

use self::callback::Callback;
use self::discovery::Provider;
use self::store::{Login, Store};
use crate::web::{self, Request, Web};
use crate::{Gate, Result, Ticket};

#[derive(Clone, Default)]
pub struct Options {
    /// Where logins are stored.
    pub folder: PathBuf,
    /// A client that was registered by hand.
    pub client_id: Option<String>,
    pub client_secret: Option<oauth2::ClientSecret>,
    /// A client id metadata document, used where the authorization server takes one.
    pub client_metadata_url: Option<Url>,
    /// An http URL on this machine. Default: any free port of 127.0.0.1.
    pub redirect_uri: Option<Url>,
    /// Asked for besides those that the server names.
    pub scopes: Vec<String>,
}

pub(crate) struct OAuth {
    server: Url,
    options: Options,
    web: Arc<Web>,
    gate: Gate,
    store: Store,
    login: Mutex<Option<Arc<Login>>>,
}

/// What has been tried for one request, so that no server can keep it going in circles.
#[derive(Default)]
pub(crate) struct Attempt {
    sent: Option<(Ticket, Option<Arc<Login>>)>,
    rounds: u8,
    refreshed: bool,
    logged_in: bool,
}

enum Renewal {
    /// Another instance had done it.
    Adopted,
    Refreshed,
    LoggedIn,
}

impl OAuth {
    pub fn new(mut server: Url, options: Options, web: Arc<Web>, gate: Gate) -> Result<Self> {
        server.set_fragment(None);
        let store = Store::new(&options.folder, &server);
        let oauth = Self {
            server,
            options,
            web,
            gate,
            store,
            login: Mutex::default(),
        };
        oauth.reload()?;
        Ok(oauth)
    }

    /// Replaces a token that is about to run out.
    pub async fn refresh_if_due(self: &Arc<Self>) {
        let ticket = self.gate.ticket();
        if let Some(stale) = self.current().filter(|login| login.wants_refresh()) {
            // If this fails, the server's challenge leads to a full renewal or to the real error.
            let _ = self
                .gate
                .pass(ticket, self.clone().refresh_early(stale))
                .await;
        }
    }

    /// Sends `request`, with the access token if there is one.
    pub async fn send(&self, request: &Request, attempt: &mut Attempt) -> Result<Response> {
        let (ticket, login) = (self.gate.ticket(), self.current());
        let mut request = request.clone();
        if let Some(login) = &login {
            request.headers.insert(
                AUTHORIZATION,
                web::secret(&format!("Bearer {}", login.access.secret()))?,
            );
        }
        attempt.sent = Some((ticket, login));
        self.web.send(request).await
    }

    /// Acts on the challenge to the last `send`, and says whether sending again could help.
    pub async fn answer(
        self: &Arc<Self>,
        challenge: Challenge,
        attempt: &mut Attempt,
    ) -> Result<bool> {
        let Some((ticket, refused)) = attempt.sent.clone() else {
            return Ok(false);
        };
        let asked_before = refused
            .as_ref()
            .is_some_and(|login| challenge.scopes.is_subset(&login.scopes));
        attempt.rounds += 1;
        if attempt.rounds > 5
            || if challenge.lacks_scope {
                asked_before
            } else {
                attempt.logged_in
            }
        {
            return Ok(false);
        }
        let may_refresh = !attempt.refreshed && !challenge.lacks_scope;
        match self
            .gate
            .pass(ticket, self.clone().renew(challenge, refused, may_refresh))
            .await?
        {
            Some(Renewal::Refreshed) => attempt.refreshed = true,
            Some(Renewal::LoggedIn) => attempt.logged_in = true,
            Some(Renewal::Adopted) | None => {}
        }
        Ok(true)
    }

    fn current(&self) -> Option<Arc<Login>> {
        self.login.lock().unwrap().clone()
    }

    fn reload(&self) -> Result<Option<Arc<Login>>> {
        let ours = |login: &Login| {
            self.options
                .client_id
                .as_ref()
                .is_none_or(|id| *id == login.client.id)
        };
        let stored = self.store.read()?.filter(ours).map(Arc::new);
        self.login.lock().unwrap().clone_from(&stored);
        Ok(stored)
    }

    fn keep(&self, login: Login) -> Result<()> {
        self.store.write(&login)?;
        *self.login.lock().unwrap() = Some(Arc::new(login));
        Ok(())
    }

    async fn refresh_early(self: Arc<Self>, stale: Arc<Login>) -> Result<()> {
        let _lock = self.store.lock().await?;
        match self.reload()? {
            Some(stored) if stored.is(&stale) => self.refresh(&stored).await.map(drop),
            _ => Ok(()),
        }
    }

    async fn refresh(&self, login: &Login) -> Result<bool> {
        let fresh = grant::refresh(&self.web, login, &self.options).await?;
        fresh.map_or(Ok(false), |fresh| self.keep(fresh).map(|()| true))
    }

    async fn renew(
        self: Arc<Self>,
        challenge: Challenge,
        refused: Option<Arc<Login>>,
        may_refresh: bool,
    ) -> Result<Renewal> {
        let _lock = self.store.lock().await?;
        let stored = self.reload()?;
        if stored
            .as_ref()
            .is_some_and(|stored| !refused.is_some_and(|refused| refused.is(stored)))
        {
            return Ok(Renewal::Adopted);
        }
        let provider = discovery::discover(&self.web, &self.server, &challenge).await?;
        registration::check_issuer(stored.as_deref(), &provider, &self.options)?;
        let stored = stored.filter(|login| login.issuer == provider.issuer);
        if let Some(login) = stored.as_ref().filter(|_| may_refresh)
            && self.refresh(login).await?
        {
            return Ok(Renewal::Refreshed);
        }

        // Providers drop registrations without a word, so one is reused only while its token is accepted.
        let known = stored
            .as_ref()
            .filter(|_| challenge.lacks_scope)
            .map(|login| &login.client);
        let callback = Callback::listen(self.options.redirect_uri.as_ref(), known).await?;
        let client =
            registration::choose(&self.web, &provider, &self.options, known, callback.uri())
                .await?;
        let scopes = self.scopes(challenge, &provider, stored.as_deref());
        self.keep(
            grant::log_in(&self.web, provider, client, scopes, callback, &self.options).await?,
        )?;
        Ok(Renewal::LoggedIn)
    }

    fn scopes(
        &self,
        challenge: Challenge,
        provider: &Provider,
        before: Option<&Login>,
    ) -> BTreeSet<String> {
        let mut scopes = if challenge.scopes.is_empty() {
            provider.scopes.clone()
        } else {
            challenge.scopes
        };
        scopes.extend(self.options.scopes.iter().cloned());
        scopes.extend(before.iter().flat_map(|login| login.scopes.clone()));
        // Asked for alone, it would take the place of the provider's default scopes.
        if provider.offers_offline_access && !scopes.is_empty() {
            scopes.insert("offline_access".into());
        }
        scopes
    }
}
