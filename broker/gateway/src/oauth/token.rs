//! The token and revocation (RFC 7009) endpoints.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, StatusCode, header};
use serde_json::json;
use url::Url;

use super::OAuth;
use super::client::Client;
use super::{audience, document};
use crate::rate_limit::{Rate, network};
use crate::secret;
use crate::store::{Exchange, Grant, Subject};
use crate::web::Fields;
use crate::web::Problem;
use crate::web::Visit;
use crate::web::credential;

/// The id of the client that is asking, once it has shown its secret if it has one.
fn authenticate(headers: &HeaderMap, fields: &Fields) -> Result<String, Problem> {
    let basic = credential(headers, "basic").and_then(|pair| BASE64_STANDARD.decode(pair).ok());
    let basic = String::from_utf8(basic.unwrap_or_default()).unwrap_or_default();
    // Basic escapes both parts as in a form, but those that we issue have nothing to escape.
    let (id, shown) = basic
        .split_once(':')
        .unwrap_or((fields.get("client_id"), fields.get("client_secret")));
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
    fields: Fields,
) -> Result<Response, Problem> {
    oauth.limiter.admit(Rate::TOKEN, network(visit.address))?;
    let client = authenticate(&headers, &fields)?;
    let (secret, is_code) = match fields.get("grant_type") {
        "authorization_code" => (fields.get("code"), true),
        "refresh_token" => (fields.get("refresh_token"), false),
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
    // By the grant's state rather than by grant_type, so that a code can't pass for a refresh token.
    if let Some(challenge) = &grant.challenge {
        if !is_code || *challenge != secret::hash(fields.get("code_verifier")) {
            return Err(bad_grant("The code_verifier is wrong."));
        }
        let differs = |uri| Url::parse(uri).map_or(true, |url| url.as_str() != grant.redirect_uri);
        if fields.given("redirect_uri").is_some_and(differs) {
            return Err(bad_grant(
                "The redirect_uri is not the one that the code was sent to.",
            ));
        }
    }
    if fields
        .given("resource")
        .is_some_and(|asked| audience(&visit.origin, asked) != Some(&grant.audience))
    {
        return Err(Problem::bad(
            "invalid_target",
            "The grant is for another resource.",
        ));
    }
    match oauth.store.exchange(&grant, secret).await? {
        Exchange::Done(tokens) => {
            let reply = json!({
                "access_token": tokens.access,
                "token_type": "Bearer",
                "expires_in": tokens.expires_in,
                "refresh_token": tokens.refresh,
            });
            Ok(([(header::CACHE_CONTROL, "no-store")], Json(reply)).into_response())
        }
        Exchange::Replayed => {
            end(&oauth, &grant, "client.replay").await?;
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
    fields: Fields,
) -> Result<(), Problem> {
    oauth.limiter.admit(Rate::TOKEN, network(visit.address))?;
    let (client, token) = (authenticate(&headers, &fields)?, fields.get("token"));
    let grant = oauth
        .store
        .grant_of(token)
        .await?
        .or(oauth.store.grant_behind(token).await?);
    match grant.filter(|grant| grant.client_id == client) {
        Some(grant) => end(&oauth, &grant, "client.disconnect").await,
        None => Ok(()),
    }
}

async fn end(oauth: &OAuth, grant: &Grant, action: &str) -> Result<(), Problem> {
    if let Some(client) = oauth.store.revoke(&grant.user, &grant.id).await? {
        let owner = oauth.store.user(&grant.user).await?;
        oauth
            .feed
            .changed(Subject {
                token: client,
                ..Subject::change("(client)", action, owner.as_ref())
            })
            .await?;
    }
    Ok(())
}
