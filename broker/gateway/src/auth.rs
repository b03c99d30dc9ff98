//! From a bearer token to the principal it stands for, without a query on the path of a call.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};
use tokio_util::sync::CancellationToken;

use crate::health::Health;
use crate::ids::{DeviceId, HolderId, UserId};
use crate::limits::Limits;
use crate::secret;
use crate::store::{self, Store, Token};

/// How long a revocation is remembered, in case the database loses it.
const REMEMBERED_FOR: Duration = Duration::from_hours(24);
/// Anyone can cause a look-up by sending a made-up token, so look-ups may use only this many of the
/// database's connections.
const LOOK_UPS_AT_ONCE: usize = 2;
/// A credential's use is written down at most this often, in seconds.
const USE_INTERVAL: u64 = 60;
/// A stream stays open this long after its credential's limits have changed, so that the client can
/// still read the notifications that its lists have changed.
const STREAM_CLOSE_DELAY: Duration = Duration::from_millis(500);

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
    /// Cancelled when the credential gets other limits. Its next request has a new principal. As at its
    /// expiry, streams without an end are closed, and the calls that it began may finish.
    pub limits_changed: CancellationToken,
    /// When its use was last noted.
    pub noted_at: AtomicI64,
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
            ..Self::default()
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

    /// Completes when the credential is revoked, expires or gets other limits. A stream that has no end
    /// waits on this.
    pub async fn revoked(&self) {
        let left = self
            .expires_at
            .map(|at| u64::try_from(at - store::now()).unwrap_or(0));
        let changed = async {
            self.limits_changed.cancelled().await;
            tokio::time::sleep(STREAM_CLOSE_DELAY).await;
        };
        let _ = tokio::time::timeout(
            left.map_or(Duration::MAX, Duration::from_secs),
            self.revocation.run_until_cancelled(changed),
        )
        .await;
    }
}

#[derive(Debug, thiserror::Error)]
pub enum AuthError {
    #[error("the database has not confirmed lately which tokens are revoked")]
    Unconfirmed,
    #[error(transparent)]
    Store(#[from] store::StoreError),
}

pub struct Authenticator {
    store: Store,
    health: Arc<Health>,
    cache: Mutex<Cache>,
    look_ups: Semaphore,
    /// Notified when [`Self::take_used`] has something to return.
    pub has_used: Notify,
}

#[derive(Default)]
struct Cache {
    by_hash: HashMap<String, Arc<Principal>>,
    /// Counts rechecks, so that a look-up can tell if one overlapped it.
    rechecks: u64,
    /// The revocations that this process has seen, and when.
    revoked: HashMap<HolderId, Instant>,
    /// The credentials whose use has yet to be written down.
    used: HashSet<HolderId>,
}

/// The principals that were in use when a recheck began, by their tokens' hashes.
pub struct InUse(Vec<(String, Arc<Principal>)>);

impl Authenticator {
    pub fn new(store: Store, health: Arc<Health>) -> Self {
        Self {
            store,
            health,
            cache: Mutex::default(),
            look_ups: Semaphore::new(LOOK_UPS_AT_ONCE),
            has_used: Notify::new(),
        }
    }

    pub async fn principal(&self, token: &str) -> Result<Option<Arc<Principal>>, AuthError> {
        if !self.health.knows_revocations().await {
            return Err(AuthError::Unconfirmed);
        }
        let hash = secret::hash(token);
        {
            let mut cache = self.cache.lock();
            if let Some(principal) = cache.by_hash.get(&hash).cloned() {
                return Ok(self.admit(&mut cache, principal));
            }
        }
        // Boxed, so that the query is not part of every request's future.
        Box::pin(self.look_up(hash)).await
    }

    /// Returns `principal` if it is still good, and then counts it as used.
    fn admit(&self, cache: &mut Cache, principal: Arc<Principal>) -> Option<Arc<Principal>> {
        if !principal.is_current() {
            return None;
        }
        let now = store::now();
        if now.abs_diff(principal.noted_at.load(Ordering::Relaxed)) >= USE_INTERVAL {
            principal.noted_at.store(now, Ordering::Relaxed);
            cache.used.insert(principal.holder.clone());
            self.has_used.notify_one();
        }
        Some(principal)
    }

