//! Which backend to dial, and with which credential: `config.toml`, with the flags over it.

use std::path::Path;

use broker_disk::Config;
use broker_disk::files::{self, FileError};
use broker_disk::state::Identity;
use broker_text::{Secret, printable};
use http::{HeaderValue, Uri};

use crate::origin::{self, OriginError};

/// Why the settings give no [`Login`].
#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error("the backend URL {0}. Give only its origin, such as https://gateway.example.com")]
    Url(#[from] OriginError),
    #[error(
        "the {0} has a character that can't be sent in a header. Copy it again, without line breaks"
    )]
    Header(&'static str),
    #[error("no backend is set. Run: broker ctl login --backend URL")]
    NoBackend,
    #[error("there is no credential for {0}. Run: broker ctl login --backend {0}")]
    NoCredential(String),
}

/// Which backend to dial, and what to tell it about ourselves. The credentials and the device's id
/// have been checked to be valid in HTTP headers.
#[derive(Debug)]
pub struct Login {
    pub origin: Uri,
    pub identity: Identity,
    pub token: Secret,
    pub secret_key: Option<Secret>,
}

/// Reads `config.toml`, and fails at the line of any value that can't be used.
pub fn load(path: &Path) -> Result<Config, FileError> {
    let text = files::read_settings(path)?;
    let config: Config = files::parse_toml(path, &text)?;
    let Some((key, error)) = first_fault(&config) else {
        return Ok(config);
    };
    // The parser keeps no positions, so the key is looked for in the text.
    let is_outside_comment = |&at: &usize| {
        text[..at]
            .rsplit('\n')
            .next()
            .is_some_and(|lead| !lead.contains('#'))
    };
    let offset = text
        .match_indices(key)
        .map(|(at, _)| at)
        .find(is_outside_comment);
    Err(FileError::at(
        path,
        &text,
        offset.unwrap_or(0),
        error.to_string(),
    ))
}

/// The first key whose value can't be used.
fn first_fault(config: &Config) -> Option<(&'static str, ConfigError)> {
    if let Some(Err(error)) = config.backend_url.as_deref().map(origin) {
        return Some(("backend_url", error));
    }
    let headers = [
        ("client_access_token", exposed(&config.client_access_token)),
        ("api_key", exposed(&config.api_key)),
        ("edison_secret_key", exposed(&config.edison_secret_key)),
        ("sealgate_secret_key", exposed(&config.sealgate_secret_key)),
        ("device_id", config.device_id.as_deref()),
    ];
    let (key, _) = headers
        .into_iter()
        .find(|(_, value)| value.is_some_and(|value| !fits_in_a_header(value.trim())))?;
    Some((key, ConfigError::Header(key)))
}

impl Login {
    /// What the `saved` settings come to with `flags` over them.
    pub fn new(saved: Config, flags: Config) -> Result<Self, ConfigError> {
        let saved_backend = saved.backend_url.as_deref().map(origin).transpose()?;
        let flag_backend = flags.backend_url.as_deref().map(origin).transpose()?;
        let backend = flag_backend
            .or(saved_backend.clone())
            .ok_or(ConfigError::NoBackend)?;
        let device_id = first_set([flags.device_id.as_deref(), saved.device_id.as_deref()])
            .unwrap_or_else(hostname);
        let device_label =
            first_set([flags.device_label.as_deref(), saved.device_label.as_deref()])
                .unwrap_or_else(hostname);

        // A saved credential is never sent to a backend other than its own.
        let saved = if saved_backend.as_ref() == Some(&backend) {
            saved
        } else {
            Config::default()
        };
        let token =
            first_set([&flags.api_key, &saved.client_access_token, &saved.api_key].map(exposed));
        let token = token.ok_or_else(|| ConfigError::NoCredential(backend.clone()))?;
        let secret_key = first_set(
            [
                &flags.sealgate_secret_key,
                &saved.sealgate_secret_key,
                &saved.edison_secret_key,
            ]
            .map(exposed),
        );
        // The installation belongs to the saved token, and not to a key that takes its place.
        let installation = saved
            .client_installation_id
            .filter(|_| flags.api_key.is_none())
            .unwrap_or_default();
        for (name, value) in [
            ("token", Some(&token)),
            ("secret key", secret_key.as_ref()),
            ("device id", Some(&device_id)),
        ] {
            if value.is_some_and(|value| !fits_in_a_header(value)) {
                return Err(ConfigError::Header(name));
            }
        }
        Ok(Self {
            origin: backend.parse().map_err(|_| OriginError::NotAUrl)?,
            identity: Identity {
                backend_url: backend,
                installation,
                device_id,
                device_label,
            },
            token: token.into(),
            secret_key: secret_key.map(Secret::new),
        })
    }
}

fn fits_in_a_header(value: &str) -> bool {
    HeaderValue::try_from(value).is_ok()
}

fn exposed(secret: &Option<Secret>) -> Option<&str> {
    secret.as_ref().map(|secret| secret.expose().as_str())
}

/// The first of `values` that isn't blank, without the spaces that pasting leaves around it.
fn first_set<const N: usize>(values: [Option<&str>; N]) -> Option<String> {
    let mut trimmed = values.into_iter().flatten().map(str::trim);
    trimmed.find(|value| !value.is_empty()).map(String::from)
}

/// The one spelling of a backend's URL, or why it can't be one.
pub fn origin(url: &str) -> Result<String, ConfigError> {
    Ok(origin::normalize(url)?)
}

/// This machine's name, which is the default for a device's id and label.
pub fn hostname() -> String {
    printable(
        &nix::unistd::gethostname()
            .unwrap_or_default()
            .to_string_lossy(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn saved() -> Config {
        load(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/formats/1/config.toml"))
            .unwrap()
    }

    #[test]
    fn a_blank_value_is_absent_and_outer_spaces_are_no_part_of_one() {
        let typed = Config {
            device_id: Some("laptop ".into()),
            device_label: Some("".into()),
            ..saved()
        };
        let identity = Login::new(typed, Config::default()).unwrap().identity;
        assert_eq!(
            [identity.device_id, identity.device_label],
            ["laptop".into(), hostname()]
        );
    }

    #[test]
    fn a_saved_credential_goes_only_to_its_own_backend() {
        let flags = |url: &str| Config {
            backend_url: Some(url.into()),
            ..Config::default()
        };
        let login = Login::new(saved(), flags("https://GATEWAY.example/")).unwrap();
        assert_eq!(
            (
                login.token.expose().as_str(),
                exposed(&login.secret_key),
                &*login.identity.installation
            ),
            ("t0ken", Some("k3y"), "i1")
        );
        assert!(matches!(
            Login::new(saved(), flags("https://other.example")),
            Err(ConfigError::NoCredential(_))
        ));
        let login = Login::new(
            saved(),
            Config {
                api_key: Some("mine\n".into()),
                ..flags("https://other.example")
            },
        )
        .unwrap();
        assert_eq!(
            (
                login.token.expose().as_str(),
                login.secret_key,
                &*login.identity.device_id
            ),
            ("mine", None, "laptop")
        );
    }
}
