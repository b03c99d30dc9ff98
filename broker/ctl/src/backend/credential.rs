//! The device's credential, and how logging in and out changes `config.toml`.

use anyhow::Result;
use broker_dial::login::{self, ConfigError, Login, origin};
use broker_disk::{Config, Places, files};
use broker_text::Secret;
use url::Url;

use crate::settings_file;

/// A backend serves the two kinds under different paths.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CredentialKind {
    /// A token that the backend issued to this device, after a login in a browser.
    Login,
    /// A key that the owner typed in.
    ApiKey,
}

/// What tunneld would connect with.
#[derive(Debug)]
pub struct Credential {
    pub origin: Url,
    pub kind: CredentialKind,
    pub token: Secret,
    /// A second secret that some backends want beside the token.
    pub secret_key: Option<Secret>,
    pub device_id: String,
}

impl Credential {
    /// `None` if `config` lacks a backend or a token.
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
            kind: if is_login {
                CredentialKind::Login
            } else {
                CredentialKind::ApiKey
            },
            token: login.token,
            secret_key: login.secret_key,
            device_id: login.identity.device_id,
        }))
    }

    /// `None` if the device is not logged in.
    pub fn saved(places: &Places) -> Result<Option<Self>> {
        Self::of(&login::load(&places.credential())?)
    }

    /// The backend's origin, without a final slash.
    pub fn backend(&self) -> String {
        self.origin.origin().ascii_serialization()
    }
}

/// Reads the file without checking its values, since logging in or out must be able to repair them.
pub fn load_unchecked(places: &Places) -> Result<Config> {
    let path = places.credential();
    Ok(files::parse_toml(&path, &files::read_settings(&path)?)?)
}

/// What outlasts a logout: enough for the backend to know this device again.
pub fn logged_out(config: &Config) -> Config {
    Config {
        backend_url: config.backend_url.clone(),
        client_installation_id: config.client_installation_id.clone(),
        device_id: config.device_id.clone(),
        device_label: config.device_label.clone(),
        ..Config::default()
    }
}

/// What a new login to `backend` starts from. Nothing that one backend issued goes to another.
pub fn for_new_login(old: &Config, backend: &str) -> Config {
    let old_backend = old.backend_url.as_deref().and_then(|url| origin(url).ok());
    if old_backend.as_deref() == Some(backend) {
        Config {
            edison_secret_key: old.edison_secret_key.clone(),
            sealgate_secret_key: old.sealgate_secret_key.clone(),
            ..logged_out(old)
        }
    } else {
        Config {
            backend_url: Some(backend.into()),
            device_label: old.device_label.clone(),
            ..Config::default()
        }
    }
}

/// Writes every key of `config`, and removes those that it leaves unset.
pub fn save(config: &Config, places: &Places) -> Result<()> {
    let keys = serde_json::to_value(config)?;
    settings_file::edit(&places.credential(), 0o600, |document| {
        for (key, value) in keys.as_object().into_iter().flatten() {
            match value {
                serde_json::Value::String(text) => settings_file::set(document, key, text),
                serde_json::Value::Array(list) if !list.is_empty() => {
                    let words = list.iter().filter_map(serde_json::Value::as_str);
                    settings_file::set(document, key, toml_edit::Array::from_iter(words));
                }
                _ => settings_file::unset(document, key),
            }
        }
    })
}