    async fn look_up(&self, hash: String) -> Result<Option<Arc<Principal>>, AuthError> {
        let _permit = self.look_ups.acquire().await;
        // During an outage each query runs until its deadline, and the look-ups queued behind it would
        // wait for one deadline after another. So they fail at once.
        if self.health.database_outage().is_some() {
            return Err(AuthError::Unconfirmed);
        }
        loop {
            let rechecks = self.cache.lock().rechecks;
            let Some(token) = self.store.token_by_hash(&hash).await? else {
                return Ok(None);
            };
            let mut cache = self.cache.lock();
            if cache.revoked.contains_key(&token.holder) {
                return Ok(None);
            }
            // If a recheck began during the query, it may have been for this token's revocation,
            // and it found nothing in the cache to revoke. The row may then be stale, so it is read
            // again.
            if cache.rechecks == rechecks {
                let entry = cache.by_hash.entry(hash);
                let principal = entry.or_insert_with(|| Principal::from_token(token).into());
                let principal = principal.clone();
                return Ok(self.admit(&mut cache, principal));
            }
        }
    }

    /// Frees the memory of old revocations, and of tokens that have expired and are not in use.
    pub fn sweep(&self) {
        let now = store::now();
        let mut cache = self.cache.lock();
        cache.by_hash.retain(|_, principal| {
            Arc::strong_count(principal) > 1 || principal.expires_at.is_none_or(|at| at > now)
        });
        cache.revoked.retain(|_, at| at.elapsed() < REMEMBERED_FOR);
    }

    /// The credentials that have been used since this was last called. Each comes at most once a minute.
    pub fn take_used(&self) -> Vec<HolderId> {
        self.cache.lock().used.drain().collect()
    }

    pub fn remember_revoked<'a>(&self, holders: impl Iterator<Item = &'a HolderId>) {
        let seen = holders.map(|holder| (holder.clone(), Instant::now()));
        self.cache.lock().revoked.extend(seen);
    }

    pub fn was_revoked(&self, holder: &HolderId) -> bool {
        self.cache.lock().revoked.contains_key(holder)
    }

    /// Forgets the idle principals of a user, or of all, and returns the others. The caller must
    /// read the store only after this, so that it doesn't miss a token that is newer than its read.
    pub fn begin_recheck(&self, user: Option<&UserId>) -> InUse {
        let concerned = |principal: &Principal| user.is_none_or(|user| principal.user == *user);
        let mut cache = self.cache.lock();
        cache.rechecks += 1;
        cache
            .by_hash
            .retain(|_, principal| !concerned(principal) || Arc::strong_count(principal) > 1);
        let in_use = cache
            .by_hash
            .iter()
            .filter(|(_, principal)| concerned(principal))
            .map(|(hash, principal)| (hash.clone(), principal.clone()));
        InUse(in_use.collect())
    }

    /// Revokes the principals whose holder is gone, and retires those whose limits have changed. The
    /// holder counts rather than the token: a token that has merely expired may finish the calls that it
    /// began.
    pub fn finish_recheck<'a>(
        &self,
        in_use: InUse,
        limits_now: impl Fn(&HolderId) -> Option<&'a Limits>,
    ) {
        for (hash, principal) in in_use.0 {
            match limits_now(&principal.holder) {
                None => {
                    self.cache.lock().by_hash.remove(&hash);
                    principal.revocation.cancel();
                }
                Some(limits) if *limits != principal.limits => {
                    // It stays in the cache under a key that no token has, so that a revocation still
                    // finds its calls.
                    let mut cache = self.cache.lock();
                    cache.by_hash.remove(&hash);
                    principal.limits_changed.cancel();
                    cache.by_hash.insert(secret::id(), principal);
                }
                Some(_) => {}
            }
        }
    }
}
