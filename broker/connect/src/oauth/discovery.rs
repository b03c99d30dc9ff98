//! From a challenge to the authorization server's endpoints (RFC 9728, RFC 8414).

use std::collections::BTreeSet;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use url::{Position, Url};

use super::Challenge;
use crate::Result;
use crate::error::{excerpt, invalid};
use crate::web::{Web, named_by, origin};

/// An authorization server, checked, and what the MCP server wants from it.
pub struct Provider {
    pub issuer: String,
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

#[derive(Deserialize)]
struct ResourceMetadata {
    resource: String,
    authorization_servers: Vec<String>,
    scopes_supported: Option<BTreeSet<String>>,
}

#[derive(Deserialize, Default)]
struct ServerMetadata {
    issuer: String,
    authorization_endpoint: String,
    token_endpoint: String,
    registration_endpoint: Option<String>,
    code_challenge_methods_supported: Option<Vec<String>>,
    token_endpoint_auth_methods_supported: Option<Vec<String>>,
    scopes_supported: Option<BTreeSet<String>>,
    client_id_metadata_document_supported: Option<bool>,
    authorization_response_iss_parameter_supported: Option<bool>,
}

pub async fn discover(web: &Web, server: &Url, challenge: &Challenge) -> Result<Provider> {
    let places = match &challenge.resource_metadata {
        Some(url) => vec![named_by(server, url)?],
        None => [path(server), ""]
            .map(|path| at(server, "/.well-known/oauth-protected-resource", path))
            .into(),
    };
    let Some(described) = first::<ResourceMetadata>(web, places).await? else {
        // Servers of 2025-03-26 are their own authorization server, and need not publish anything.
        let issuer = origin(server);
        let metadata =
            match first::<ServerMetadata>(web, metadata_places(&at(server, "", ""))).await? {
                Some(metadata) => require_issuer(metadata, &issuer)?,
                None => default_endpoints(issuer),
            };
        return provider(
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
    let issuer_url = named_by(server, issuer)?;
    let metadata = first(web, metadata_places(&issuer_url)).await?;
    let metadata = metadata.ok_or_else(|| invalid!("{issuer_url} publishes no OAuth metadata"))?;
    let metadata = require_issuer(metadata, issuer)?;
    provider(
        &issuer_url,
        metadata,
        described.resource,
        described.scopes_supported.unwrap_or_default(),
    )
}

/// A final slash may differ, as it often does: both spellings have the same metadata URL, and so one owner.
fn require_issuer(metadata: ServerMetadata, issuer: &str) -> Result<ServerMetadata> {
    match metadata.issuer.trim_end_matches('/') == issuer.trim_end_matches('/') {
        true => Ok(metadata),
        false => Err(invalid!(
            "the metadata of {issuer} names the issuer {}",
            excerpt(&metadata.issuer)
        )),
    }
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

fn provider(
    source: &Url,
    metadata: ServerMetadata,
    resource: String,
    scopes: BTreeSet<String>,
) -> Result<Provider> {
    if !metadata
        .code_challenge_methods_supported
        .unwrap_or_default()
        .contains(&"S256".into())
    {
        return Err(invalid!(
            "{} doesn't offer PKCE with S256, which MCP requires",
            origin(source)
        ));
    }
    Ok(Provider {
        issuer: metadata.issuer,
        authorization_endpoint: named_by(source, &metadata.authorization_endpoint)?,
        token_endpoint: named_by(source, &metadata.token_endpoint)?,
        registration_endpoint: metadata
            .registration_endpoint
            .map(|url| named_by(source, &url))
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

async fn first<T: DeserializeOwned>(web: &Web, mut places: Vec<Url>) -> Result<Option<T>> {
    places.dedup();
    for place in places {
        if let Some(document) = web.document(place).await? {
            return Ok(Some(document));
        }
    }
    Ok(None)
}

fn metadata_places(issuer: &Url) -> Vec<Url> {
    vec![
        at(
            issuer,
            "/.well-known/oauth-authorization-server",
            path(issuer),
        ),
        at(issuer, "/.well-known/openid-configuration", path(issuer)),
        at(issuer, path(issuer), "/.well-known/openid-configuration"),
    ]
}

fn path(url: &Url) -> &str {
    url.path().trim_end_matches('/')
}

fn at(url: &Url, start: &str, end: &str) -> Url {
    let mut url = url.clone();
    url.set_path(&format!("{start}{end}"));
    url.set_query(None);
    url
}

/// Whether `server` lies within `resource`. Otherwise it could collect a token for somebody else.
fn covers(resource: &str, server: &Url) -> bool {
    Url::parse(resource).is_ok_and(|resource| {
        resource.origin() == server.origin()
            && format!("{}/", path(server)).starts_with(&format!("{}/", path(&resource)))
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
