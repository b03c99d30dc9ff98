//! Which client broker is to an authorization server.

use std::collections::BTreeSet;

use oauth2::ClientSecret;
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use super::discovery::Provider;
use super::login::{Login, Registration};
use super::options::Options;
use crate::error::{Result, invalid};
use crate::web::{self, Request, SHORT_TIMEOUT, Web};

const BASIC: &str = "client_secret_basic";
const POST: &str = "client_secret_post";

/// The user's client belongs to the issuer that it was first used with, whatever the server says
/// later. Otherwise a server could have the client's secret sent to an issuer of its choice.
pub fn check_issuer(stored: Option<&Login>, provider: &Provider, options: &Options) -> Result<()> {
    let (bound, way_out) = match stored {
        Some(login) => (Some(&login.issuer), "run `broker connect logout URL`"),
        None => (options.bound_issuer.as_ref(), "give --client-id again"),
    };
    match bound {
        Some(bound) if options.client_id.is_some() && *bound != provider.issuer => Err(invalid!(
            "the server now names {}, but your client id is registered with {bound}. If the move is \
             genuine, register there and {way_out}",
            provider.issuer
        )),
        _ => Ok(()),
    }
}

/// By MCP's order of preference: the user's client, a metadata document, dynamic registration.
pub async fn choose(
    web: &Web,
    provider: &Provider,
    options: &Options,
    known: Option<&Registration>,
    redirect_uri: &Url,
    scopes: &BTreeSet<String>,
) -> Result<Registration> {
    let secret_in_body = provider.offers_auth_method(POST) && !provider.offers_auth_method(BASIC);
    let document = options
        .client_metadata_url
        .as_ref()
        .filter(|_| provider.takes_metadata_documents);
    if let Some(id) = options.client_id.clone().or(document.map(Url::to_string)) {
        return Ok(Registration {
            id,
            secret: None,
            secret_in_body,
            redirect_uri: redirect_uri.clone(),
            scopes: None,
        });
    }
    if let Some(known) = known
        && known.redirect_uri == *redirect_uri
        && known
            .scopes
            .as_ref()
            .is_none_or(|registered| scopes.is_subset(registered))
    {
        return Ok(known.clone());
    }
    register(web, provider, redirect_uri, scopes).await
}

/// Dynamic client registration (RFC 7591).
async fn register(
    web: &Web,
    provider: &Provider,
    redirect_uri: &Url,
    scopes: &BTreeSet<String>,
) -> Result<Registration> {
    #[derive(Deserialize)]
    struct Issued {
        client_id: String,
        client_secret: Option<ClientSecret>,
        token_endpoint_auth_method: Option<String>,
        #[serde(default)]
        scope: Value,
    }
    let by_hand = "Register a client there and pass --client-id, \
                   or give a token with --token-file or --header";
    let endpoint = provider.registration_endpoint.clone();
    let endpoint =
        endpoint.ok_or_else(|| invalid!("{} registers no clients. {by_hand}", provider.issuer))?;
    let method = ["none", BASIC, POST]
        .into_iter()
        .find(|method| provider.offers_auth_method(method))
        .unwrap_or("none");
    let description = json!({
        "client_name": "broker connect",
        "application_type": "native",
        "redirect_uris": [redirect_uri],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": method,
    });
    let send = async |description: &Value| {
        let request = Request::post(endpoint.clone(), description.to_string());
        web.send(request.within(SHORT_TIMEOUT)).await
    };
    // Some providers grant a client only the scopes that it registered with, and others refuse a
    // registration that names any.
    let mut with_scopes = description.clone();
    if !scopes.is_empty() {
        with_scopes["scope"] = Vec::from_iter(scopes.iter().cloned()).join(" ").into();
    }
    let mut response = send(&with_scopes).await?;
    if !scopes.is_empty() && matches!(response.status().as_u16(), 400 | 403 | 422) {
        response = send(&description).await?;
    }
    if !response.status().is_success() {
        return Err(invalid!(
            "can't register a client: {}. {by_hand}",
            web::refusal(response).await
        ));
    }
    let issued: Issued = web::json(response).await?;
    let granted = issued
        .token_endpoint_auth_method
        .as_deref()
        .unwrap_or(method);
    // A provider that neither confirms nor offers "none" may have ignored our request for it, so a
    // secret that it issued is kept.
    let is_public = granted == "none"
        && (issued.token_endpoint_auth_method.is_some() || provider.offers_auth_method("none"));
    Ok(Registration {
        secret: issued
            .client_secret
            .filter(|secret| !is_public && !secret.secret().is_empty()),
        secret_in_body: granted == POST,
        id: issued.client_id,
        scopes: issued
            .scope
            .as_str()
            .map(|list| list.split_whitespace().map(String::from).collect()),
        redirect_uri: redirect_uri.clone(),
    })
}
