//! Authenticating a request by its bearer token.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::response::{IntoResponse, Response};
use http::request::Parts;
use http::{HeaderMap, StatusCode, header};

use super::{Caller, endpoints};
use crate::auth::{AuthError, Authenticator, Principal};
use crate::edits::DeviceActor;
use crate::ids::DeviceId;
use crate::site::Site;

/// The credential in an `Authorization` header of this scheme.
pub fn credential<'a>(headers: &'a HeaderMap, scheme: &str) -> Option<&'a str> {
    let (kind, credential) = headers
        .get(header::AUTHORIZATION)?
        .to_str()
        .ok()?
        .split_once(' ')?;
    kind.eq_ignore_ascii_case(scheme).then(|| credential.trim())
}

/// The state of routes that take bearer tokens.
pub trait BearerState: AsRef<Site> + AsRef<Authenticator> + Send + Sync {}

impl<S: AsRef<Site> + AsRef<Authenticator> + Send + Sync> BearerState for S {}

fn refuse(parts: &Parts, site: &Site, why: &'static str) -> Response {
    let sent_token = credential(&parts.headers, "bearer").is_some();
    let challenge =
        endpoints::challenge(&site.origin(&parts.headers), parts.uri.path(), sent_token);
    (
        StatusCode::UNAUTHORIZED,
        [(header::WWW_AUTHENTICATE, challenge)],
        why,
    )
        .into_response()
}

async fn authenticate(parts: &Parts, state: &impl BearerState) -> Result<Arc<Principal>, Response> {
    let auth: &Authenticator = state.as_ref();
    let Some(token) = credential(&parts.headers, "bearer") else {
        return Err(refuse(
            parts,
            state.as_ref(),
            "Send a token: Authorization: Bearer TOKEN\n",
        ));
    };
    let why = match auth.principal(token).await {
        Ok(Some(principal)) if principal.is_good_at(parts.uri.path()) => {
            if let Some(caller) = parts.extensions.get::<Arc<Caller>>() {
                caller.authenticated(&principal);
            }
            return Ok(principal);
        }
        Ok(Some(_)) => "The token is for another URL.\n",
        Ok(None) => "The token is unknown, expired or revoked.\n",
        Err(error) => {
            // An outage has been logged once already.
            if let AuthError::Store(error) = error {
                tracing::warn!("a token could not be checked: {error}");
            }
            let why = "The gateway's database is unavailable, so the token can't be checked.\n";
            let retry = [(header::RETRY_AFTER, "1")];
            return Err((StatusCode::SERVICE_UNAVAILABLE, retry, why).into_response());
        }
    };
    Err(refuse(parts, state.as_ref(), why))
}

/// Extracts an MCP client's principal.
pub struct ClientAuth(pub Arc<Principal>);

/// Extracts the principal of a device's key.
pub struct DeviceAuth {
    pub principal: Arc<Principal>,
    pub device: DeviceId,
}

impl DeviceAuth {
    pub fn actor(&self) -> DeviceActor<'_> {
        DeviceActor {
            owner: &self.principal.user,
            device: &self.device,
        }
    }
}

impl<S: BearerState> FromRequestParts<Arc<S>> for ClientAuth {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, state: &Arc<S>) -> Result<Self, Response> {
        let principal = authenticate(parts, &**state).await?;
        if principal.device.is_some() {
            let why = "This is a device's key, and a client's token is needed.\n";
            return Err(refuse(parts, (**state).as_ref(), why));
        }
        Ok(Self(principal))
    }
}

impl<S: BearerState> FromRequestParts<Arc<S>> for DeviceAuth {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, state: &Arc<S>) -> Result<Self, Response> {
        let principal = authenticate(parts, &**state).await?;
        let Some(device) = principal.device.clone() else {
            let why = "This is a client's token, and a device's key is needed.\n";
            return Err(refuse(parts, (**state).as_ref(), why));
        };
        Ok(Self { principal, device })
    }
}
