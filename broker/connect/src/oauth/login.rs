//! A login, as it is stored: the tokens, and all that a refresh needs.

use std::collections::BTreeSet;

use oauth2::{AccessToken, ClientSecret, RefreshToken, Scope};
use serde::{Deserialize, Serialize};
use url::Url;

use crate::web;

/// The version of the stored format.
pub const VERSION: u64 = 1;

/// The tokens have the `oauth2` crate's own secret types, which don't print.
#[derive(Clone, Serialize, Deserialize)]
pub struct Login {
    pub version: u64,
    pub issuer: String,
    /// The refresh token goes here and nowhere else, whatever metadata says later.
    pub token_endpoint: Url,
    pub resource: String,
    pub client: Registration,
    /// Those asked for, which may be more than were granted.
    pub scopes: BTreeSet<String>,
    /// Those granted, if the provider said.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub granted: Option<Vec<Scope>>,
    pub access: AccessToken,
    pub refresh: Option<RefreshToken>,
    /// Seconds since 1970, a little before the access token expires.
    pub refresh_at: Option<u64>,
}

impl Login {
    pub fn wants_refresh(&self) -> bool {
        self.refresh.is_some() && self.refresh_at.is_some_and(|time| time <= web::now())
    }

    pub fn has_same_token(&self, other: &Self) -> bool {
        self.access.secret() == other.access.secret()
    }
}

/// The client that broker is to an authorization server.
#[derive(Clone, Serialize, Deserialize)]
pub struct Registration {
    pub id: String,
    /// Only one that the provider issued. The user's own stays where the user keeps it.
    pub secret: Option<ClientSecret>,
    /// Whether the secret goes in a token request's body, rather than in `Authorization`.
    pub secret_in_body: bool,
    pub redirect_uri: Url,
    /// The scopes that it may ask for, if the provider named any at registration.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scopes: Option<BTreeSet<String>>,
}
