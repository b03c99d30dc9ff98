//! The bridge as the daemon runs it, for a rule that has a `url`.
//!
//! It is confined, so it can open neither a browser nor the keychain. `broker ctl server login` does
//! that with [`log_in`], and saves the outcome among the rule's secrets. The first process to get that
//! [`SavedLogin`] copies its OAuth tokens to the rule's private home. All of the rule's processes
//! refresh them there, one at a time under a file lock.

mod login;
mod saved;

use std::env;

use anyhow::Context;
use broker_disk::network;
use broker_disk::remote::{
    HOME_VARIABLE, LOGIN_SECRET, LoginFolder, RemoteServer, SERVER_VARIABLE,
};
use http::{HeaderMap, HeaderName};
use url::Url;

pub use self::login::{LoginArgs, Outcome, log_in};
use self::saved::Credential;
pub use self::saved::SavedLogin;
use crate::absent_owner::AbsentOwner;
use crate::client::{Client, Credentials};
use crate::oauth::Store;
use crate::web::{self, Web};
use crate::{aauth, oauth, stdio};

pub(crate) async fn serve() -> anyhow::Result<()> {
    let server = env::var(SERVER_VARIABLE).unwrap_or_default();
    let server: RemoteServer = serde_json::from_str(&server)
        .ok()
        .context("only the daemon runs this. See: broker ctl server add --help")?;
    let (url, headers) = parse(&server)?;
    let saved = env::var(LOGIN_SECRET).ok();
    let saved = saved
        .map(|text| SavedLogin::parse(&text.into(), &server.name))
        .transpose()?;
    let home = env::var_os(HOME_VARIABLE).context("the private home is not known")?;
    let folder = LoginFolder::new(home.as_ref(), saved.as_ref().map(SavedLogin::id));

    let store = Store::File(folder.tokens());
    let mut credentials = Credentials {
        headers,
        token_file: None,
        aauth: aauth::Options::default(),
        oauth: oauth::Options::default(),
    };
    let mut plain_http_hosts = own_host(&url);
    let store = match saved {
        Some(saved) if saved.is_for(&url) => {
            credentials.oauth = saved.oauth.options(saved.client_secret);
            plain_http_hosts.extend(saved.plain_http_hosts);
            match saved.credential {
                Credential::OAuth(login) => copy_once(&login, &store).await?,
                Credential::AAuth(agent) => credentials.aauth.saved = Some(agent),
            }
            store
        }
        // If the owner has edited the URL, the tokens in the folder are another server's.
        _ => Store::Memory(Default::default()),
    };
    let web = Web::new(network::from_env(), false)
        .allowing_plain_http(plain_http_hosts)
        .unattended(AbsentOwner::new(server.name, folder));
    stdio::serve(Client::with_store(url, credentials, web, store)?).await
}

/// Tokens that are in `store` already are newer, and the refresh token of `login` may be spent.
async fn copy_once(login: &oauth::Login, store: &Store) -> crate::Result<()> {
    if store.read()?.is_some() {
        return Ok(());
    }
    let _lock = store.lock().await?;
    match store.read()? {
        Some(_) => Ok(()),
        None => store.write(login),
    }
}

fn parse(server: &RemoteServer) -> anyhow::Result<(Url, HeaderMap)> {
    let url = Url::parse(server.url.expose()).context("the rule's `url` can't be used")?;
    let mut headers = HeaderMap::new();
    for (name, value) in &server.headers {
        let value = web::sensitive_value(value.expose().trim());
        headers.append(
            name.parse::<HeaderName>()?,
            value.with_context(|| format!("the header {name}"))?,
        );
    }
    Ok((url, headers))
}

/// An owner who has written `http://` in the rule allows plain http to that host.
fn own_host(url: &Url) -> Vec<String> {
    let host = url.host_str().filter(|_| url.scheme() == "http");
    host.into_iter().map(String::from).collect()
}
