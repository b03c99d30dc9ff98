//! Noticing edits to the store, whichever process made them, and applying them here.
//!
//! Each edit raises a revision counter and records whose things it changed. Applying it revokes
//! that user's cached principals where needed, and wakes the devices and clients that watch the
//! user.

use std::sync::Arc;
use std::time::Duration;

use crate::auth::Authenticator;
use crate::bus::{Bus, Change};
use crate::health::Health;
use crate::store::{self, Store};

/// Another process's edit takes at most this long to be noticed.
const POLL: Duration = Duration::from_millis(400);

pub struct EditFeed {
    store: Store,
    auth: Arc<Authenticator>,
    bus: Arc<Bus>,
    /// The revision of the last edit that has been applied.
    applied: tokio::sync::Mutex<i64>,
}

impl EditFeed {
    pub async fn new(store: Store, auth: Arc<Authenticator>, bus: Arc<Bus>) -> store::Result<Self> {
        Ok(Self {
            applied: store.revision().await?.into(),
            store,
            auth,
            bus,
        })
    }

    /// Applies the edits made so far.
    pub async fn catch_up(&self) -> store::Result<()> {
        let mut applied = self.applied.lock().await;
        for (user, revision) in self.store.edited_since(*applied).await? {
            self.auth.recheck(&user).await?;
            self.bus.publish(&user, Change::Stored);
            *applied = revision;
        }
        Ok(())
    }

    /// Polls for ever. Each poll also tells `health` whether the database answers.
    pub async fn follow(self: Arc<Self>, health: Arc<Health>) {
        loop {
            tokio::time::sleep(POLL).await;
            let outcome = self.catch_up().await;
            let was_up = health.set_database_up(outcome.is_ok());
            match outcome {
                Err(error) if was_up => tracing::error!("{error}"),
                Ok(()) if !was_up => tracing::info!("the database is back"),
                _ => {}
            }
        }
    }
}
