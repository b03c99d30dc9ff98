//! Legacy MCP clients' sessions.

use sqlx::FromRow;

use super::columns::TargetColumn;
use super::{Result, Store, now};
use crate::ids::{HolderId, Target, UserId};

/// A credential's least recently used sessions past either of these are ended.
const SESSIONS_PER_HOLDER: i64 = 8192;
const TEXT_PER_HOLDER: i64 = 32 << 20;
/// Past this many, a user loses sessions of the credentials that have the most.
const SESSIONS_PER_USER: i64 = 20_000;

#[derive(FromRow)]
pub struct StoredSession {
    #[sqlx(rename = "user_id")]
    pub user: UserId,
    pub holder: HolderId,
    #[sqlx(rename = "endpoint", try_from = "TargetColumn")]
    pub target: Target,
    pub state: String,
    /// Rises with each change of `state`.
    pub version: i64,
}

impl Store {
    pub async fn add_session(&self, id: &str, session: &StoredSession) -> Result<()> {
        sqlx::query("INSERT INTO mcp_sessions VALUES ($1, $2, $3, $4, $5, $6, $7)")
            .bind(id)
            .bind(&session.user)
            .bind(&session.holder)
            .bind(TargetColumn::from(&session.target))
            .bind(&session.state)
            .bind(session.version)
            .bind(now())
            .execute(&self.pool)
            .await?;
        Ok(())
    }

    pub async fn session(&self, id: &str) -> Result<Option<StoredSession>> {
        let query = sqlx::query_as(
            "SELECT user_id, holder, endpoint, state, version FROM mcp_sessions WHERE id = $1",
        );
        Ok(query.bind(id).fetch_optional(&self.pool).await?)
    }

    /// Returns false if the session is no longer at `version`.
    pub async fn change_session(&self, id: &str, version: i64, state: &str) -> Result<bool> {
        let query = sqlx::query(
            "UPDATE mcp_sessions SET state = $1, version = $2 + 1 WHERE id = $3 AND version = $2",
        );
        Ok(query
            .bind(state)
            .bind(version)
            .bind(id)
            .execute(&self.pool)
            .await?
            .rows_affected()
            > 0)
    }

    pub async fn session_used(&self, id: &str) -> Result<()> {
        sqlx::query("UPDATE mcp_sessions SET used_at = $1 WHERE id = $2")
            .bind(now())
            .bind(id)
            .execute(&self.pool)
            .await?;
        Ok(())
    }

    pub async fn remove_session(&self, id: &str) -> Result<()> {
        sqlx::query("DELETE FROM mcp_sessions WHERE id = $1")
            .bind(id)
            .execute(&self.pool)
            .await?;
        Ok(())
    }

    pub async fn expire_sessions(&self, unused_since: i64) -> Result<()> {
        let query = sqlx::query(
            "DELETE FROM mcp_sessions WHERE id IN (
                 SELECT id FROM (
                     SELECT *, ROW_NUMBER() OVER (PARTITION BY user_id ORDER BY place) AS user_place
                     FROM (
                         SELECT id, user_id, used_at, ROW_NUMBER() OVER newest AS place,
                             SUM(LENGTH(state)) OVER newest AS length
                         FROM mcp_sessions
                         WINDOW newest AS (PARTITION BY holder ORDER BY used_at DESC, id)
                     ) AS by_holder
                 ) AS by_user WHERE used_at < $1 OR user_place > $2 OR place > $3 OR length > $4
             )",
        );
        query
            .bind(unused_since)
            .bind(SESSIONS_PER_USER)
            .bind(SESSIONS_PER_HOLDER)
            .bind(TEXT_PER_HOLDER)
            .execute(&self.pool)
            .await?;
        Ok(())
    }
}
