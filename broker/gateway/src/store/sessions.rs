//! Browsers that are signed in.

use sqlx::FromRow;

use super::Edit;
use super::columns::Flag;
use super::{Result, Store, StoreError, User, now};
use crate::ids::UserId;
use crate::secret;
use broker_text::Secret;

const RESET_SECONDS: i64 = 15 * 60;

#[derive(FromRow)]
pub struct BrowserSession {
    #[sqlx(flatten)]
    pub user: User,
    /// Whether a new password can be set without the old one: there is none, or a link just signed
    /// in.
    #[sqlx(try_from = "Flag")]
    pub may_reset: bool,
}

impl BrowserSession {
    pub const SECONDS: i64 = 14 * 86_400;
}

impl Store {
    pub async fn signed_in(&self, cookie: &Secret) -> Result<Option<BrowserSession>> {
        let query = sqlx::query_as(
            "SELECT users.*,
                 CAST(CASE WHEN password IS NULL OR may_reset_until > $2 THEN 1 ELSE 0 END AS BIGINT) AS may_reset
             FROM sessions JOIN users ON id = user_id WHERE hash = $1 AND expires_at > $2",
        );
        let query = query.bind(secret::hash(cookie.expose())).bind(now());
        Ok(query.fetch_optional(&self.pool).await?)
    }
}

impl Edit {
    /// Returns the cookie's value.
    pub async fn begin_session(&mut self, user: &UserId, may_reset: bool) -> Result<Secret> {
        if self
            .identity_of(user)
            .await?
            .is_some_and(|identity| identity.suspended)
        {
            let why = "this account is suspended until it signs in with its provider again";
            return Err(StoreError::Refused(why.into()));
        }
        let cookie = secret::token("brks");
        sqlx::query(
            "INSERT INTO sessions (hash, user_id, may_reset_until, expires_at) VALUES ($1, $2, $3, $4)",
        )
        .bind(secret::hash(cookie.expose()))
        .bind(user)
        .bind(if may_reset { now() + RESET_SECONDS } else { 0 })
        .bind(now() + BrowserSession::SECONDS)
        .execute(self.db())
        .await?;
        Ok(cookie)
    }

    pub async fn end_session(&mut self, cookie: &Secret) -> Result<()> {
        sqlx::query("DELETE FROM sessions WHERE hash = $1")
            .bind(secret::hash(cookie.expose()))
            .execute(self.db())
            .await?;
        Ok(())
    }
}
