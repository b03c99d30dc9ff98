//! reqwest, with the daemon's proxy choice and trust roots.

use std::error::Error;
use std::sync::OnceLock;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use broker_dial::{Proxies, TrustError, crypto, tls_config};
use broker_disk::network::Settings;
use reqwest::{Client, ClientBuilder, Proxy, redirect};
use rustls::{ClientConfig, RootCertStore};
use url::Url;

use crate::secure::is_secure;

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error(transparent)]
    Trust(#[from] TrustError),
    #[error("can't set up HTTP: {0}")]
    Build(reqwest::Error),
}

/// A builder for any URL. It loads the trust roots at once: [`Clients`] puts that off.
pub fn builder(settings: &Settings) -> Result<ClientBuilder, TrustError> {
    Ok(with_tls(settings, tls_config(settings)?))
}

/// Clients made on first use, so that plain http never pays for loading trust roots.
pub struct Clients {
    settings: Settings,
    adjust: Box<dyn Fn(ClientBuilder) -> ClientBuilder + Send + Sync>,
    loopback_http: OnceLock<Client>,
    other: OnceLock<Client>,
}

impl Clients {
    pub fn new(settings: Settings) -> Self {
        Self::adjusted(settings, |builder| builder)
    }

    /// `adjust` is applied to each client after our own settings, to set time limits or a resolver.
    pub fn adjusted(
        settings: Settings,
        adjust: impl Fn(ClientBuilder) -> ClientBuilder + Send + Sync + 'static,
    ) -> Self {
        Self {
            settings,
            adjust: Box::new(adjust),
            loopback_http: OnceLock::new(),
            other: OnceLock::new(),
        }
    }

    /// The client that can reach `url`. Ask again for each hop of a redirect.
    pub fn to(&self, url: &Url) -> Result<&Client, ClientError> {
        // Only http to loopback can never need TLS: to any other host, it may go through an https proxy.
        let loopback_http = url.scheme() == "http" && is_secure(url);
        let slot = if loopback_http {
            &self.loopback_http
        } else {
            &self.other
        };
        if let Some(client) = slot.get() {
            return Ok(client);
        }
        let builder = if loopback_http {
            with_tls(&self.settings, tls_without_roots())
        } else {
            builder(&self.settings)?
        };
        let client = (self.adjust)(builder).build().map_err(ClientError::Build)?;
        Ok(slot.get_or_init(|| client))
    }
}

/// Why a request failed, down to the root cause. The URL is left out, since it may hold a secret.
pub fn describe(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    let text = causes
        .last()
        .map_or_else(|| error.to_string(), ToString::to_string);
    let advice = [
        (
            "UnknownIssuer",
            "If it has a private CA, name its file in BROKER_CA_FILE",
        ),
        (
            "InvalidContentType",
            "That port doesn't speak TLS: is the URL meant to be http?",
        ),
        (
            "unsupported scheme socks",
            "A SOCKS proxy can't be used: name an http one in HTTPS_PROXY, or list the host in NO_PROXY",
        ),
        (
            "proxy authorization required",
            "Check the user and password in HTTPS_PROXY. A login by NTLM or Negotiate can't be sent",
        ),
    ];
    match advice.into_iter().find(|(sign, _)| text.contains(sign)) {
        Some((_, advice)) => format!("{text}. {advice}"),
        None => text,
    }
}

fn with_tls(settings: &Settings, tls: ClientConfig) -> ClientBuilder {
    let proxies = Proxies::new(settings);
    Client::builder()
        .tls_backend_preconfigured(tls)
        .proxy(Proxy::custom(move |url| proxy_for(&proxies, url)))
        .redirect(redirect::Policy::none())
        // A feature that one crate turns on in reqwest is on for all, and these are for `connect`.
        .no_gzip()
        .no_deflate()
        .no_brotli()
        .connect_timeout(Duration::from_secs(20))
        .user_agent(concat!("broker/", env!("CARGO_PKG_VERSION")))
}

/// For a client that never uses TLS. It trusts no certificate, so there are no roots to load.
fn tls_without_roots() -> ClientConfig {
    ClientConfig::builder_with_provider(crypto())
        .with_safe_default_protocol_versions()
        .expect("ring supports the default versions")
        .with_root_certificates(RootCertStore::empty())
        .with_no_client_auth()
}

/// The proxy for `url`, if any. [`Proxies`] gives its login as a header, and reqwest takes one only
/// as part of the proxy's URL, so the login is put back there.
fn proxy_for(proxies: &Proxies, url: &Url) -> Option<Url> {
    let chosen = proxies.to(&url.origin().ascii_serialization().parse().ok()?)?;
    let mut proxy = Url::parse(&chosen.uri().to_string()).ok()?;
    if let Some(basic) = chosen.basic_auth() {
        let login = BASE64_STANDARD
            .decode(basic.as_bytes().strip_prefix(b"Basic ")?)
            .ok()?;
        // `Url` escapes all that needs it but `%`, which reqwest would then take for an escape.
        let login = String::from_utf8_lossy(&login).replace('%', "%25");
        let (user, password) = login.split_once(':')?;
        proxy
            .set_username(user)
            .and(proxy.set_password(Some(password)))
            .ok()?;
    }
    Some(proxy)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(pairs: &[(&str, &str)]) -> Settings {
        pairs
            .iter()
            .map(|&(name, value)| (name.into(), value.into()))
            .collect()
    }

    #[test]
    fn a_proxy_keeps_its_login_and_is_skipped_for_loopback_and_no_proxy() {
        let proxy = "http://me:p%25%40ss@proxy.example:3128/";
        let proxies = Proxies::new(&settings(&[
            ("ALL_PROXY", proxy),
            ("NO_PROXY", "inside.example"),
        ]));
        let via = |url: &str| proxy_for(&proxies, &url.parse().unwrap()).map(String::from);
        assert_eq!(via("https://a.example/{odd}").as_deref(), Some(proxy));
        assert_eq!(via("https://inside.example/"), None);
        assert_eq!(via("http://127.0.0.1:1/"), None);
    }

    #[test]
    fn trust_roots_are_read_only_when_tls_may_be_needed() {
        let clients = Clients::new(settings(&[("BROKER_CA_FILE", "/nonexistent/ca.pem")]));
        assert!(clients.to(&"http://localhost:1/".parse().unwrap()).is_ok());
        let error = clients
            .to(&"https://localhost:1/".parse().unwrap())
            .unwrap_err();
        assert!(error.to_string().contains("BROKER_CA_FILE"), "{error}");
    }
}
