//! `config.toml`, and which backend and credential come of it and the flags together.

use std::path::Path;

use broker_ipc::Identity;
use broker_policy::files::{self, FileError};
use broker_policy::text::printable;
use http::{HeaderValue, Uri};
use serde::{Deserialize, Serialize};

/// The file's keys, and also the shape in which flags and variables reach tunneld. Unknown keys are
/// ignored, since other daemons write this format too. It holds secrets, so it has no `Debug`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Config {
    pub backend_url: Option<String>,
    pub client_access_token: Option<String>,
    pub client_installation_id: Option<String>,
    pub authenticated_user_id: Option<String>,
    pub authenticated_org_id: Option<String>,
    pub scopes: Vec<String>,
    pub api_key: Option<String>,
    pub edison_secret_key: Option<String>,
    pub sealgate_secret_key: Option<String>,
    pub device_id: Option<String>,
    pub device_label: Option<String>,
}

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
    pub token: String,
    pub secret_key: Option<String>,
}

impl Config {
    pub fn load(path: &Path) -> Result<Self, FileError> {
        let text = files::read_text(path)?;
        let config: Self = files::parse_toml(path, &text)?;
        let Some((key, error)) = config.fault() else {
            return Ok(config);
        };
        let is_key = |&at: &usize| {
            text[..at]
                .rsplit('\n')
                .next()
                .is_some_and(|lead| !lead.contains('#'))
        };
        let offset = text.match_indices(key).map(|(at, _)| at).find(is_key);
        Err(FileError::at(
            path,
            &text,
            offset.unwrap_or(0),
            error.to_string(),
        ))
    }

    /// The first key whose value can't be used.
    fn fault(&self) -> Option<(&'static str, ConfigError)> {
        if let Some(Err(error)) = self.backend_url.as_deref().map(origin) {
            return Some(("backend_url", error));
        }
        let headers = [
            ("client_access_token", &self.client_access_token),
            ("api_key", &self.api_key),
            ("edison_secret_key", &self.edison_secret_key),
            ("sealgate_secret_key", &self.sealgate_secret_key),
            ("device_id", &self.device_id),
        ];
        let is_bad = |value: &str| HeaderValue::try_from(value.trim()).is_err();
        let (key, _) = headers
            .into_iter()
            .find(|(_, value)| value.as_deref().is_some_and(is_bad))?;
        Some((key, ConfigError::Header(key)))
    }

    /// What these saved settings come to with `flags` over them.
    pub fn login(self, flags: Self) -> Result<Login, ConfigError> {
        let saved_backend = self.backend_url.as_deref().map(origin).transpose()?;
        let backend = flags
            .backend_url
            .as_deref()
            .map(origin)
            .transpose()?
            .or(saved_backend.clone())
            .ok_or(ConfigError::NoBackend)?;
        let given = |value: Option<String>| {
            value
                .map(|value| value.trim().to_owned())
                .filter(|value| !value.is_empty())
        };
        let hostname = hostname();
        let device_id = given(flags.device_id)
            .or(given(self.device_id.clone()))
            .unwrap_or(hostname.clone());
        let device_label = given(flags.device_label)
            .or(given(self.device_label.clone()))
            .unwrap_or(hostname);

        // A saved credential is never sent to a backend other than its own.
        let saved = if saved_backend.as_ref() == Some(&backend) {
            self
        } else {
            Self::default()
        };
        let installation = saved
            .client_installation_id
            .filter(|_| flags.api_key.is_none())
            .unwrap_or_default();
        let token = given(flags.api_key)
            .or(given(saved.client_access_token))
            .or(given(saved.api_key));
        let token = token.ok_or_else(|| ConfigError::NoCredential(backend.clone()))?;
        let secret_key = given(flags.sealgate_secret_key)
            .or(given(saved.sealgate_secret_key))
            .or(given(saved.edison_secret_key));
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
        let origin = backend
            .parse()
            .map_err(|_| ConfigError::Url("is not a URL"))?;
        Ok(Login {
            origin,
            identity: Identity {
                backend_url: backend,
                installation,
                device_id,
                device_label,
            },
            token,
            secret_key,
        })
    }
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
        Some("http") if broker_dial::is_loopback(&host) => ("http", 80),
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
        Config::load(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/formats/1/config.toml"))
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
        let identity = typed.login(Config::default()).unwrap().identity;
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
        let login = saved().login(flags("https://GATEWAY.example/")).unwrap();
        assert_eq!(
            (
                &*login.token,
                login.secret_key.as_deref(),
                &*login.identity.installation
            ),
            ("t0ken", Some("k3y"), "i1")
        );
        assert!(matches!(
            saved().login(flags("https://other.example")),
            Err(ConfigError::NoCredential(_))
        ));
        let login = saved()
            .login(Config {
                api_key: Some("mine\n".into()),
                ..flags("https://other.example")
            })
            .unwrap();
        assert_eq!(
            (&*login.token, login.secret_key, &*login.identity.device_id),
            ("mine", None, "laptop")
        );
    }
}
