//! From a bearer token to the principal it stands for, without a query on the path of a call.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::FromRequestParts;
use axum::response::{IntoResponse, Response};
use http::request::Parts;
use http::{HeaderMap, StatusCode, header};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::app::App;
use crate::limits::Limits;
use crate::store::{self, Store, Token, User};
use crate::{oauth, secret};

#[derive(Default)]
pub struct Principal {
    pub user: String,
    pub user_name: String,
    /// Who holds the credential. It owns MCP sessions, so it must stay the same when a token is refreshed.
    pub holder: String,
    /// The holder as people know it.
    pub label: String,
    /// Set for a device's key, which opens that device's tunnel and calls no server.
    pub device: Option<String>,
    /// For an OAuth token, the path at and below which it is good.
    pub audience: Option<String>,
    pub limits: Limits,
    pub expires_at: Option<i64>,
    pub revocation: CancellationToken,
}

impl Principal {
    fn from_token(token: Token) -> Self {
        Self {
            user: token.user.id,
            user_name: token.user.name,
            holder: token.holder,
            label: token.label,
            device: token.device,
            audience: token.audience,
            limits: token.limits,
            expires_at: token.expires_at,
            revocation: CancellationToken::new(),
        }
    }

    /// The user, with none of an admin's rights: no token carries those.
    pub fn owner(&self) -> User {
        User {
            id: self.user.clone(),
            name: self.user_name.clone(),
            admin: false,
        }
    }

    /// False once it is revoked or has expired.
    pub fn is_current(&self) -> bool {
        !self.revocation.is_cancelled() && self.expires_at.is_none_or(|at| at > store::now())
    }

    fn is_good_at(&self, path: &str) -> bool {
        let below = |rest: &str| rest.is_empty() || rest.starts_with('/');
        self.audience
            .as_ref()
            .is_none_or(|audience| path.strip_prefix(audience).is_some_and(below))
    }

    /// Completes when the credential is revoked or expires. A stream that has no end waits on this.
    pub async fn revoked(&self) {
        let left = self
            .expires_at
            .map(|at| u64::try_from(at - store::now()).unwrap_or(0));
        let _ = tokio::time::timeout(
            left.map_or(Duration::MAX, Duration::from_secs),
            self.revocation.cancelled(),
        )
        .await;
    }
}

#[derive(Default)]
pub struct Authenticator(Mutex<Known>);

#[derive(Default)]
struct Known {
    by_hash: HashMap<String, Arc<Principal>>,
    rechecks: u64,
}

impl Authenticator {
    pub async fn principal(
        &self,
        store: &Store,
        token: &str,
    ) -> store::Result<Option<Arc<Principal>>> {
        let hash = secret::hash(token);
        loop {
            let rechecks = {
                let known = self.0.lock();
                if let Some(principal) = known.by_hash.get(&hash) {
                    return Ok(principal.is_current().then(|| principal.clone()));
                }
                known.rechecks
            };
            let Some(principal) = store.token_by_hash(&hash).await?.map(Principal::from_token)
            else {
                return Ok(None);
            };
            // A revocation that passed during the query would never be applied to this entry.
            let mut known = self.0.lock();
            if known.rechecks == rechecks {
                return Ok(Some(
                    known
                        .by_hash
                        .entry(hash)
                        .or_insert_with(|| principal.into())
                        .clone(),
                ));
            }
        }
    }

    /// Frees the memory of tokens that have expired and are no longer in use.
    pub fn sweep(&self) {
        let now = store::now();
        self.0.lock().by_hash.retain(|_, principal| {
            Arc::strong_count(principal) > 1 || principal.expires_at.is_none_or(|at| at > now)
        });
    }

    /// Revokes those of a user's principals that the store no longer vouches for.
    pub async fn recheck(&self, store: &Store, user: &str) -> store::Result<()> {
        let in_use: Vec<_> = {
            let mut known = self.0.lock();
            known.rechecks += 1;
            known
                .by_hash
                .retain(|_, principal| principal.user != user || Arc::strong_count(principal) > 1);
            let theirs = known
                .by_hash
                .iter()
                .filter(|(_, principal)| principal.user == user);
            theirs
                .map(|(hash, principal)| (hash.clone(), principal.clone()))
                .collect()
        };
        for (hash, old) in in_use {
            // By its holder, since a token that has only expired may still finish the calls that it began.
            if store.holder_of(&old.holder).await?.is_none() {
                self.0.lock().by_hash.remove(&hash);
                old.revocation.cancel();
            }
        }
        Ok(())
    }
}

/// The credential in an `Authorization` header of this scheme.
pub fn credential<'a>(headers: &'a HeaderMap, scheme: &str) -> Option<&'a str> {
    let (kind, credential) = headers
        .get(header::AUTHORIZATION)?
        .to_str()
        .ok()?
        .split_once(' ')?;
    kind.eq_ignore_ascii_case(scheme).then(|| credential.trim())
}

async fn bearer(parts: &Parts, app: &App, device: bool) -> Result<Arc<Principal>, Response> {
    let (token, path) = (credential(&parts.headers, "bearer"), parts.uri.path());
    let refuse = |why| {
        let challenge = oauth::challenge(&app.site.origin(&parts.headers), path, token.is_some());
        (
            StatusCode::UNAUTHORIZED,
            [(header::WWW_AUTHENTICATE, challenge)],
            why,
        )
            .into_response()
    };
    let token = token.ok_or_else(|| refuse("Send a token: Authorization: Bearer TOKEN\n"))?;
    match app.auth.principal(&app.store, token).await {
        Ok(Some(principal)) if !principal.is_good_at(path) => {
            Err(refuse("The token is for another URL.\n"))
        }
        Ok(Some(principal)) if principal.device.is_some() == device => Ok(principal),
        Ok(Some(_)) if device => Err(refuse(
            "This is a client's token, and a device's key is needed.\n",
        )),
        Ok(Some(_)) => Err(refuse(
            "This is a device's key, and a client's token is needed.\n",
        )),
        Ok(None) => Err(refuse("The token is unknown, expired or revoked.\n")),
        Err(error) => {
            tracing::warn!("a token could not be checked: {error}");
            Err((
                StatusCode::SERVICE_UNAVAILABLE,
                "The gateway's database is unavailable.\n",
            )
                .into_response())
        }
    }
}

/// Extracts an MCP client's principal.
pub struct ClientAuth(pub Arc<Principal>);

/// Extracts a device's principal, whose `device` is set.
pub struct DeviceAuth(pub Arc<Principal>);

impl FromRequestParts<Arc<App>> for ClientAuth {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Response> {
        bearer(parts, app, false).await.map(Self)
    }
}

impl FromRequestParts<Arc<App>> for DeviceAuth {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Response> {
        bearer(parts, app, true).await.map(Self)
    }
}
