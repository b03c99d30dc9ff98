//! Looking after the database: settings, expiry and copies.

use std::path::Path;
use std::time::Duration;

use broker_text::Secret;

use super::audit::HOUR;
use super::submissions::ANSWER_SECONDS;
use super::{BrowserSession, DAY, Result, Store, StoreError, Timing, now};
use crate::secret;

impl Store {
    /// Records where the gateway is reached, so that admin commands can print whole links.
    pub async fn set_origin(&self, origin: &str) -> Result<()> {
        let query = "INSERT INTO settings VALUES ('origin', $1) ON CONFLICT (name) DO UPDATE SET value = $1";
        sqlx::query(query).bind(origin).execute(&self.pool).await?;
        Ok(())
    }

    pub async fn origin(&self) -> Result<Option<String>> {
        let query = sqlx::query_scalar("SELECT value FROM settings WHERE name = 'origin'");
        Ok(query.fetch_optional(&self.pool).await?)
    }

    /// The key with which every replica seals the ids of tasks. The first to ask makes it.
    pub async fn task_key(&self) -> Result<Secret> {
        let insert = "INSERT INTO settings VALUES ('task_key', $1) ON CONFLICT (name) DO NOTHING";
        let fresh = secret::token("brkt").into_exposed();
        sqlx::query(insert).bind(fresh).execute(&self.pool).await?;
        let query = sqlx::query_scalar("SELECT value FROM settings WHERE name = 'task_key'");
        let key: String = query.fetch_one(&self.pool).await?;
        Ok(key.into())
    }

    /// Deletes what has expired, and audit entries older than `retention`.
    pub async fn sweep(&self, retention: Option<Duration>) -> Result<()> {
        for statement in [
            "DELETE FROM sessions WHERE expires_at <= $1",
            "DELETE FROM links WHERE expires_at <= $1",
            "DELETE FROM device_logins WHERE expires_at <= $1",
            "DELETE FROM sign_in_attempts WHERE expires_at <= $1",
            "DELETE FROM grants WHERE expires_at <= $1",
            "DELETE FROM tokens WHERE grant_id IS NOT NULL AND expires_at <= $1",
        ] {
            sqlx::query(statement)
                .bind(now())
                .execute(&self.pool)
                .await?;
        }
        for (statement, seconds) in [
            // A form can't be sent after its browser's cookie has expired.
            (
                "DELETE FROM submissions WHERE sent_at <= $1",
                BrowserSession::SECONDS,
            ),
            (
                "UPDATE submissions SET answer = '' WHERE sent_at <= $1 AND answer <> ''",
                ANSWER_SECONDS,
            ),
        ] {
            let query = sqlx::query(statement).bind(now() - seconds);
            query.execute(&self.pool).await?;
        }
        let ago = Timing::ended_now(retention.unwrap_or_default());
        let old_hours =
            sqlx::query("DELETE FROM audit_hours WHERE hour < $1").bind(ago.at - 25 * HOUR);
        old_hours.execute(&self.pool).await?;
        if retention.is_none() {
            return Ok(());
        }
        // Whole days go, so that the totals of those that stay are true.
        let cutoff = (ago.at - ago.micros) / DAY * DAY;
        // In slices, so that other writers get their turn.
        let slice = "DELETE FROM audit WHERE at <=
            (SELECT MAX(at) FROM (SELECT at FROM audit WHERE at < $1 ORDER BY at LIMIT 10000) AS oldest)";
        while sqlx::query(slice)
            .bind(cutoff)
            .execute(&self.pool)
            .await?
            .rows_affected()
            > 0
        {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        for statement in [
            "DELETE FROM audit_days WHERE day < $1",
            "DELETE FROM audit_subjects WHERE last_at < $1",
        ] {
            let query = sqlx::query(statement).bind(cutoff);
            query.execute(&self.pool).await?;
        }
        Ok(())
    }

    /// Writes a consistent copy of a SQLite database into an empty file, while others go on using
    /// it.
    pub async fn copy_sqlite(&self, to: &Path) -> Result<()> {
        let path = to
            .to_str()
            .ok_or_else(|| StoreError::Refused("choose a path that is UTF-8".into()))?;
        sqlx::query("VACUUM INTO $1")
            .bind(path)
            .execute(&self.pool.without_deadline())
            .await?;
        Ok(())
    }
}
