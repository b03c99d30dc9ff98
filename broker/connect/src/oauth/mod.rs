//! OAuth 2.1 as MCP specifies it: discovery, registration, a browser login with PKCE, and refresh.
//!
//! A stored credential is only ever replaced by a newer one, so no failure can erase it.

mod args;
mod callback;
mod challenge;
mod discovery;
mod grant;
mod login;
mod options;
mod registration;
mod store;
mod token_endpoint;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use http::header::AUTHORIZATION;
use reqwest::Response;
use url::Url;

pub use self::args::Args;
pub(crate) use self::args::secret_from_env;
use self::callback::Callback;
pub use self::challenge::{Challenge, Scheme};
use self::discovery::Provider;
pub(crate) use self::login::Login;
pub use self::options::Options;
pub(crate) use self::store::Store;
pub use self::store::forget;
use crate::error::Result;
use crate::gate::{Gate, Ticket};
use crate::web::{self, Request, Web};

/// The challenges that one request may answer before the last is returned to the caller.
const MAX_ROUNDS: u8 = 5;

pub(crate) struct OAuth {
    server: Url,
    options: Options,
    web: Arc<Web>,
    gate: Gate,
    store: Store,
    login: Mutex<Option<Arc<Login>>>,
    /// Held from sending a refresh token until the new one is stored.
    refreshing: tokio::sync::Mutex<()>,
}

/// What has been tried for one request, so that no server can keep it going in circles.
#[derive(Default)]
pub(crate) struct Attempt {
    /// The gate's ticket from before the last `send`, and the login whose token that sent.
    sent: Option<(Ticket, Option<Arc<Login>>)>,
    rounds: u8,
    refreshed: bool,
    logged_in: bool,
}

enum Renewal {
    /// Another process had stored a newer login, which is now in use.
    Adopted,
    Refreshed,
    LoggedIn,
}

