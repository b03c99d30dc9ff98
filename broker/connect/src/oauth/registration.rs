//! Which client broker is to an authorization server.

use oauth2::ClientSecret;
use serde::{Deserialize, Serialize};
use serde_json::json;
use url::Url;

use super::Options;
use super::discovery::Provider;
use super::store::Login;
use crate::Result;
use crate::error::invalid;
use crate::web::{self, PROMPTLY, Request, Web};

const BASIC: &str = "client_secret_basic";
const POST: &str = "client_secret_post";

#[derive(Clone, Serialize, Deserialize)]
pub struct Registration {
    pub id: String,
    /// Only one that the provider issued. The user's own stays where the user keeps it.
    pub secret: Option<ClientSecret>,
    pub secret_in_body: bool,
    pub redirect_uri: Url,
}

/// The user's client belongs to the issuer that it was first used with, whatever the server says later.
pub fn check_issuer(stored: Option<&Login>, provider: &Provider, options: &Options) -> Result<()> {
    match stored.filter(|login| options.client_id.is_some() && login.issuer != provider.issuer) {
        None => Ok(()),
        Some(login) => Err(invalid!(
            "the server now names {}, but your client id is registered with {}. If the move is genuine, \
             register there and run `broker connect logout URL`",
            provider.issuer,
            login.issuer
        )),
    }
}

/// By MCP's order of preference: the user's client, a metadata document, dynamic registration.
pub async fn choose(
    web: &Web,
    provider: &Provider,
    options: &Options,
    known: Option<&Registration>,
    redirect_uri: &Url,
) -> Result<Registration> {
    let offers = |method: &str| {
        provider
            .auth_methods
            .iter()
            .any(|offered| offered == method)
    };
    let secret_in_body = offers(POST) && !offers(BASIC);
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
        });
    }
    if let Some(known) = known.filter(|known| known.redirect_uri == *redirect_uri) {
        return Ok(known.clone());
    }

    #[derive(Deserialize)]
    struct Issued {
        client_id: String,
        client_secret: Option<ClientSecret>,
        token_endpoint_auth_method: Option<String>,
    }
    let by_hand = "Register a client there and pass --client-id, or give a token with --token-file or --header";
    let endpoint = provider.registration_endpoint.clone();
    let endpoint =
        endpoint.ok_or_else(|| invalid!("{} registers no clients. {by_hand}", provider.issuer))?;
    let method = ["none", BASIC, POST]
        .into_iter()
        .find(|method| offers(method))
        .unwrap_or("none");
    let description = json!({
        "client_name": "broker connect",
        "application_type": "native",
        "redirect_uris": [redirect_uri],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": method,
    });
    let response = web
        .send(Request::post(endpoint, description.to_string()).within(PROMPTLY))
        .await?;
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
    let is_public =
        granted == "none" && (issued.token_endpoint_auth_method.is_some() || offers("none"));
    Ok(Registration {
        secret: issued
            .client_secret
            .filter(|secret| !is_public && !secret.secret().is_empty()),
        secret_in_body: granted == POST,
        id: issued.client_id,
        redirect_uri: redirect_uri.clone(),
    })
}
