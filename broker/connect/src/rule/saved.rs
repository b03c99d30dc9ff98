//! A rule's login, in the form in which it is kept among the rule's secrets.

use anyhow::{Context, Result};
use broker_text::Secret;
use oauth2::ClientSecret;
use serde::{Deserialize, Serialize};
use url::{Position, Url};

use crate::aauth::SavedAgent;
use crate::oauth;

/// Owners have this on disk, so it can be added to but not changed.
#[derive(Serialize, Deserialize)]
pub struct SavedLogin {
    /// Random. It names the login's folder in the rule's home.
    pub(super) id: u64,
    /// The server's URL, as [`without_query`] gives it.
    pub(super) server: String,
    pub(super) credential: Credential,
    /// The options that it was made with. A refresh needs some of them, and the next login all.
    pub(super) oauth: oauth::Args,
    pub(super) client_secret: Option<ClientSecret>,
    pub(super) plain_http_hosts: Vec<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Credential {
    OAuth(Box<oauth::Login>),
    AAuth(Box<SavedAgent>),
}

impl SavedLogin {
    /// `rule` is the rule's name.
    pub fn parse(secret: &Secret, rule: &str) -> Result<Self> {
        // The parser's own message could quote a token.
        serde_json::from_str(secret.expose()).ok().with_context(|| {
            format!("the saved login can't be read. Run: broker ctl server login {rule}")
        })
    }

    pub fn to_secret(&self) -> Secret {
        Secret::new(serde_json::to_string(self).expect("plain data"))
    }

    pub fn id(&self) -> u64 {
        self.id
    }

    /// The AAuth agent whose private key this holds, if it does.
    pub fn agent(&self) -> Option<&str> {
        match &self.credential {
            Credential::OAuth(_) => None,
            Credential::AAuth(agent) => Some(&agent.id),
        }
    }

    pub(super) fn is_for(&self, url: &Url) -> bool {
        self.server == without_query(url)
    }
}

/// A query holds options and keys, which may change while the server stays the same.
pub(super) fn without_query(url: &Url) -> &str {
    &url[..Position::AfterPath]
}
