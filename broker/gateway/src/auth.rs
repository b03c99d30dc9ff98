//! From a bearer token to the principal it stands for, without a query on the path of a call.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::ids::{DeviceId, HolderId, UserId};
use crate::limits::Limits;
use crate::secret;
use crate::store::{self, Store, Token};

#[derive(Default)]
pub struct Principal {
    pub user: UserId,
    pub user_name: String,
    /// Who holds the credential. It owns MCP sessions, so it must stay the same when a token is
    /// refreshed.
    pub holder: HolderId,
    /// The holder as people know it.
    pub label: String,
    /// Set for a device's key, which opens that device's tunnel and calls no server.
    pub device: Option<DeviceId>,
    /// For an OAuth token, the path at and below which it is good.
    pub audience: Option<String>,
    pub limits: Limits,
    pub expires_at: Option<i64>,
    pub revocation: CancellationToken,
}

impl Principal {
    fn from_token(token: Token) -> Self {
        Self {
            user: token.user.id,
            user_name: token.user.name,
            holder: token.holder,
            label: token.label,
            device: token.device,
            audience: token.audience,
            limits: token.limits,
            expires_at: token.expires_at,
            revocation: CancellationToken::new(),
        }
    }

    /// False once it is revoked or has expired.
    pub fn is_current(&self) -> bool {
        !self.revocation.is_cancelled() && self.expires_at.is_none_or(|at| at > store::now())
    }

    pub fn is_good_at(&self, path: &str) -> bool {
        let below = |rest: &str| rest.is_empty() || rest.starts_with('/');
        self.audience
            .as_ref()
            .is_none_or(|audience| path.strip_prefix(audience).is_some_and(below))
    }

    /// Completes when the credential is revoked or expires. A stream that has no end waits on this.
    pub async fn revoked(&self) {
        let left = self
            .expires_at
            .map(|at| u64::try_from(at - store::now()).unwrap_or(0));
        let _ = tokio::time::timeout(
            left.map_or(Duration::MAX, Duration::from_secs),
            self.revocation.cancelled(),
        )
        .await;
    }
}

pub struct Authenticator {
    store: Store,
    cache: Mutex<Cache>,
}

#[derive(Default)]
struct Cache {
    by_hash: HashMap<String, Arc<Principal>>,
    /// Counts calls of [`Authenticator::recheck`], so that a look-up can tell if one overlapped it.
    rechecks: u64,
}

impl Authenticator {
    pub fn new(store: Store) -> Self {
        Self {
            store,
            cache: Mutex::default(),
        }
    }

    pub async fn principal(&self, token: &str) -> store::Result<Option<Arc<Principal>>> {
        let hash = secret::hash(token);
        loop {
            let rechecks = {
                let cache = self.cache.lock();
                if let Some(principal) = cache.by_hash.get(&hash) {
                    return Ok(principal.is_current().then(|| principal.clone()));
                }
                cache.rechecks
            };
            let Some(principal) = self
                .store
                .token_by_hash(&hash)
                .await?
                .map(Principal::from_token)
            else {
                return Ok(None);
            };
            // If a recheck ran during the query, it may have been for this token's revocation, and
            // it found nothing in the cache to revoke. The row may then be stale, so it is read
            // again.
            let mut cache = self.cache.lock();
            if cache.rechecks == rechecks {
                return Ok(Some(
                    cache
                        .by_hash
                        .entry(hash)
                        .or_insert_with(|| principal.into())
                        .clone(),
                ));
            }
        }
    }

    /// Frees the memory of tokens that have expired and are no longer in use.
    pub fn sweep(&self) {
        let now = store::now();
        self.cache.lock().by_hash.retain(|_, principal| {
            Arc::strong_count(principal) > 1 || principal.expires_at.is_none_or(|at| at > now)
        });
    }

    /// Revokes those of a user's principals that the store no longer vouches for.
    pub async fn recheck(&self, user: &UserId) -> store::Result<()> {
        let in_use: Vec<_> = {
            let mut cache = self.cache.lock();
            cache.rechecks += 1;
            cache
                .by_hash
                .retain(|_, principal| principal.user != *user || Arc::strong_count(principal) > 1);
            let theirs = cache
                .by_hash
                .iter()
                .filter(|(_, principal)| principal.user == *user);
            theirs
                .map(|(hash, principal)| (hash.clone(), principal.clone()))
                .collect()
        };
        for (hash, old) in in_use {
            // The holder is looked up rather than the token. A token that has merely expired may
            // finish the calls that it began, and its holder still exists.
            if !self.store.holder_exists(&old.holder).await? {
                self.cache.lock().by_hash.remove(&hash);
                old.revocation.cancel();
            }
        }
        Ok(())
    }
}
