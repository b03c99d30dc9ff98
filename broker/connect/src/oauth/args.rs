//! The options for OAuth that `broker connect` and `broker ctl server login` share.

use oauth2::ClientSecret;
use serde::{Deserialize, Serialize};
use url::Url;

use super::options::Options;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, clap::Args)]
#[group(id = "oauth")]
#[serde(default)]
#[command(next_help_heading = "OAuth")]
pub struct Args {
    /// A client that you registered yourself. Its secret, if any, goes in BROKER_CLIENT_SECRET
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
    /// The https URL of your client id metadata document
    #[arg(long, value_name = "URL")]
    client_metadata_url: Option<Url>,
    /// Where that client is sent back to [default: http://127.0.0.1:PORT/callback, on any free port]
    #[arg(long, value_name = "URL")]
    redirect_uri: Option<Url>,
    /// Ask for this scope too
    #[arg(long)]
    pub(crate) scope: Vec<String>,
    /// Log in although the provider doesn't say that it has PKCE. PKCE is still sent
    #[arg(long)]
    assume_pkce: bool,
    /// Accept metadata that names this issuer, although the server named another
    #[arg(long, value_name = "ISSUER")]
    accept_issuer: Option<String>,
    /// Leave out the `resource` parameter, for a provider that refuses it
    #[arg(long)]
    no_resource: bool,
}

impl Args {
    /// The options, without a folder to store logins in.
    pub(crate) fn options(&self, client_secret: Option<ClientSecret>) -> Options {
        let scopes = self.scope.iter().flat_map(|list| list.split_whitespace());
        Options {
            client_id: self.client_id.clone(),
            client_secret,
            client_metadata_url: self.client_metadata_url.clone(),
            redirect_uri: self.redirect_uri.clone(),
            scopes: scopes.map(String::from).collect(),
            assumes_pkce: self.assume_pkce,
            accepted_issuer: self.accept_issuer.clone(),
            omits_resource: self.no_resource,
            ..Options::default()
        }
    }
}

pub(crate) fn secret_from_env() -> Option<ClientSecret> {
    let secret = std::env::var("BROKER_CLIENT_SECRET").ok();
    secret
        .filter(|secret| !secret.is_empty())
        .map(ClientSecret::new)
}
