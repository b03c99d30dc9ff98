//! Getting tokens: the authorization code grant and the refresh grant.

use std::collections::BTreeSet;
use std::time::Duration;

use oauth2::basic::{BasicClient, BasicErrorResponse, BasicErrorResponseType, BasicTokenResponse};
use oauth2::{
    AuthType, AuthUrl, AuthorizationCode, ClientId, CsrfToken, EndpointNotSet, EndpointSet,
    PkceCodeChallenge, RedirectUrl, RequestTokenError, Scope, TokenResponse, TokenUrl,
};
use url::Url;

use super::callback::{Answer, Callback};
use super::discovery::Provider;
use super::login::{Login, Registration, VERSION};
use super::options::Options;
use crate::error::{Error, Result, excerpt, invalid, say};
use crate::web::{self, Web};

const LOGIN_LIMIT: Duration = Duration::from_secs(600);

type TokenClient =
    BasicClient<EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointSet>;

pub async fn log_in(
    web: &Web,
    provider: Provider,
    client: Registration,
    scopes: BTreeSet<String>,
    callback: Callback,
    options: &Options,
) -> Result<Login> {
    let oauth = token_client(&client, &provider.token_endpoint, options)
        .set_auth_uri(AuthUrl::from_url(provider.authorization_endpoint.clone()))
        .set_redirect_uri(RedirectUrl::from_url(client.redirect_uri.clone()));
    let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
    let mut authorization = oauth
        .authorize_url(CsrfToken::new_random)
        .add_scopes(scopes.iter().cloned().map(Scope::new))
        .set_pkce_challenge(challenge);
    if !options.omits_resource {
        authorization = authorization.add_extra_param("resource", &provider.resource);
    }
    let (page, state) = authorization.url();
    web.show("log in", &page);
    let answer =
        tokio::time::timeout(LOGIN_LIMIT, callback.answer(state, web::origin(&page))).await;
    let answer = answer.map_err(|_| invalid!("the login wasn't finished within 10 minutes"))?;

    let mut exchange = oauth
        .exchange_code(authorization_code(&answer, &provider)?)
        .set_pkce_verifier(verifier);
    if !options.omits_resource {
        exchange = exchange.add_extra_param("resource", &provider.resource);
    }
    let tokens = exchange.request_async(web).await;
    let tokens = tokens.map_err(|error| failure(&provider.issuer, error))?;
    say("logged in");
    Ok(Login {
        version: VERSION,
        issuer: provider.issuer,
        token_endpoint: provider.token_endpoint,
        resource: provider.resource,
        access: tokens.access_token().clone(),
        refresh: tokens.refresh_token().cloned(),
        refresh_at: refresh_at(&tokens),
        granted: tokens.scopes().cloned(),
        client,
        scopes,
    })
}

/// `None` if only a new login will do. An outage is an error instead, so that the user isn't sent to
/// log in again while the refresh token is still good.
pub async fn refresh(web: &Web, login: &Login, options: &Options) -> Result<Option<Login>> {
    let Some(token) = &login.refresh else {
        return Ok(None);
    };
    let oauth = token_client(&login.client, &login.token_endpoint, options);
    let send = async |scopes: Vec<Scope>| {
        let mut request = oauth.exchange_refresh_token(token).add_scopes(scopes);
        if !options.omits_resource {
            request = request.add_extra_param("resource", &login.resource);
        }
        request.request_async(web).await
    };
    // The RFC makes `scope` optional here. Some providers need it, and others refuse it.
    let asked = || login.scopes.iter().cloned().map(Scope::new).collect();
    let scopes = login.granted.clone().unwrap_or_else(asked);
    let mut outcome = send(scopes.clone()).await;
    if let Err(RequestTokenError::ServerResponse(refusal)) = &outcome
        && !scopes.is_empty()
        && matches!(
            refusal.error(),
            BasicErrorResponseType::InvalidRequest | BasicErrorResponseType::InvalidScope
        )
    {
        outcome = send(Vec::new()).await;
    }
    match outcome {
        Ok(tokens) => Ok(Some(Login {
            access: tokens.access_token().clone(),
            refresh: Some(tokens.refresh_token().unwrap_or(token).clone()),
            refresh_at: refresh_at(&tokens),
            ..login.clone()
        })),
        Err(RequestTokenError::Request(outage)) => Err(outage),
        Err(_) => Ok(None),
    }
}

/// The issuer is compared before anything else in the answer is believed (RFC 9207).
fn authorization_code(answer: &Answer, provider: &Provider) -> Result<AuthorizationCode> {
    let issuer = &provider.issuer;
    let is_from_issuer = match answer.get("iss") {
        Some(iss) => *iss == provider.claimed_issuer,
        None => !provider.always_sends_iss,
    };
    if !is_from_issuer {
        return Err(invalid!(
            "the answer to the login doesn't come from {issuer}"
        ));
    }
    if let Some(code) = answer.get("code")
        && !answer.contains_key("error")
    {
        return Ok(AuthorizationCode::new(code.clone()));
    }
    let reasons: Vec<_> = ["error", "error_description"]
        .into_iter()
        .filter_map(|name| answer.get(name))
        .map(|text| excerpt(text))
        .collect();
    let advice = match answer.get("error") {
        Some(error) if error == "invalid_target" => {
            ". If it takes no `resource` parameter, pass --no-resource"
        }
        _ => "",
    };
    Err(invalid!(
        "{issuer} refused the login: {}{advice}",
        reasons.join(": ")
    ))
}

fn token_client(client: &Registration, endpoint: &Url, options: &Options) -> TokenClient {
    let oauth = BasicClient::new(ClientId::new(client.id.clone()))
        .set_token_uri(TokenUrl::from_url(endpoint.clone()))
        .set_auth_type(if client.secret_in_body {
            AuthType::RequestBody
        } else {
            AuthType::BasicAuth
        });
    // The user's secret goes only with the user's client id, never with one that we registered.
    let users_secret = options
        .client_secret
        .as_ref()
        .filter(|_| options.client_id.is_some());
    match users_secret.or(client.secret.as_ref()) {
        Some(secret) => oauth.set_client_secret(secret.clone()),
        None => oauth,
    }
}

/// A tenth of the token's lifetime before it expires, and at most 30 s before.
fn refresh_at(tokens: &BasicTokenResponse) -> Option<u64> {
    let life = tokens.expires_in()?.as_secs();
    Some(web::now().saturating_add(life - (life / 10).min(30)))
}

fn failure(issuer: &str, error: RequestTokenError<Error, BasicErrorResponse>) -> Error {
    match error {
        RequestTokenError::Request(error) => error,
        RequestTokenError::ServerResponse(said) => {
            invalid!("{issuer} gave no token: {}", excerpt(&said.to_string()))
        }
        RequestTokenError::Parse(_, body) => {
            invalid!("{issuer} gave no usable token{}", web::reason(&body))
        }
        RequestTokenError::Other(cause) => invalid!("{issuer} gave no token: {cause}"),
    }
}
