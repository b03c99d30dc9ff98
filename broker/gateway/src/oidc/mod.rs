//! Single sign-on with an OpenID Connect provider.
//!
//! An account is found by the issuer and subject of a verified ID token, and by nothing else. A
//! name or an address from the provider only suggests what to call a new account.

mod options;
mod provider;
mod recheck;
mod rules;

use std::sync::Arc;

use anyhow::{Context, ensure};
use broker_text::{Secret, printable};
use futures_util::TryFutureExt;
use openidconnect::core::CoreTokenResponse;
use openidconnect::{IssuerUrl, OAuth2TokenResponse, TokenResponse};
pub use options::Options;
pub use provider::ProviderError;
use provider::{Binding, Registration};
pub use recheck::suspend_lapsed;
use rules::Rules;
use url::Url;

use crate::edits::Admitted;
use crate::fetch::Fetcher;
use crate::secret;
use crate::store::{Store, now};

/// Where the provider sends browsers back to.
pub const CALLBACK: &str = "/login/oidc/callback";

pub struct Oidc {
    registration: Registration,
    rules: Rules,
    recheck_seconds: i64,
    grace_seconds: i64,
}

/// One browser's request to the provider. `state` travels in URLs, so whatever must stay secret is
/// derived from the browser's cookie too.
pub struct Request<'a> {
    pub origin: &'a str,
    pub cookie: &'a Secret,
    pub state: &'a Secret,
}

impl Request<'_> {
    fn derive(&self, purpose: &str) -> String {
        let parts = [purpose, self.cookie.expose(), self.state.expose()];
        secret::hash(&parts.map(secret::hash).concat())
    }

    /// What the store knows this request by. No other browser can make it.
    pub fn hash(&self) -> String {
        self.derive("attempt")
    }

    fn binding(&self) -> Binding {
        Binding {
            state: self.state.expose().clone(),
            nonce: self.derive("nonce"),
            verifier: self.derive("verifier"),
        }
    }
}

fn callback(origin: &str) -> Result<Url, ProviderError> {
    Url::parse(&format!("{origin}{CALLBACK}")).map_err(|_| {
        ProviderError::Other("this gateway's URL is not valid: set --public-url".into())
    })
}

impl Oidc {
    /// `None` if the options name no provider.
    pub fn new(options: &Options) -> anyhow::Result<Option<Self>> {
        let Some(issuer) = &options.oidc_issuer else {
            return Ok(None);
        };
        let issuer = IssuerUrl::new(issuer.clone())
            .ok()
            .filter(|issuer| broker_web::is_secure(issuer.url()))
            .context("--oidc-issuer must be an https URL, such as https://login.example.com")?;
        let client_secret = options.oidc_client_secret.clone().unwrap_or_default();
        ensure!(
            !client_secret.expose().is_empty(),
            "single sign-on needs a client secret: register the gateway as a confidential client, \
             and put its secret in BROKER_OIDC_CLIENT_SECRET"
        );
        ensure!(
            options.oidc_grace > options.oidc_recheck,
            "--oidc-grace must be longer than --oidc-recheck"
        );
        if options.oidc_allow.is_empty() && options.oidc_admin.is_empty() {
            tracing::warn!("single sign-on lets nobody in: say who may enter with --oidc-allow");
        }
        Ok(Some(Self {
            registration: Registration {
                issuer,
                client_id: options.oidc_client_id.clone().unwrap_or_default(),
                client_secret,
                scopes: options.oidc_scope.clone(),
                http: Fetcher::from_env(),
            },
            rules: Rules {
                allow: options.oidc_allow.clone(),
                admin: options.oidc_admin.clone(),
            },
            recheck_seconds: options.oidc_recheck.into(),
            grace_seconds: options.oidc_grace.into(),
        }))
    }

    /// The provider, as people would know it.
    pub fn host(&self) -> &str {
        self.registration
            .issuer
            .url()
            .host_str()
            .unwrap_or_default()
    }

    pub fn decides_roles(&self) -> bool {
        !self.rules.admin.is_empty()
    }

    /// Fails if the provider can't be used and has never signed anyone in here. Once it has, the check
    /// runs in the background and only logs, since its outage must not hold up tokens and devices.
    pub async fn check_settings(
        self: Arc<Self>,
        store: &Store,
        origin: String,
    ) -> anyhow::Result<()> {
        tracing::info!("the provider must allow the redirect URI {origin}{CALLBACK}");
        let is_proven = store.has_identities_of(&self.registration.issuer).await?;
        let check = async move {
            let provider = self.registration.discover().await?;
            provider.check_client(callback(&origin)?).await
        };
        if !is_proven {
            return Ok(check.await?);
        }
        tokio::spawn(
            check.inspect_err(|why| tracing::error!("single sign-on doesn't work: {why}")),
        );
        Ok(())
    }

    /// Where to send the browser.
    pub async fn sign_in_url(
        &self,
        request: &Request<'_>,
        ask_consent: bool,
    ) -> Result<Url, ProviderError> {
        let provider = self.registration.discover().await?;
        Ok(provider.sign_in_url(request.binding(), callback(request.origin)?, ask_consent))
    }

    /// Who the browser that brought `code` is. `None` is someone whom no rule lets in.
    pub async fn admit(
        &self,
        request: &Request<'_>,
        code: &Secret,
    ) -> Result<Option<Admitted>, ProviderError> {
        let binding = request.binding();
        let provider = self.registration.discover().await?;
        let tokens = provider
            .redeem(code, &binding.verifier, callback(request.origin)?)
            .await?;
        let id_token = tokens
            .id_token()
            .ok_or_else(|| ProviderError::Other("the provider sent no ID token".into()))?;
        let (subject, mut claims) = provider.verify(id_token, Some(&binding.nonce))?;
        if (!self.rules.can_judge(&claims) || claims.name().is_none())
            && let Some(more) = provider.user_info(&tokens, &subject).await?
        {
            claims.complete_with(more);
        }
        if !self.rules.admit(&claims) {
            // Only the claims' names, since their values are personal.
            let names = Vec::from_iter(claims.0.keys().map(String::as_str)).join(", ");
            tracing::info!(
                "no --oidc-allow or --oidc-admin matches the subject {}, whose claims are: {}",
                printable(&subject),
                printable(&names)
            );
            return Ok(None);
        }
        Ok(Some(Admitted {
            issuer: self.registration.issuer.to_string(),
            name: claims.name().unwrap_or(&subject).into(),
            subject,
            admin: self.rules.is_admin(&claims),
            refresh_token: self.encrypted_refresh_token(&tokens).unwrap_or_default(),
            check_at: now() + self.recheck_seconds,
            confirmed_until: now() + self.grace_seconds,
        }))
    }

    fn encrypted_refresh_token(&self, tokens: &CoreTokenResponse) -> Option<String> {
        let token = tokens.refresh_token()?.secret().clone();
        Some(secret::encrypt(
            &self.registration.client_secret,
            token.into_bytes(),
        ))
    }
}
