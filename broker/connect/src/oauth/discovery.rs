//! From a challenge to the authorization server's endpoints (RFC 9728, RFC 8414).

use std::collections::BTreeSet;

use broker_text::shell_word;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use url::{Position, Url};

use super::challenge::Challenge;
use super::options::Options;
use crate::error::{Result, excerpt, invalid};
use crate::web::{Web, origin};

/// An authorization server, checked, and what the MCP server wants from it.
pub struct Provider {
    /// Whose metadata this is. Logins and clients are bound to it.
    pub issuer: String,
    /// What its metadata and its answers call it. It differs only by `--accept-issuer`.
    pub claimed_issuer: String,
    pub authorization_endpoint: Url,
    pub token_endpoint: Url,
    pub registration_endpoint: Option<Url>,
    pub auth_methods: Vec<String>,
    pub takes_metadata_documents: bool,
    pub always_sends_iss: bool,
    pub offers_offline_access: bool,
    pub resource: String,
    pub scopes: BTreeSet<String>,
}

impl Provider {
    pub fn offers_auth_method(&self, method: &str) -> bool {
        self.auth_methods.iter().any(|offered| offered == method)
    }
}

#[derive(Deserialize)]
struct ResourceMetadata {
    resource: String,
    authorization_servers: Vec<String>,
    scopes_supported: Option<BTreeSet<String>>,
}

#[derive(Deserialize, Default)]
struct ServerMetadata {
    issuer: String,
    /// The issuer that it was fetched from, if `issuer` is another that the user accepts.
    #[serde(skip)]
    fetched_from: Option<String>,
    authorization_endpoint: String,
    token_endpoint: String,
    registration_endpoint: Option<String>,
    code_challenge_methods_supported: Option<Vec<String>>,
    token_endpoint_auth_methods_supported: Option<Vec<String>>,
    scopes_supported: Option<BTreeSet<String>>,
    client_id_metadata_document_supported: Option<bool>,
    authorization_response_iss_parameter_supported: Option<bool>,
}

pub async fn discover(
    web: &Web,
    server: &Url,
    challenge: &Challenge,
    options: &Options,
) -> Result<Provider> {
    let urls = match &challenge.resource_metadata {
        Some(url) => vec![web.check_supplied_url(server, url)?],
        None => resource_metadata_urls(server),
    };
    let Some(described) = first_document::<ResourceMetadata>(web, urls).await? else {
        // Servers of 2025-03-26 are their own authorization server, and need not publish anything.
        let issuer = origin(server);
        let metadata =
            match first_document::<ServerMetadata>(web, metadata_urls(&with_path(server, "", "")))
                .await?
            {
                Some(metadata) => require_issuer(metadata, &issuer, options)?,
                None => default_endpoints(issuer),
            };
        return validate_provider(
            web,
            options,
            server,
            metadata,
            server[..Position::AfterPath].into(),
            BTreeSet::new(),
        );
    };
    if !covers(&described.resource, server) {
        let other = excerpt(&described.resource);
        return Err(invalid!(
            "{} asks for a token that is meant for {other}",
            origin(server)
        ));
    }
    let issuer = described.authorization_servers.first();
    let issuer =
        issuer.ok_or_else(|| invalid!("{} names no authorization server", origin(server)))?;
    let issuer_url = web.check_supplied_url(server, issuer)?;
    let metadata = first_document(web, metadata_urls(&issuer_url)).await?;
    let metadata = metadata.ok_or_else(|| invalid!("{issuer_url} publishes no OAuth metadata"))?;
    let metadata = require_issuer(metadata, issuer, options)?;
    validate_provider(
        web,
        options,
        &issuer_url,
        metadata,
        described.resource,
        described.scopes_supported.unwrap_or_default(),
    )
}

/// Whether `server` names an authorization server without having been asked for a token.
/// Fails if it can't be asked now, which says nothing either way.
pub async fn is_advertised(web: &Web, server: &Url) -> Result<bool> {
    for url in resource_metadata_urls(server) {
        // Some sites answer every path with text or JSON of their own, which is no failure.
        if let Some(response) = web.find_document(url).await?
            && crate::web::json::<ResourceMetadata>(response).await.is_ok()
        {
            return Ok(true);
        }
    }
    Ok(false)
}

fn resource_metadata_urls(server: &Url) -> Vec<Url> {
    [trimmed_path(server), ""]
        .map(|path| with_path(server, "/.well-known/oauth-protected-resource", path))
        .into()
}

