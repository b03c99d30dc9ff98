//! The token and revocation (RFC 7009) endpoints.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use broker_text::Secret;
use http::{HeaderMap, StatusCode, header};
use serde::Deserialize;
use serde_json::json;
use url::Url;

use super::OAuth;
use super::client::Client;
use super::{audience, document};
use crate::edits::GrantEnd;
use crate::rate_limit::{Rate, network};
use crate::secret;
use crate::store::Exchange;
use crate::web::FormData;
use crate::web::Problem;
use crate::web::Visit;
use crate::web::credential;

/// The fields of both endpoints.
#[derive(Default, Deserialize)]
#[serde(default)]
struct TokenForm {
    client_id: String,
    client_secret: Secret,
    grant_type: String,
    code: Secret,
    code_verifier: Secret,
    refresh_token: Secret,
    redirect_uri: String,
    resource: String,
    token: Secret,
}

/// The id of the client that is asking, once it has shown its secret if it has one.
fn authenticate(headers: &HeaderMap, form: &TokenForm) -> Result<String, Problem> {
    let basic = credential(headers, "basic").and_then(|pair| BASE64_STANDARD.decode(pair).ok());
    let basic = String::from_utf8(basic.unwrap_or_default()).unwrap_or_default();
    // Basic escapes both parts as in a form, but those that we issue have nothing to escape.
    let (id, shown) = basic
        .split_once(':')
        .unwrap_or((&form.client_id, form.client_secret.expose()));
    let known = match Client::registered(id) {
        Some(client) => client.secret.is_none_or(|hash| hash == secret::hash(shown)),
        None => document::url(id).is_some(),
    };
    let why = "The client is unknown, or its secret is wrong.";
    known
        .then(|| id.into())
        .ok_or_else(|| Problem::new(StatusCode::UNAUTHORIZED, "invalid_client", why))
}

fn bad_grant(why: &str) -> Problem {
    Problem::bad("invalid_grant", why)
}

pub async fn exchange(
    State(oauth): State<Arc<OAuth>>,
    visit: Visit,
    headers: HeaderMap,
    form: FormData,
) -> Result<Response, Problem> {
    oauth.limiter.admit(Rate::TOKEN, network(visit.address))?;
    let form: TokenForm = form.parse()?;
    let client = authenticate(&headers, &form)?;
    let (secret, is_code) = match form.grant_type.as_str() {
        "authorization_code" => (&form.code, true),
        "refresh_token" => (&form.refresh_token, false),
        _ => {
            return Err(Problem::bad(
                "unsupported_grant_type",
                "Use authorization_code or refresh_token.",
            ));
        }
    };
    let grant = oauth
        .store
        .grant_of(secret)
        .await?
        .filter(|grant| grant.client_id == client);
    let grant = grant
        .ok_or_else(|| bad_grant("The grant is unknown, expired, revoked or another client's."))?;
    // Whether PKCE is checked depends on the grant's state and not on `grant_type`. Otherwise a
    // stolen code could be sent as a refresh token, without its verifier.
    if let Some(challenge) = &grant.challenge {
        if !is_code || *challenge != secret::hash(form.code_verifier.expose()) {
            return Err(bad_grant("The code_verifier is wrong."));
        }
        let differs = |uri| Url::parse(uri).map_or(true, |url| url.as_str() != grant.redirect_uri);
        if !form.redirect_uri.is_empty() && differs(&form.redirect_uri) {
            return Err(bad_grant(
                "The redirect_uri is not the one that the code was sent to.",
            ));
        }
    }
    if !form.resource.is_empty() && audience(&visit.origin, &form.resource) != Some(&grant.audience)
    {
        return Err(Problem::bad(
            "invalid_target",
            "The grant is for another resource.",
        ));
    }
    // A suspended account's tokens are all refused, so new ones would be of no use. On `invalid_grant`
    // the client sends its user to sign in, which is what ends a suspension.
    let identity = oauth.store.identity_of(&grant.user).await?;
    if identity.is_some_and(|identity| identity.suspended) {
        return Err(bad_grant(
            "The account is suspended until its user signs in again.",
        ));
    }
    match oauth.store.exchange(&grant, secret).await? {
        Exchange::Done(tokens) => {
            let reply = json!({
                "access_token": tokens.access.expose(),
                "token_type": "Bearer",
                "expires_in": tokens.expires_in,
                "refresh_token": tokens.refresh.expose(),
            });
            Ok(([(header::CACHE_CONTROL, "no-store")], Json(reply)).into_response())
        }
        Exchange::Replayed => {
            oauth.editor.end_grant(&grant, GrantEnd::Replayed).await?;
            Err(bad_grant(
                "That was used before, so the whole grant has been revoked.",
            ))
        }
    }
}

/// Either of a grant's tokens ends all of it. An unknown one is no error.
pub async fn revoke(
    State(oauth): State<Arc<OAuth>>,
    visit: Visit,
    headers: HeaderMap,
    form: FormData,
) -> Result<(), Problem> {
    oauth.limiter.admit(Rate::TOKEN, network(visit.address))?;
    let form: TokenForm = form.parse()?;
    let client = authenticate(&headers, &form)?;
    let token = &form.token;
    let grant = oauth
        .store
        .grant_of(token)
        .await?
        .or(oauth.store.grant_behind(token).await?);
    match grant.filter(|grant| grant.client_id == client) {
        Some(grant) => Ok(oauth
            .editor
            .end_grant(&grant, GrantEnd::Disconnected)
            .await?),
        None => Ok(()),
    }
}
