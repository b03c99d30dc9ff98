//! The OAuth 2.1 authorization server, for the one resource server that it is part of.
//!
//! There are no scopes: the user chooses servers on the consent page, which is the dashboard's.

mod authorize;
mod client;
mod document;
mod token;

use std::sync::Arc;

pub use authorize::{Authorization, AuthorizationRequest};
use axum::extract::{Path, State};
use axum::middleware::from_fn;
use axum::routing::{get, post};
use axum::{Json, Router};
pub use client::destination;
use serde_json::{Value, json};

use crate::edits::Editor;
use crate::rate_limit::RateLimiter;
use crate::site::Site;
use crate::store::Store;
use crate::web::Visit;
use crate::web::endpoints::{MERGED, is_endpoint, slug};
use crate::web::{self, Problem};

const AUTH_METHODS: [&str; 3] = ["none", "client_secret_post", "client_secret_basic"];
const GRANT_TYPES: [&str; 2] = ["authorization_code", "refresh_token"];

pub struct OAuth {
    pub site: Arc<Site>,
    pub limiter: Arc<RateLimiter>,
    pub store: Store,
    pub editor: Arc<Editor>,
    /// Whether a client's id may be the URL of its metadata, which the gateway then fetches.
    pub client_documents: bool,
}

impl AsRef<Site> for OAuth {
    fn as_ref(&self) -> &Site {
        &self.site
    }
}

pub fn routes(oauth: Arc<OAuth>) -> Router {
    Router::new()
        .route(
            "/.well-known/oauth-authorization-server",
            get(server_metadata),
        )
        .route("/.well-known/oauth-protected-resource", get(root_metadata))
        .route(
            "/.well-known/oauth-protected-resource/{*path}",
            get(resource_metadata),
        )
        .route("/oauth/register", post(client::register))
        .route("/oauth/token", post(token::exchange))
        .route("/oauth/revoke", post(token::revoke))
        .layer(from_fn(web::bound_body))
        .with_state(oauth)
}

/// The endpoint that a resource indicator (RFC 8707) stands for, if it is one of ours.
fn audience<'a>(origin: &str, resource: &'a str) -> Option<&'a str> {
    let (theirs, path) = resource.split_at_checked(origin.len())?;
    let path = Some(path.strip_suffix('/').unwrap_or(path))
        .filter(|path| !path.is_empty())
        .unwrap_or(MERGED);
    (theirs.eq_ignore_ascii_case(origin) && is_endpoint(path)).then_some(path)
}

async fn server_metadata(
    State(oauth): State<Arc<OAuth>>,
    Visit { origin, .. }: Visit,
) -> Json<Value> {
    Json(json!({
        "issuer": origin,
        "authorization_endpoint": format!("{origin}/oauth/authorize"),
        "token_endpoint": format!("{origin}/oauth/token"),
        "registration_endpoint": format!("{origin}/oauth/register"),
        "revocation_endpoint": format!("{origin}/oauth/revoke"),
        "response_types_supported": ["code"],
        "response_modes_supported": ["query"],
        "grant_types_supported": GRANT_TYPES,
        "code_challenge_methods_supported": ["S256"],
        "token_endpoint_auth_methods_supported": AUTH_METHODS,
        "revocation_endpoint_auth_methods_supported": AUTH_METHODS,
        "authorization_response_iss_parameter_supported": true,
        "client_id_metadata_document_supported": oauth.client_documents,
    }))
}

async fn root_metadata(visit: Visit) -> Json<Value> {
    describe(&visit.origin, "")
}

async fn resource_metadata(visit: Visit, Path(path): Path<String>) -> Result<Json<Value>, Problem> {
    let path = Some(format!("/{path}")).filter(|path| is_endpoint(path));
    Ok(describe(
        &visit.origin,
        &path.ok_or_else(|| Problem::not_found("That is not an MCP endpoint."))?,
    ))
}

fn describe(origin: &str, path: &str) -> Json<Value> {
    Json(json!({
        "resource": format!("{origin}{path}"),
        "resource_name": "broker",
        "authorization_servers": [origin],
        "bearer_methods_supported": ["header"],
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_endpoints_are_audiences() {
        let of = |resource| audience("https://a.example", resource);
        for merged in [
            "https://a.example",
            "https://a.example/",
            "https://A.example/mcp/",
        ] {
            assert_eq!(of(merged), Some("/mcp"));
        }
        assert_eq!(of("https://a.example/mcp/files-2"), Some("/mcp/files-2"));
        let longest = format!("/mcp/{}-2", "a".repeat(64));
        assert_eq!(audience("", &longest), Some(&*longest));
        for foreign in [
            "https://a.example.evil.example/mcp",
            "https://a.example@evil.example/mcp",
            "https://a.example:8443/mcp",
            "http://a.example/mcp",
            "https://a.example/mcp#x",
            "https://a.example/mcp/../audit",
            "https://a.example/api/v1/status",
        ] {
            assert_eq!(of(foreign), None, "{foreign}");
        }
    }
}
