//! Keeping accounts in step with the provider, by using each one's refresh token now and then.
//!
//! An account is suspended rather than emptied, because a provider gives the same answer for a user
//! who is disabled and for a refresh token that has merely run out. Signing in again ends that.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use openidconnect::TokenResponse;
use openidconnect::core::CoreTokenResponse;
use tokio_util::sync::CancellationToken;

use super::provider::Provider;
use super::rules::Claims;
use super::{Oidc, Options, ProviderError};
use crate::edits::Editor;
use crate::secret;
use crate::store::{Identity, Store, now};

/// How long other replicas leave an account to the one that is checking it. A provider may take the
/// second use of a refresh token for theft, so this is longer than a check can take.
const LEASE_SECONDS: i64 = 60;
const CHECKS_AT_ONCE: usize = 4;
/// How often the store is searched for accounts that are due.
const POLL_SECONDS: u64 = 10;

fn poll_interval(recheck_seconds: u64) -> Duration {
    Duration::from_secs(POLL_SECONDS.min(recheck_seconds))
}

/// Suspends the accounts that have gone unconfirmed for too long. It runs in every gateway, so that
/// taking the provider out of the options doesn't leave its accounts unchecked for ever.
pub async fn suspend_lapsed(options: Options, store: Store, editor: Arc<Editor>) {
    loop {
        tokio::time::sleep(poll_interval(options.oidc_recheck.into())).await;
        let suspended = async {
            for identity in store.lapsed_identities().await? {
                let why = "not confirmed by the provider in time";
                editor.suspend_identity(&identity, why).await?;
            }
            anyhow::Ok(())
        };
        if let Err(error) = suspended.await {
            tracing::warn!("can't suspend unconfirmed accounts: {error}");
        }
    }
}

impl Oidc {
    /// Ends once `stop` is cancelled and the checks under way have stored their new refresh tokens.
    pub async fn keep_checking(
        self: Arc<Self>,
        store: Store,
        editor: Arc<Editor>,
        stop: CancellationToken,
    ) {
        let mut last_fault = None;
        while !stop.is_cancelled() {
            let checked = self.check_due(&store, &editor, &stop).await;
            let fault = checked.err().map(|error| error.to_string());
            if let Some(text) = &fault
                && fault != last_fault
            {
                tracing::warn!("can't confirm accounts with the provider: {text}");
            }
            last_fault = fault;
            let pause = poll_interval(self.recheck_seconds.unsigned_abs());
            stop.run_until_cancelled(tokio::time::sleep(pause)).await;
        }
    }

    /// Checks every account that is due, and returns the last fault.
    async fn check_due(
        &self,
        store: &Store,
        editor: &Editor,
        stop: &CancellationToken,
    ) -> anyhow::Result<()> {
        let due = store.identities_to_check(&self.registration.issuer).await?;
        if due.is_empty() {
            return Ok(());
        }
        let Some(provider) = stop.run_until_cancelled(self.registration.discover()).await else {
            return Ok(());
        };
        let provider = provider?;
        let checks = futures_util::stream::iter(due)
            .take_until(stop.cancelled())
            .map(|identity| self.check(&provider, store, editor, identity))
            .buffer_unordered(CHECKS_AT_ONCE);
        let outcomes: Vec<_> = checks.collect().await;
        outcomes.into_iter().rev().collect()
    }

    async fn check(
        &self,
        provider: &Provider<'_>,
        store: &Store,
        editor: &Editor,
        mut identity: Identity,
    ) -> anyhow::Result<()> {
        let stored = identity.refresh_token.clone();
        let leased = store.advance_check(&mut identity, stored.clone(), now() + LEASE_SECONDS);
        if !leased.await? {
            return Ok(());
        }
        let token = secret::decrypt(&self.registration.client_secret, &stored)
            .and_then(|bytes| String::from_utf8(bytes).ok());
        let refreshed = match token {
            Some(token) => provider.refresh(token.into()).await,
            None => Err(ProviderError::Other(
                "--oidc-client-secret has changed, so people must sign in again within --oidc-grace"
                    .into(),
            )),
        };
        let next_token = match &refreshed {
            Ok(tokens) => self.encrypted_refresh_token(tokens).unwrap_or(stored),
            Err(ProviderError::GrantRefused) => {
                // Before the token is dropped, so that if this fails the account is checked again.
                let why = "refused by the provider";
                editor.suspend_identity(&identity, why).await?;
                String::new()
            }
            Err(_) => stored,
        };
        // The provider may have replaced the token, so it is stored before anything else can fail.
        let next_check = now() + self.recheck_seconds;
        if !store
            .advance_check(&mut identity, next_token, next_check)
            .await?
        {
            return Ok(());
        }
        let tokens = match refreshed {
            Ok(tokens) => tokens,
            Err(ProviderError::GrantRefused) => return Ok(()),
            Err(other) => return Err(other.into()),
        };
        let claims = self.claims_now(provider, &tokens, &identity).await?;
        if self.rules.admit(&claims) {
            let admin = self.rules.is_admin(&claims);
            let until = now() + self.grace_seconds;
            editor
                .confirm_identity(&identity.user, admin, until)
                .await?;
        } else {
            let why = "no longer matches a rule";
            editor.suspend_identity(&identity, why).await?;
        }
        Ok(())
    }

    async fn claims_now(
        &self,
        provider: &Provider<'_>,
        tokens: &CoreTokenResponse,
        identity: &Identity,
    ) -> anyhow::Result<Claims> {
        let mut claims = Claims::default();
        // A provider need not send an ID token with a refresh.
        if let Some(id_token) = tokens.id_token() {
            let (subject, verified) = provider.verify(id_token, None)?;
            anyhow::ensure!(
                subject == identity.subject,
                "the provider answered a refresh with someone else's ID token"
            );
            claims = verified;
        }
        if !self.rules.can_judge(&claims)
            && let Some(more) = provider.user_info(tokens, &identity.subject).await?
        {
            claims.complete_with(more);
        }
        Ok(claims)
    }
}
