//! Who the agent is: from flags, then `~/.aauth/config.json`, then the keychain.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use broker_disk::files;
use ordermap::OrderMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use url::Url;

use super::keychain;
use super::keys::Jwk;
use crate::error::{Result, invalid};
use crate::web::{self, describe_json_error};

/// What the user said. The rest is looked up.
#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "AAuth")]
#[group(id = "aauth")]
pub struct Options {
    /// Where the agent publishes its keys [default: the first in ~/.aauth/config.json]
    #[arg(long, env = unless_empty("AAUTH_AGENT_URL"), value_name = "URL")]
    pub agent_url: Option<String>,
    /// The NAME in the agent's identifier, aauth:NAME@HOST [default: the configured one, or "local"]
    #[arg(long, env = unless_empty("AAUTH_LOCAL"), value_name = "NAME")]
    pub local: Option<String>,
    /// The server that speaks for you [default: the configured one]
    #[arg(long, env = unless_empty("AAUTH_PERSON_SERVER"), value_name = "URL")]
    pub person_server: Option<String>,
    /// How long an agent token and its key last
    #[arg(long, env = unless_empty("AAUTH_TOKEN_LIFETIME"), value_name = "SECONDS", default_value_t = 3600)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=86400))]
    pub token_lifetime: u64,
    /// A file with the agent's private JWK, in place of the keychain
    #[arg(long, env = unless_empty("AAUTH_KEY_FILE"), value_name = "FILE")]
    #[arg(value_parser = crate::tilde::path_parser())]
    pub key_file: Option<PathBuf>,
    /// With this, all the rest is ignored and nothing is looked up.
    #[arg(skip)]
    pub saved: Option<Box<SavedAgent>>,
}

/// An agent with its private key, for a process that can read neither the config nor the keychain.
#[derive(Clone, Serialize, Deserialize)]
pub struct SavedAgent {
    pub(crate) issuer: String,
    pub(crate) id: String,
    pub(crate) person_server: Option<String>,
    pub(super) token_lifetime: u64,
    /// Its `kid` is the one under which the agent publishes it.
    pub(super) key: Jwk,
}

/// The variable's name, unless it is set and empty. That counts as unset, but clap would take it
/// for a value.
fn unless_empty(variable: &'static str) -> Option<&'static str> {
    std::env::var_os(variable)
        .is_none_or(|value| !value.is_empty())
        .then_some(variable)
}

impl Options {
    pub(crate) fn names_an_agent(&self) -> bool {
        self.agent_url.is_some()
            || self.local.is_some()
            || self.person_server.is_some()
            || self.key_file.is_some()
            || self.saved.is_some()
    }

    pub(crate) fn has_configured_agent(&self) -> bool {
        self.names_an_agent() || Config::read().is_ok_and(|config| !config.agents.is_empty())
    }
}

#[derive(Default, Deserialize)]
pub(super) struct Config {
    #[serde(default)]
    pub agents: OrderMap<String, Configured>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Configured {
    agent_id: Option<String>,
    person_server_url: Option<String>,
    pub keys: BTreeMap<String, ConfiguredKey>,
}

#[derive(Deserialize)]
pub(super) struct ConfiguredKey {
    pub backend: String,
}

impl Config {
    pub fn path() -> PathBuf {
        let chosen = std::env::var_os("AAUTH_DIR").filter(|folder| !folder.is_empty());
        let folder = chosen.map_or_else(
            || std::env::home_dir().unwrap_or_default().join(".aauth"),
            Into::into,
        );
        folder.join("config.json")
    }

    pub fn read() -> Result<Self> {
        Ok(read_json(&Self::path())?.unwrap_or_default())
    }
}

/// `None` if the file is missing or blank.
pub(super) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let text = files::read_text(path)?;
    if text.trim().is_empty() {
        return Ok(None);
    }
    let parsed = serde_json::from_str(&text)
        .map_err(|error| invalid!("{}: {}", path.display(), describe_json_error(&error)))?;
    Ok(Some(parsed))
}

/// An agent's names, checked.
pub struct Identity {
    /// The agent's server identifier.
    pub issuer: String,
    /// `aauth:LOCAL@HOST`.
    pub id: String,
    pub person_server: Option<String>,
    pub token_lifetime: u64,
    pub(super) key_file: Option<PathBuf>,
    pub(super) saved_key: Option<Jwk>,
    /// The agent URL as the user spelled it, which is how the config and the keychain know it.
    pub(super) account: String,
    pub(super) configured_keys: BTreeMap<String, ConfiguredKey>,
}

impl Identity {
    pub async fn find(options: &Options) -> Result<Self> {
        if let Some(saved) = options.saved.clone() {
            return Ok(Self {
                account: saved.issuer.clone(),
                issuer: saved.issuer,
                id: saved.id,
                person_server: saved.person_server,
                token_lifetime: saved.token_lifetime,
                key_file: None,
                saved_key: Some(saved.key),
                configured_keys: BTreeMap::new(),
            });
        }
        let mut agents = Config::read()?.agents;
        // With several agents and none chosen, the first is only a guess. Its person server is then
        // not used, so that we never speak for the wrong person.
        let is_certain = options.agent_url.is_some() || agents.len() == 1;
        let account = match options.agent_url.as_ref().or(agents.keys().next()) {
            Some(url) => url.clone(),
            None => keychain::first_account().await.ok().flatten().ok_or_else(|| {
                invalid!("AAuth needs an agent: pass --agent-url, or make one with `broker connect init`")
            })?,
        };
        let url = server_identifier("agent URL", &account)?;
        let configured = agents.remove(&account).unwrap_or_default();
        let id = match (&options.local, configured.agent_id) {
            (None, Some(id)) => id,
            (local, _) => agent_id(local.as_deref().unwrap_or("local"), &url)?,
        };
        let person_server = options
            .person_server
            .clone()
            .or(configured.person_server_url.filter(|_| is_certain));
        let person_server = person_server
            .map(|url| server_identifier("person server", &url))
            .transpose()?;
        Ok(Self {
            issuer: web::origin(&url),
            id,
            person_server: person_server.as_ref().map(web::origin),
            token_lifetime: options.token_lifetime,
            key_file: options.key_file.clone(),
            saved_key: None,
            account,
            configured_keys: configured.keys,
        })
    }
}

/// A port, and http on loopback, are let through for local servers. Strict peers refuse them.
fn server_identifier(what: &str, text: &str) -> Result<Url> {
    let bare =
        |url: &Url| broker_web::is_secure(url) && url.as_str() == format!("{}/", web::origin(url));
    let url = Url::parse(text).ok().filter(bare);
    url.ok_or_else(|| invalid!("the {what} must be https://HOST, with no path, query or login"))
}

fn agent_id(local: &str, url: &Url) -> Result<String> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    if !(1..=255).contains(&local.len()) || !local.bytes().all(allowed) {
        return Err(invalid!(
            "--local must be 1 to 255 of the characters A-Z a-z 0-9 - _ ."
        ));
    }
    let host = url.host_str().unwrap_or_default();
    Ok(format!("aauth:{local}@{host}"))
}
