//! The paths of the MCP endpoints, which are also the resources that OAuth tokens are for.

use crate::ids::Slug;

pub const MERGED: &str = "/mcp";

/// The `WWW-Authenticate` header for a request to `path` that has no good token.
pub fn challenge(origin: &str, path: &str, sent_token: bool) -> String {
    let path = path.strip_suffix('/').unwrap_or(path);
    let error = sent_token.then(|| r#"error="invalid_token""#.to_owned());
    let metadata = is_endpoint(path).then(|| {
        format!(r#"resource_metadata="{origin}/.well-known/oauth-protected-resource{path}""#)
    });
    format!(
        "Bearer {}",
        Vec::from_iter(error.into_iter().chain(metadata)).join(", ")
    )
    .trim_end()
    .into()
}

/// The one server that an endpoint's path names.
pub fn slug(path: &str) -> Option<&str> {
    path.strip_prefix("/mcp/")
        .filter(|slug| Slug::is_valid(slug))
}

/// By its shape alone, so that it doesn't tell which servers exist.
pub fn is_endpoint(path: &str) -> bool {
    path == MERGED || slug(path).is_some()
}
