//! Noticing edits to the store, whichever process made them, and applying them here.
//!
//! Each edit raises a revision counter and records whose things it changed. Applying it revokes
//! that user's cached principals where needed, and wakes the devices and clients that watch the
//! user.
//!
//! The counter can be trusted only within one history of the database. A standby that is promoted,
//! or a backup that is restored, may lack the last edits and will number new ones alike. So after
//! any error or new connection, and if the counter falls, everything is read again.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::auth::Authenticator;
use crate::bus::{Bus, Change};
use crate::health::Health;
use crate::ids::{HolderId, UserId};
use crate::store::{self, Bell, Follower, Store, StoreError, Subject};

/// Another process's edit takes at most this long to be noticed.
const POLL: Duration = Duration::from_millis(400);
/// With a bell, this poll is only for an edit whose ring has failed, and for a damaged database.
const RESTING_POLL: Duration = Duration::from_mins(1);
/// Who the audit trail says repeated a revocation that the database had lost.
const FAILOVER: &str = "(failover)";

pub struct EditFeed {
    store: Store,
    auth: Arc<Authenticator>,
    bus: Arc<Bus>,
    /// `None` after an error.
    view: tokio::sync::Mutex<Option<View>>,
}

/// What has been read on one connection.
struct View {
    follower: Follower,
    /// The revision of the last edit that has been applied.
    applied: i64,
    /// Each user's credentials. One that is missing after an edit has been revoked.
    holders: HashMap<UserId, HashSet<HolderId>>,
}

impl EditFeed {
    pub async fn new(store: Store, auth: Arc<Authenticator>, bus: Arc<Bus>) -> store::Result<Self> {
        let feed = Self {
            store,
            auth,
            bus,
            view: None.into(),
        };
        feed.poll().await?;
        Ok(feed)
    }

    /// Applies the edits made so far.
    pub async fn catch_up(self: &Arc<Self>) -> store::Result<()> {
        // In a task, since a poll that its caller abandoned would count as an error.
        let feed = self.clone();
        let polled = tokio::spawn(async move { feed.poll().await });
        polled.await.unwrap_or(Err(sqlx::Error::PoolClosed.into()))
    }

    async fn poll(&self) -> store::Result<()> {
        let mut slot = self.view.lock().await;
        if let Some(mut view) = slot.take() {
            match self.apply_edits(&mut view).await {
                Ok(true) => {
                    *slot = Some(view);
                    return Ok(());
                }
                Ok(false) => tracing::warn!("the database has lost its last edits"),
                Err(error) => tracing::warn!("connecting to the database again: {error}"),
            }
        }
        *slot = Some(self.read_everything().await?);
        Ok(())
    }

    /// Returns false, and applies nothing, if the counter has fallen.
    async fn apply_edits(&self, view: &mut View) -> store::Result<bool> {
        let latest = view.follower.revision().await?;
        if latest <= view.applied {
            return Ok(latest == view.applied);
        }
        for user in view.follower.users_edited_since(view.applied).await? {
            let in_use = self.auth.begin_recheck(Some(&user));
            let limits = HashMap::<_, _>::from_iter(view.follower.holders_of(&user).await?);
            let now = HashSet::from_iter(limits.keys().cloned());
            let before = view.holders.remove(&user).unwrap_or_default();
            self.auth.remember_revoked(before.difference(&now));
            // A suspended user's credentials are refused, but not remembered as revoked, since they
            // work again once the user is let back in.
            let is_active = !view.follower.suspended_users().await?.contains(&user);
            self.auth
                .finish_recheck(in_use, |holder| limits.get(holder).filter(|_| is_active));
            self.bus.publish(&user, Change::Stored);
            view.holders.insert(user, now);
        }
        view.applied = latest;
        Ok(true)
    }

    /// A credential that is missing here is refused, but not remembered as revoked: a restore that
    /// is under way may be about to bring it back.
    async fn read_everything(&self) -> store::Result<View> {
        let mut follower = self.store.follow().await?;
        let applied = follower.revision().await?;
        let in_use = self.auth.begin_recheck(None);
        let mut holders = HashMap::<_, HashSet<_>>::new();
        let mut limits = HashMap::new();
        let suspended = follower.suspended_users().await?;
        for (user, holder, its_limits) in follower.all_holders().await? {
            if self.auth.was_revoked(&holder) {
                self.revoke_again(&user, &holder).await?;
            } else {
                if !suspended.contains(&user) {
                    limits.insert(holder.clone(), its_limits);
                }
                holders.entry(user).or_default().insert(holder);
            }
        }
        self.auth
            .finish_recheck(in_use, |holder| limits.get(holder));
        self.bus.publish_to_all(Change::Stored);
        Ok(View {
            follower,
            applied,
            holders,
        })
    }

    /// Repeats a revocation that this process has seen and the database has lost, so that it also
    /// holds for replicas that start later.
    async fn revoke_again(&self, user: &UserId, holder: &HolderId) -> store::Result<()> {
        let mut edit = self.store.edit().await?;
        let Some(label) = edit.revoke(user, holder).await? else {
            // Another replica has just done so.
            return Ok(());
        };
        let entry = Subject::change(FAILOVER, "token.revoke", edit.user(user).await?.as_ref());
        edit.commit(entry.named(&label)).await
    }

    /// Polls for ever, and tells `health` how each poll went.
    pub async fn follow(self: Arc<Self>, health: Arc<Health>, mut bell: Option<Bell>) {
        let mut last_fault = None;
        health.confirm(Instant::now());
        loop {
            match &mut bell {
                Some(bell) if last_fault.is_none() => {
                    // Any edit rings the bell, so what we know stays current while we wait. After a
                    // ring it may be out of date, so the usual time limit applies again.
                    health.confirm(Instant::now() + RESTING_POLL);
                    let _ = tokio::time::timeout(RESTING_POLL, bell.rung()).await;
                    health.confirm(Instant::now());
                }
                _ => tokio::time::sleep(POLL).await,
            }
            let began = Instant::now();
            let outcome = self.poll().await;
            let fault = outcome.as_ref().err().map(|error| match error {
                StoreError::ReadOnly => "the database is read-only",
                StoreError::Damaged { .. } => "the database is damaged",
                _ => "the database is unreachable",
            });
            health.set_database_fault(fault);
            match outcome {
                Ok(()) => {
                    health.confirm(began);
                    if last_fault.is_some() {
                        tracing::info!("the database is back");
                    }
                }
                Err(error) if fault != last_fault => tracing::error!("{error}"),
                Err(_) => {}
            }
            last_fault = fault;
        }
    }
}
