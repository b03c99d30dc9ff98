//! OAuth clients, and their registration (RFC 7591).
//!
//! Anyone may register anything, so a registration proves nothing and need not be kept: the
//! client's id is its metadata, encoded. Changing the metadata makes another id, which no grant
//! belongs to.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::extract::rejection::JsonRejection;
use axum::response::IntoResponse;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use http::{StatusCode, header};
use serde::Deserialize;
use serde_json::json;
use url::Url;

use super::OAuth;
use super::{AUTH_METHODS, GRANT_TYPES};
use crate::rate_limit::{Rate, network};
use crate::secret;
use crate::store::{caption, now};
use crate::web::Problem;
use crate::web::Visit;

const PREFIX: &str = "brk1_";
/// It has to fit in a URL.
pub const LONGEST_ID: usize = 2000;

pub struct Client {
    /// Its own claim.
    pub name: String,
    pub redirect_uris: Vec<String>,
    /// The hash of its secret, if it has one.
    pub secret: Option<String>,
}

impl Client {
    fn id(&self) -> String {
        let members = json!([secret::id(), self.name, self.redirect_uris, self.secret]);
        format!(
            "{PREFIX}{}",
            BASE64_URL_SAFE_NO_PAD.encode(members.to_string())
        )
    }

    pub fn registered(id: &str) -> Option<Self> {
        let json = BASE64_URL_SAFE_NO_PAD
            .decode(id.strip_prefix(PREFIX)?)
            .ok()?;
        let (_, name, redirect_uris, secret): (String, String, _, _) =
            serde_json::from_slice(&json).ok()?;
        Some(Self {
            name: caption(&name),
            redirect_uris,
            secret,
        })
    }

    /// `asked`, if the client has listed it. On loopback the port is free (RFC 8252).
    pub fn redirect(&self, asked: &str) -> Option<Url> {
        let url = redirect_url(asked)?;
        let but_for_port = |listed: &String| {
            redirect_url(listed)
                .is_some_and(|mut listed| listed.set_port(url.port()).is_ok() && listed == url)
        };
        let mut listed = self.redirect_uris.iter();
        listed
            .any(|uri| uri == asked || url.scheme() == "http" && but_for_port(uri))
            .then_some(url)
    }
}

fn redirect_url(text: &str) -> Option<Url> {
    let plain = |url: &Url| url.fragment().is_none() && !url.authority().contains('@');
    Url::parse(text)
        .ok()
        .filter(|url| (broker_web::is_secure(url) || is_private_use(url)) && plain(url))
}

/// Whether `url` has an application's own scheme (RFC 8252), as `cursor://host/path` and
/// `com.example.app:/path` do.
fn is_private_use(url: &Url) -> bool {
    /// Those that a browser acts on by itself, besides the web's own.
    const BROWSER_SCHEMES: [&str; 10] = [
        "about",
        "blob",
        "chrome",
        "data",
        "filesystem",
        "intent",
        "jar",
        "javascript",
        "vbscript",
        "view-source",
    ];
    !url.is_special() && !url.cannot_be_a_base() && !BROWSER_SCHEMES.contains(&url.scheme())
}

/// Where a redirect leads, as a user should judge it. An application is chosen by the scheme alone, so
/// the host after that could be any name at all.
pub fn destination(redirect: &Url) -> String {
    if redirect.is_special() {
        redirect.authority().into()
    } else {
        format!("{}:", redirect.scheme())
    }
}

#[derive(Deserialize)]
pub struct Metadata {
    pub client_id: Option<String>,
    pub client_name: Option<String>,
    pub redirect_uris: Vec<String>,
    pub token_endpoint_auth_method: Option<String>,
    pub token_endpoint_auth_methods_supported: Option<Vec<String>>,
}

impl Metadata {
    pub fn into_client(mut self) -> Client {
        self.redirect_uris.retain(|uri| redirect_url(uri).is_some());
        let name = self
            .client_name
            .as_deref()
            .map(caption)
            .filter(|name| !name.is_empty());
        let name = name.unwrap_or_else(|| "An unnamed client".into());
        Client {
            name,
            redirect_uris: self.redirect_uris,
            secret: None,
        }
    }
}

pub async fn register(
    State(oauth): State<Arc<OAuth>>,
    visit: Visit,
    body: Result<Json<Metadata>, JsonRejection>,
) -> Result<impl IntoResponse, Problem> {
    oauth
        .limiter
        .admit(Rate::REGISTRATION, network(visit.address))?;
    let invalid = |why: String| Problem::bad("invalid_client_metadata", why);
    let Json(mut metadata) = body.map_err(|rejection| invalid(rejection.body_text()))?;
    let method = metadata
        .token_endpoint_auth_method
        .take()
        .unwrap_or_else(|| "none".into());
    if !AUTH_METHODS.contains(&&*method) {
        return Err(invalid(format!(
            "token_endpoint_auth_method must be one of {}.",
            AUTH_METHODS.join(", ")
        )));
    }
    let secret = (method != "none").then(|| secret::token("brkx"));
    let client = Client {
        secret: secret.as_ref().map(|secret| secret::hash(secret.expose())),
        ..metadata.into_client()
    };
    if client.redirect_uris.is_empty() {
        let why = "A redirect URI must be https, http on loopback or an application's own scheme, and have no fragment.";
        return Err(Problem::bad("invalid_redirect_uri", why));
    }
    let id = client.id();
    if id.len() > LONGEST_ID {
        return Err(invalid(
            "The redirect URIs are too long: register fewer.".into(),
        ));
    }
    let mut reply = json!({
        "client_id": id,
        "client_id_issued_at": now(),
        "client_name": client.name,
        "redirect_uris": client.redirect_uris,
        "token_endpoint_auth_method": method,
        "grant_types": GRANT_TYPES,
        "response_types": ["code"],
    });
    if let Some(secret) = secret {
        reply["client_secret"] = secret.into_exposed().into();
        reply["client_secret_expires_at"] = 0.into();
    }
    Ok((
        StatusCode::CREATED,
        [(header::CACHE_CONTROL, "no-store")],
        Json(reply),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redirect_must_be_listed_exactly_but_for_a_loopback_port() {
        let listed = [
            "https://a.example/cb",
            "http://127.0.0.1/cb",
            "javascript:alert(1)",
            "http://b.example/",
        ];
        let client = Client {
            name: "x".into(),
            redirect_uris: listed.map(String::from).into(),
            secret: None,
        };
        // As someone who writes an id by hand could make it.
        let client = Client::registered(&client.id()).unwrap();
        for good in ["https://a.example/cb", "http://127.0.0.1:4000/cb"] {
            assert_eq!(client.redirect(good).unwrap().as_str(), good);
        }
        for bad in [
            "https://a.example/cb/",
            "https://a.example/cb?x=1",
            "https://a.example:8443/cb",
            "https://a.example.evil.example/cb",
            "http://127.0.0.1:4000/other",
            "http://localhost:4000/cb",
            "http://127.0.0.1:1@evil.example/cb",
            "javascript:alert(1)",
            "http://b.example/",
        ] {
            assert!(client.redirect(bad).is_none(), "{bad}");
        }
    }
}
