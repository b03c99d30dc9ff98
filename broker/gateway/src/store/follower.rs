//! The connection on which a gateway looks for edits.
//!
//! It is kept apart from the pool for two reasons. A busy pool must not delay a revocation. And the
//! pool replaces a lost connection in silence, whereas a loss is how a failover shows.

use std::time::Duration;

use super::pool::{Connection, timed_out};
use super::{Result, Store, StoreError};
use crate::ids::{HolderId, UserId};
use crate::limits::Limits;

/// Shorter than the deadline of other queries, so that there is time to reach another server before
/// the gateway has to refuse its clients.
const POLL_DEADLINE: Duration = Duration::from_secs(2);

pub struct Follower {
    store: Store,
    connection: Connection,
}

impl Store {
    /// Looks for the server that takes writes now, moves the pool to it, and connects.
    pub async fn follow(&self) -> Result<Follower> {
        if let Some(servers) = &self.servers {
            self.pool.replace(servers.pool().await?);
        }
        Ok(Follower {
            store: self.clone(),
            connection: self.pool.acquire().await?,
        })
    }
}

impl Follower {
    /// The number of the last edit. It fails on a read-only server, which may be a standby that
    /// lags.
    pub async fn revision(&mut self) -> Result<i64> {
        let query = if self.store.is_shared() {
            "SELECT latest, current_setting('transaction_read_only') FROM revision"
        } else {
            "SELECT latest, 'off' FROM revision"
        };
        let row = sqlx::query_as(query).fetch_one(&mut self.connection);
        let row = tokio::time::timeout(POLL_DEADLINE, row).await;
        let (latest, read_only): (i64, String) = row.map_err(|_| timed_out(POLL_DEADLINE))??;
        if read_only != "off" || self.store.pool.has_refused_write() {
            return Err(StoreError::ReadOnly);
        }
        Ok(latest)
    }

    pub async fn users_edited_since(&mut self, revision: i64) -> Result<Vec<UserId>> {
        let query = sqlx::query_scalar("SELECT user_id FROM changes WHERE revision > $1");
        Ok(query.bind(revision).fetch_all(&mut self.connection).await?)
    }

    /// The tokens, keys and grants of a user.
    pub async fn holders_of(&mut self, user: &UserId) -> Result<Vec<(HolderId, Limits)>> {
        let query = sqlx::query_as(
            "SELECT id, limits FROM tokens WHERE user_id = $1 AND grant_id IS NULL
             UNION ALL SELECT id, limits FROM grants WHERE user_id = $1",
        );
        Ok(query.bind(user).fetch_all(&mut self.connection).await?)
    }

    pub async fn suspended_users(&mut self) -> Result<Vec<UserId>> {
        let query = sqlx::query_scalar("SELECT user_id FROM identities WHERE suspended = 1");
        Ok(query.fetch_all(&mut self.connection).await?)
    }

    pub async fn all_holders(&mut self) -> Result<Vec<(UserId, HolderId, Limits)>> {
        let query = sqlx::query_as(
            "SELECT user_id, id, limits FROM tokens WHERE grant_id IS NULL
             UNION ALL SELECT user_id, id, limits FROM grants",
        );
        Ok(query.fetch_all(&mut self.connection).await?)
    }
}
