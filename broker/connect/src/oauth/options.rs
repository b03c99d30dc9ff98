//! What the user has said about OAuth.

use std::path::PathBuf;

use url::Url;

#[derive(Clone, Default)]
pub struct Options {
    /// Where logins are stored.
    pub folder: PathBuf,
    /// A client that was registered by hand.
    pub client_id: Option<String>,
    pub client_secret: Option<oauth2::ClientSecret>,
    /// The issuer that `client_id` has logged in with before, if no stored login says so.
    pub bound_issuer: Option<String>,
    /// A client id metadata document, used where the authorization server takes one.
    pub client_metadata_url: Option<Url>,
    /// An http URL on this machine. Default: any free port of 127.0.0.1.
    pub redirect_uri: Option<Url>,
    /// Asked for besides those that the server names.
    pub scopes: Vec<String>,
    /// Whether to go on with a provider whose metadata doesn't offer PKCE with S256.
    pub assumes_pkce: bool,
    /// An issuer that metadata may name in place of the one that it was fetched from.
    pub accepted_issuer: Option<String>,
    /// Whether to leave out the `resource` parameter (RFC 8707).
    pub omits_resource: bool,
}
