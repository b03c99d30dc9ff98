//! The transaction in which an edit is made.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use sqlx::Any;
use sqlx::any::AnyArguments;
use sqlx::query::Query;
use tokio::sync::OwnedMutexGuard;

use super::audit::insert_entries;
use super::pool::{Connection, DEADLINE, timed_out};
use super::{Result, Store, Subject, Timing};
use crate::ids::UserId;

/// A change to accounts, tokens, devices or servers. Dropping it undoes the change.
///
/// Edits take turns, across all processes, so what one reads stays true until it commits. It must
/// do all its reading through itself, to see its own changes.
pub struct Edit {
    transaction: Connection,
    bell: Option<Arc<Path>>,
    _turn: OwnedMutexGuard<()>,
}

impl Store {
    pub async fn edit(&self) -> Result<Edit> {
        // This process's edits queue here first, so that they don't fill the pool while they wait.
        let turn = tokio::time::timeout(DEADLINE, self.edit_turn.clone().lock_owned()).await;
        let mut edit = Edit {
            _turn: turn.map_err(|_| timed_out(DEADLINE))?,
            transaction: self.pool.begin().await?,
            bell: self.bell.clone(),
        };
        // The lock on this one row is what makes edits take turns.
        sqlx::query("UPDATE revision SET latest = latest + 1")
            .execute(edit.db())
            .await?;
        Ok(edit)
    }
}

impl Edit {
    /// Writes the change and its entry in the audit trail, both or neither.
    pub async fn commit(mut self, entry: Subject) -> Result<()> {
        self.record(entry).await?;
        self.commit_unaudited().await
    }

    /// Adds an entry to the trail, for an edit that does more than one thing.
    pub async fn record(&mut self, entry: Subject) -> Result<()> {
        let now = vec![Timing::ended_now(Duration::ZERO)];
        insert_entries(self.db(), &[(entry, now)]).await
    }

    /// For a change that needs no entry. Each caller says why.
    pub async fn commit_unaudited(self) -> Result<()> {
        self.transaction.commit().await?;
        if let Some(file) = &self.bell {
            super::bell::ring(file);
        }
        Ok(())
    }

    pub(super) fn db(&mut self) -> &mut Connection {
        &mut self.transaction
    }

    /// Makes every running gateway read this user's tokens and servers again after the commit. The same goes
    /// for those who use a server of theirs, and for those whose server they use, since a revocation stops
    /// instances there. So this has to come before anything is deleted.
    pub(super) async fn mark_changed(&mut self, user: &UserId) -> Result<()> {
        let query = sqlx::query(
            "INSERT INTO changes SELECT id, (SELECT latest FROM revision) FROM (
                 SELECT CAST($1 AS TEXT) AS id
                 UNION SELECT accepted.user_id FROM accepted_shares AS accepted
                     JOIN servers ON servers.id = server_id WHERE servers.user_id = $1
                 UNION SELECT servers.user_id FROM accepted_shares AS accepted
                     JOIN servers ON servers.id = server_id WHERE accepted.user_id = $1
             ) AS concerned WHERE TRUE
             ON CONFLICT (user_id) DO UPDATE SET revision = excluded.revision",
        );
        query.bind(user).execute(self.db()).await?;
        Ok(())
    }

    /// Runs one statement on things of `user`'s. Returns whether it touched a row.
    pub(super) async fn change(
        &mut self,
        user: &UserId,
        statement: Query<'_, Any, AnyArguments>,
    ) -> Result<bool> {
        self.mark_changed(user).await?;
        Ok(statement.execute(self.db()).await?.rows_affected() > 0)
    }
}