impl OAuth {
    pub fn new(
        mut server: Url,
        options: Options,
        store: Store,
        web: Arc<Web>,
        gate: Gate,
    ) -> Result<Self> {
        server.set_fragment(None);
        let oauth = Self {
            server,
            options,
            web,
            gate,
            store,
            login: Mutex::default(),
            refreshing: tokio::sync::Mutex::default(),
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
        let ticket = self.gate.ticket();
        let login = self.current();
        let mut request = request.clone();
        if let Some(login) = &login {
            request.headers.insert(
                AUTHORIZATION,
                web::sensitive_value(&format!("Bearer {}", login.access.secret()))?,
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
        let is_futile = if challenge.lacks_scope {
            // The login has asked for these scopes already, and they were not granted.
            refused
                .as_ref()
                .is_some_and(|login| challenge.scopes.is_subset(&login.scopes))
        } else {
            // The server refuses even the token of a login that was made for this request.
            attempt.logged_in
        };
        attempt.rounds += 1;
        if is_futile || attempt.rounds > MAX_ROUNDS {
            return Ok(false);
        }
        let may_refresh = !attempt.refreshed && !challenge.lacks_scope;
        let flow = self.clone().renew(challenge, refused, may_refresh);
        match self.gate.pass(ticket, flow).await? {
            Some(Renewal::Refreshed) => attempt.refreshed = true,
            Some(Renewal::LoggedIn) => attempt.logged_in = true,
            Some(Renewal::Adopted) | None => {}
        }
        Ok(true)
    }

    /// Logs in although no request has been refused, if the server says where. Some servers list their
    /// tools for anyone, and want a token only for a call.
    pub async fn log_in_if_advertised(self: &Arc<Self>) -> Result<()> {
        if discovery::is_advertised(&self.web, &self.server).await? {
            self.clone()
                .renew(Challenge::default(), None, false)
                .await?;
        }
        Ok(())
    }

    /// Waits for a refresh that is under way, and lets no other begin. A provider may take a refresh
    /// token only once, so an exit before its answer is stored would end the login for every process
    /// that shares it.
    pub async fn finish_refreshing(&self) {
        std::mem::forget(self.refreshing.lock().await);
    }

    pub fn current(&self) -> Option<Arc<Login>> {
        self.login.lock().unwrap().clone()
    }

    /// Reads the stored login, which another process may have changed. One that was made for
    /// another client than the user's `--client-id` is ignored.
    fn reload(&self) -> Result<Option<Arc<Login>>> {
        let ours = |login: &Login| {
            self.options
                .client_id
                .as_ref()
                .is_none_or(|id| *id == login.client.id)
        };
        let stored = self.store.read()?.filter(ours).map(Arc::new);
        *self.login.lock().unwrap() = stored.clone().filter(|login| self.is_wide_enough(login));
        Ok(stored)
    }

    /// False if the user has named a scope since `login` was made.
    fn is_wide_enough(&self, login: &Login) -> bool {
        let mut wanted = self.options.scopes.iter();
        wanted.all(|scope| login.scopes.contains(scope))
    }

    fn save(&self, login: Login) -> Result<()> {
        self.store.write(&login)?;
        *self.login.lock().unwrap() = Some(Arc::new(login));
        Ok(())
    }

    async fn refresh_early(self: Arc<Self>, stale: Arc<Login>) -> Result<()> {
        let _lock = self.store.lock().await?;
        if let Some(stored) = self.reload()?
            && stored.has_same_token(&stale)
        {
            self.refresh(&stored).await?;
        }
        Ok(())
    }

    /// Returns false if only a new login will do.
    async fn refresh(&self, login: &Login) -> Result<bool> {
        let _refreshing = self.refreshing.lock().await;
        let Some(fresh) = grant::refresh(&self.web, login, &self.options).await? else {
            return Ok(false);
        };
        self.save(fresh)?;
        Ok(true)
    }

    /// Replaces the `refused` login in the way that troubles the user least: with one that another
    /// process has stored, else by a refresh, else in the browser.
    async fn renew(
        self: Arc<Self>,
        challenge: Challenge,
        refused: Option<Arc<Login>>,
        may_refresh: bool,
    ) -> Result<Renewal> {
        let _lock = self.store.lock().await?;
        let stored = self.reload()?;
        if let Some(stored) = &stored
            && self.is_wide_enough(stored)
            && refused.is_none_or(|refused| !refused.has_same_token(stored))
        {
            return Ok(Renewal::Adopted);
        }
        if let Some(owner) = self.web.absent_owner() {
            // A rule's bridge can reach its login's token endpoint, and has no use for any other.
            return match &stored {
                Some(_) if challenge.lacks_scope => Err(owner.ask_for_scopes(&challenge.scopes)),
                Some(login) if may_refresh && self.refresh(login).await? => Ok(Renewal::Refreshed),
                _ => Err(owner.ask_for_login()),
            };
        }
        let provider =
            discovery::discover(&self.web, &self.server, &challenge, &self.options).await?;
        registration::check_issuer(stored.as_deref(), &provider, &self.options)?;
        let stored = stored.filter(|login| login.issuer == provider.issuer);
        if may_refresh
            && let Some(login) = &stored
            && self.is_wide_enough(login)
            && self.refresh(login).await?
        {
            return Ok(Renewal::Refreshed);
        }

        // A provider may have dropped our registration, and would say so only in the browser, where
        // we can't see it. So one is reused only if its token still works and merely lacks a scope.
        let known = match &stored {
            Some(login) if challenge.lacks_scope => Some(&login.client),
            _ => None,
        };
        let callback = Callback::listen(self.options.redirect_uri.as_ref(), known).await?;
        let scopes = self.scopes(challenge, &provider, stored.as_deref());
        let client = registration::choose(
            &self.web,
            &provider,
            &self.options,
            known,
            callback.uri(),
            &scopes,
        )
        .await?;
        let login =
            grant::log_in(&self.web, provider, client, scopes, callback, &self.options).await?;
        self.save(login)?;
        Ok(Renewal::LoggedIn)
    }

    /// The scopes to ask for. Those of the login `before` are among them, so that a login for one
    /// more scope doesn't lose those that other calls need.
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
        if let Some(login) = before {
            scopes.extend(login.scopes.iter().cloned());
        }
        // `offline_access` asks for a refresh token. As the only scope, it would take the place of
        // the provider's default scopes.
        if provider.offers_offline_access && !scopes.is_empty() {
            scopes.insert("offline_access".into());
        }
        scopes
    }
}
