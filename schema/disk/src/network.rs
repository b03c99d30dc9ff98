//! The machine's proxy, CA and package-registry settings.
//!
//! They are ordinary environment variables. A service has no shell to inherit them from, so they can
//! also stand in `network.toml`, as `NAME = "value"` lines. The environment wins.

use std::collections::BTreeMap;

use crate::Places;
use crate::files::{self, FileError};

/// Variables that name a proxy, or the hosts that need none.
pub const PROXY: [&str; 4] = ["HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "NO_PROXY"];

/// Variables that name a file or folder of trusted certificates.
pub const TRUST: [&str; 10] = [
    "BROKER_CA_FILE",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "PIP_CERT",
    "NPM_CONFIG_CAFILE",
    "DENO_CERT",
];

/// Variables that tell a package launcher where to download from.
pub const REGISTRY: [&str; 9] = [
    "NPM_CONFIG_REGISTRY",
    "PIP_INDEX_URL",
    "PIP_EXTRA_INDEX_URL",
    "UV_INDEX",
    "UV_DEFAULT_INDEX",
    "UV_INDEX_URL",
    "UV_EXTRA_INDEX_URL",
    "UV_NATIVE_TLS",
    "UV_PYTHON_INSTALL_MIRROR",
];

/// Keyed by the upper-case name. A proxy URL may hold a password, so don't print the values.
pub type Settings = BTreeMap<String, String>;

/// The settings in `network.toml`, with those in the environment over them.
pub fn load(places: &Places) -> Result<Settings, FileError> {
    let path = places.network();
    let saved: Settings = files::parse_toml(&path, &files::read_settings(&path)?)?;
    let mut settings = known(|name| saved.get(name).cloned());
    settings.extend(from_env());
    Ok(settings)
}

pub fn from_env() -> Settings {
    known(|name| std::env::var(name).ok())
}

/// Looks up each variable of the lists above, in upper and then in lower case. Empty means unset.
fn known(get: impl Fn(&str) -> Option<String>) -> Settings {
    let set = |name: &str| get(name).filter(|value| !value.is_empty());
    let value = |name: &str| set(name).or_else(|| set(&name.to_lowercase()));
    let names = PROXY.iter().chain(&TRUST).chain(&REGISTRY);
    names
        .filter_map(|&name| Some((name.to_owned(), value(name)?)))
        .collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_empty_variable_does_not_hide_its_other_spelling() {
        let get = |name: &str| {
            (name == "https_proxy")
                .then_some("http://proxy")
                .or(Some(""))
                .map(String::from)
        };
        assert_eq!(
            super::known(get),
            [("HTTPS_PROXY".into(), "http://proxy".into())].into()
        );
    }
}
