//! One-time links, which make an account or sign in to one.

use broker_text::Secret;
use sqlx::FromRow;

use super::Edit;
use super::pool::Connection;

use super::{Result, Store, StoreError, caption, now};
use crate::ids::UserId;
use crate::secret;

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// Void once there is an admin.
    FirstAdmin,
    Admin,
    Member,
    SignIn,
}

impl Purpose {
    pub fn invitation(admin: bool) -> Self {
        if admin { Self::Admin } else { Self::Member }
    }

    pub fn is_invitation(self) -> bool {
        matches!(self, Self::Admin | Self::Member)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::FirstAdmin => "first_admin",
            Self::Admin => "admin",
            Self::Member => "member",
            Self::SignIn => "sign_in",
        }
    }

    fn seconds(self) -> i64 {
        match self {
            Self::Admin | Self::Member => 7 * 86_400,
            Self::FirstAdmin | Self::SignIn => 86_400,
        }
    }
}

impl TryFrom<String> for Purpose {
    type Error = StoreError;

    fn try_from(name: String) -> Result<Self> {
        let all = [Self::FirstAdmin, Self::Admin, Self::Member, Self::SignIn];
        let found = all.into_iter().find(|purpose| purpose.name() == name);
        found.ok_or(StoreError::Newer)
    }
}

#[derive(FromRow)]
pub struct OneTimeLink {
    pub hash: String,
    #[sqlx(try_from = "String")]
    pub purpose: Purpose,
    /// Who it signs in, or who made the invitation.
    #[sqlx(rename = "user_id")]
    pub user: Option<UserId>,
    /// Whom an invitation is for, in its maker's words.
    pub label: String,
    pub expires_at: i64,
}

impl OneTimeLink {
    pub fn created_at(&self) -> i64 {
        self.expires_at - self.purpose.seconds()
    }
}

/// The links that can still be used: the one with this hash, or with `None` all.
async fn usable(connection: &mut Connection, hash: Option<&str>) -> Result<Vec<OneTimeLink>> {
    let query = sqlx::query_as(
        "SELECT hash, purpose, user_id, label, expires_at FROM links
         WHERE hash = COALESCE($1, hash) AND expires_at > $2
             AND (purpose <> 'first_admin' OR NOT EXISTS (SELECT 1 FROM users WHERE admin = 1))
         ORDER BY expires_at",
    );
    Ok(query.bind(hash).bind(now()).fetch_all(connection).await?)
}

impl Store {
    pub async fn link(&self, code: &Secret) -> Result<Option<OneTimeLink>> {
        Ok(usable(
            &mut self.pool.acquire().await?,
            Some(&secret::hash(code.expose())),
        )
        .await?
        .pop())
    }

    pub async fn invitations(&self) -> Result<Vec<OneTimeLink>> {
        let mut links = usable(&mut self.pool.acquire().await?, None).await?;
        links.retain(|link| link.purpose.is_invitation());
        Ok(links)
    }
}

impl Edit {
    /// Returns the new link's path and query.
    pub async fn create_link(
        &mut self,
        purpose: Purpose,
        user: Option<&UserId>,
        label: &str,
    ) -> Result<Secret> {
        let code = secret::token("brkl");
        sqlx::query(
            "INSERT INTO links (hash, purpose, user_id, label, expires_at) VALUES ($1, $2, $3, $4, $5)",
        )
        .bind(secret::hash(code.expose()))
        .bind(purpose.name())
        .bind(user)
        .bind(caption(label))
        .bind(now() + purpose.seconds())
        .execute(self.db())
        .await?;
        Ok(format!("/link?code={}", code.expose()).into())
    }

    /// Uses the link up. Returns it, if it could still be used.
    pub async fn spend_link(&mut self, hash: &str) -> Result<Option<OneTimeLink>> {
        let link = usable(self.db(), Some(hash)).await?.pop();
        let query = sqlx::query("DELETE FROM links WHERE hash = $1");
        query.bind(hash).execute(self.db()).await?;
        Ok(link)
    }
}
