//! Which backend to dial, and with which credential: `config.toml`, with the flags over it.

use std::path::Path;

use broker_disk::Config;
use broker_disk::files::{self, FileError};
use broker_disk::state::Identity;
use broker_text::{Secret, printable};
use http::{HeaderValue, Uri};

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error("the backend URL {0}. Give only its origin, such as https://gateway.example.com")]
    Url(&'static str),
    #[error(
        "the {0} has a character that can't be sent in a header. Copy it again, without line breaks"
    )]
    Header(&'static str),
    #[error("no backend is set. Run: broker ctl login --backend URL")]
    NoBackend,
    #[error("there is no credential for {0}. Run: broker ctl login --backend {0}")]
    NoCredential(String),
}

/// All that a connection needs.
pub struct Login {
    pub origin: Uri,
    pub identity: Identity,
    pub token: Secret,
    pub secret_key: Option<Secret>,
}

/// Reads `config.toml`, and fails at the line of any value that can't be used.
pub fn load(path: &Path) -> Result<Config, FileError> {
    let text = files::read_text(path)?;
    let config: Config = files::parse_toml(path, &text)?;
    let Some((key, error)) = first_fault(&config) else {
        return Ok(config);
    };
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
    let is_bad = |value: &str| HeaderValue::try_from(value.trim()).is_err();
    let (key, _) = headers
        .into_iter()
        .find(|(_, value)| value.is_some_and(is_bad))?;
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
        let installation = saved
            .client_installation_id
            .filter(|_| flags.api_key.is_none())
            .unwrap_or_default();
        for (name, value) in [
            ("token", Some(&token)),
            ("secret key", secret_key.as_ref()),
            ("device id", Some(&device_id)),
        ] {
            value
                .map(HeaderValue::try_from)
                .transpose()
                .map_err(|_| ConfigError::Header(name))?;
        }
        Ok(Self {
            origin: backend
                .parse()
                .map_err(|_| ConfigError::Url("is not a URL"))?,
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

fn exposed(secret: &Option<Secret>) -> Option<&str> {
    secret.as_ref().map(|secret| secret.expose().as_str())
}

/// The first of `values` that isn't blank, without the spaces that pasting leaves around it.
fn first_set<const N: usize>(values: [Option<&str>; N]) -> Option<String> {
    let mut trimmed = values.into_iter().flatten().map(str::trim);
    trimmed.find(|value| !value.is_empty()).map(String::from)
}

pub fn hostname() -> String {
    printable(
        &nix::unistd::gethostname()
            .unwrap_or_default()
            .to_string_lossy(),
    )
}

/// The one spelling of a backend's origin. No message quotes `url`, which could hold a password.
pub fn origin(url: &str) -> Result<String, ConfigError> {
    let parsed: Uri = url
        .trim()
        .parse()
        .map_err(|_| ConfigError::Url("is not a URL"))?;
    let (scheme, host) = (
        parsed.scheme_str(),
        parsed.host().unwrap_or_default().to_ascii_lowercase(),
    );
    let authority = parsed
        .authority()
        .map_or("", |authority| authority.as_str());
    let (scheme, default_port) = match scheme {
        _ if authority.contains('@') => return Err(ConfigError::Url("has a user name in it")),
        Some("https") => ("https", 443),
        Some("http") if crate::is_loopback(&host) => ("http", 80),
        Some("http") => {
            return Err(ConfigError::Url(
                "is plain http beyond this machine, which would expose the token",
            ));
        }
        _ => return Err(ConfigError::Url("doesn't begin with https://")),
    };
    if parsed.path() != "/" || parsed.query().is_some() || url.contains('#') {
        return Err(ConfigError::Url("has a path, query or fragment"));
    }
    match parsed.port_u16() {
        None if host.is_empty() || authority.len() > host.len() => {
            Err(ConfigError::Url("has a bad host or port"))
        }
        Some(port) if port != default_port => Ok(format!("{scheme}://{host}:{port}")),
        _ => Ok(format!("{scheme}://{host}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn saved() -> Config {
        load(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/formats/1/config.toml"))
            .unwrap()
    }

    #[test]
    fn only_an_origin_is_a_backend() {
        assert_eq!(
            origin(" HTTPS://Gateway.example:443/ ").unwrap(),
            "https://gateway.example"
        );
        assert_eq!(origin("http://[::1]:7878").unwrap(), "http://[::1]:7878");
        for url in [
            "gateway.example",
            "http://gateway.example",
            "https://a:b@c",
            "https://c/mcp",
            "https://c?x",
            "https://c#x",
            "https://c:99999",
            "wss://c",
        ] {
            assert!(matches!(origin(url), Err(ConfigError::Url(_))), "{url}");
        }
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
