//! `config.toml` from the side that writes it.

use std::path::Path;

use anyhow::Result;
use broker_dial::login::{self, ConfigError, Login, origin};
use broker_disk::{Config, Places, files};
use url::Url;

use crate::settings;

/// The two are served under different paths.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Login,
    ApiKey,
}

/// What tunneld would connect with. It holds secrets, so it has no `Debug`.
pub struct Credential {
    pub origin: Url,
    pub kind: Kind,
    pub token: String,
    pub secret_key: Option<String>,
    pub device_id: String,
}

impl Credential {
    pub fn of(config: &Config) -> Result<Option<Self>> {
        let login = match Login::new(config.clone(), Config::default()) {
            Err(ConfigError::NoBackend | ConfigError::NoCredential(_)) => return Ok(None),
            login => login?,
        };
        let is_login = config
            .client_access_token
            .as_ref()
            .is_some_and(|token| token.expose().trim() == login.token.expose());
        Ok(Some(Self {
            origin: login.identity.backend_url.parse()?,
            kind: if is_login { Kind::Login } else { Kind::ApiKey },
            token: login.token.into_exposed(),
            secret_key: login.secret_key.map(broker_text::Secret::into_exposed),
            device_id: login.identity.device_id,
        }))
    }

    pub fn saved(places: &Places) -> Result<Option<Self>> {
        Self::of(&login::load(&places.credential())?)
    }

    pub fn backend(&self) -> String {
        self.origin.origin().ascii_serialization()
    }
}

/// The file even if its backend URL is unusable, which logging in or out must be able to mend.
pub fn load(path: &Path) -> Result<Config> {
    Ok(files::parse_toml(path, &files::read_text(path)?)?)
}

/// What outlasts a logout: enough for the backend to know this device again.
pub fn logged_out(config: &Config) -> Config {
    let Config {
        backend_url,
        client_installation_id,
        device_id,
        device_label,
        ..
    } = config.clone();
    Config {
        backend_url,
        client_installation_id,
        device_id,
        device_label,
        ..Config::default()
    }
}

/// What a new login to `backend` starts from. Nothing that one backend issued goes to another.
pub fn carried_to(config: &Config, backend: &str) -> Config {
    let Config {
        device_label,
        edison_secret_key,
        sealgate_secret_key,
        ..
    } = config.clone();
    match config
        .backend_url
        .as_deref()
        .is_some_and(|old| origin(old).is_ok_and(|old| old == backend))
    {
        true => Config {
            edison_secret_key,
            sealgate_secret_key,
            ..logged_out(config)
        },
        false => Config {
            backend_url: Some(backend.into()),
            device_label,
            ..Config::default()
        },
    }
}

pub fn save(config: &Config, places: &Places) -> Result<()> {
    let keys = serde_json::to_value(config)?;
    settings::edit(&places.credential(), 0o600, |document| {
        for (key, value) in keys.as_object().into_iter().flatten() {
            match value {
                serde_json::Value::String(text) => settings::set(document, key, text),
                serde_json::Value::Array(list) if !list.is_empty() => {
                    settings::set(
                        document,
                        key,
                        toml_edit::Array::from_iter(list.iter().filter_map(|it| it.as_str())),
                    );
                }
                _ => settings::unset(document, key),
            }
        }
    })
}