/// A final slash may differ, as it often does: both spellings have the same metadata URL, and so
/// one owner.
fn require_issuer(
    mut metadata: ServerMetadata,
    issuer: &str,
    options: &Options,
) -> Result<ServerMetadata> {
    let is_claimed =
        |name: &str| metadata.issuer.trim_end_matches('/') == name.trim_end_matches('/');
    if is_claimed(issuer) {
        return Ok(metadata);
    }
    if !options.accepted_issuer.as_deref().is_some_and(is_claimed) {
        let other = excerpt(&metadata.issuer);
        return Err(invalid!(
            "the metadata of {issuer} names the issuer {other}. If you know that the two are one \
             provider, pass --accept-issuer {}",
            shell_word(other)
        ));
    }
    metadata.fetched_from = Some(issuer.into());
    Ok(metadata)
}

fn default_endpoints(issuer: String) -> ServerMetadata {
    ServerMetadata {
        authorization_endpoint: format!("{issuer}/authorize"),
        token_endpoint: format!("{issuer}/token"),
        registration_endpoint: Some(format!("{issuer}/register")),
        code_challenge_methods_supported: Some(vec!["S256".into()]),
        issuer,
        ..ServerMetadata::default()
    }
}

fn validate_provider(
    web: &Web,
    options: &Options,
    source: &Url,
    metadata: ServerMetadata,
    resource: String,
    scopes: BTreeSet<String>,
) -> Result<Provider> {
    if !options.assumes_pkce
        && !metadata
            .code_challenge_methods_supported
            .unwrap_or_default()
            .contains(&"S256".into())
    {
        return Err(invalid!(
            "{} doesn't offer PKCE with S256, which MCP requires. If you know that it has PKCE, as Entra does, \
             pass --assume-pkce",
            origin(source)
        ));
    }
    Ok(Provider {
        issuer: metadata.fetched_from.unwrap_or(metadata.issuer.clone()),
        claimed_issuer: metadata.issuer,
        authorization_endpoint: web.check_supplied_url(source, &metadata.authorization_endpoint)?,
        token_endpoint: web.check_supplied_url(source, &metadata.token_endpoint)?,
        registration_endpoint: metadata
            .registration_endpoint
            .map(|url| web.check_supplied_url(source, &url))
            .transpose()?,
        auth_methods: metadata
            .token_endpoint_auth_methods_supported
            .unwrap_or_default(),
        takes_metadata_documents: metadata.client_id_metadata_document_supported == Some(true),
        always_sends_iss: metadata.authorization_response_iss_parameter_supported == Some(true),
        offers_offline_access: metadata
            .scopes_supported
            .is_some_and(|all| all.contains("offline_access")),
        resource,
        scopes,
    })
}

async fn first_document<T: DeserializeOwned>(web: &Web, mut urls: Vec<Url>) -> Result<Option<T>> {
    urls.dedup();
    for url in urls {
        if let Some(document) = web.document(url).await? {
            return Ok(Some(document));
        }
    }
    Ok(None)
}

fn metadata_urls(issuer: &Url) -> Vec<Url> {
    vec![
        with_path(
            issuer,
            "/.well-known/oauth-authorization-server",
            trimmed_path(issuer),
        ),
        with_path(
            issuer,
            "/.well-known/openid-configuration",
            trimmed_path(issuer),
        ),
        with_path(
            issuer,
            trimmed_path(issuer),
            "/.well-known/openid-configuration",
        ),
    ]
}

fn trimmed_path(url: &Url) -> &str {
    url.path().trim_end_matches('/')
}

fn with_path(url: &Url, start: &str, end: &str) -> Url {
    let mut url = url.clone();
    url.set_path(&format!("{start}{end}"));
    url.set_query(None);
    url
}

/// Whether `server` lies within `resource`. A server that could name any resource could collect a
/// token that is meant for another server.
fn covers(resource: &str, server: &Url) -> bool {
    Url::parse(resource).is_ok_and(|resource| {
        resource.origin() == server.origin()
            && format!("{}/", trimmed_path(server))
                .starts_with(&format!("{}/", trimmed_path(&resource)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_resource_covers_only_what_lies_under_it() {
        let server = "https://a.example/team/mcp?x=1".parse().unwrap();
        for resource in [
            "https://a.example",
            "https://a.example/team/",
            "https://A.example:443/team/mcp",
        ] {
            assert!(covers(resource, &server), "{resource}");
        }
        for resource in [
            "https://b.example/team/mcp",
            "https://a.example/te",
            "https://a.example:8443",
            "mcp",
        ] {
            assert!(!covers(resource, &server), "{resource}");
        }
    }
}
