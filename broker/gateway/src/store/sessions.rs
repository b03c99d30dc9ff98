//! Browsers that are signed in.

use sqlx::Row;

use super::{Result, Store, User, now};
use crate::ids::UserId;
use crate::secret;

const RESET_SECONDS: i64 = 15 * 60;

pub struct BrowserSession {
    pub user: User,
    /// Whether a new password can be set without the old one: there is none, or a link just signed in.
    pub may_reset: bool,
}

impl BrowserSession {
    pub const SECONDS: i64 = 14 * 86_400;
}

impl Store {
    /// Returns the cookie's value.
    pub async fn begin_session(&self, user: &UserId, by_link: bool) -> Result<String> {
        let cookie = secret::token("brks");
        sqlx::query(
            "INSERT INTO sessions (hash, user_id, may_reset_until, expires_at) VALUES ($1, $2, $3, $4)",
        )
        .bind(secret::hash(&cookie))
        .bind(user)
        .bind(if by_link { now() + RESET_SECONDS } else { 0 })
        .bind(now() + BrowserSession::SECONDS)
        .execute(&self.pool)
        .await?;
        Ok(cookie)
    }

    pub async fn signed_in(&self, cookie: &str) -> Result<Option<BrowserSession>> {
        let query = sqlx::query(
            "SELECT users.*, may_reset_until FROM sessions JOIN users ON id = user_id
             WHERE hash = $1 AND expires_at > $2",
        );
        let Some(row) = query
            .bind(secret::hash(cookie))
            .bind(now())
            .fetch_optional(&self.pool)
            .await?
        else {
            return Ok(None);
        };
        let may_reset = row.try_get::<Option<String>, _>("password")?.is_none()
            || row.try_get::<i64, _>("may_reset_until")? > now();
        Ok(Some(BrowserSession {
            user: User::from_row(&row)?,
            may_reset,
        }))
    }

    pub async fn end_session(&self, cookie: &str) -> Result<()> {
        sqlx::query("DELETE FROM sessions WHERE hash = $1")
            .bind(secret::hash(cookie))
            .execute(&self.pool)
            .await?;
        Ok(())
    }
}
