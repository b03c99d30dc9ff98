//! One-time links, which make an account or sign in to one.

use serde::Deserialize;
use serde::de::IntoDeserializer;
use sqlx::AnyConnection;

use super::users::insert_user;
use super::{Result, Store, User, now};
use crate::ids::UserId;
use crate::secret;

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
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

pub struct OneTimeLink {
    pub hash: String,
    pub purpose: Purpose,
    /// Who it signs in, or who made the invitation.
    pub user: Option<UserId>,
    pub expires_at: i64,
}

/// The links that can still be used: the one with this hash, or with `None` all.
async fn usable(connection: &mut AnyConnection, hash: Option<&str>) -> Result<Vec<OneTimeLink>> {
    let query = sqlx::query_as(
        "SELECT hash, purpose, user_id, expires_at FROM links
         WHERE hash = COALESCE($1, hash) AND expires_at > $2
             AND (purpose <> 'first_admin' OR NOT EXISTS (SELECT 1 FROM users WHERE admin = 1))
         ORDER BY expires_at",
    );
    let rows: Vec<(_, String, _, _)> = query.bind(hash).bind(now()).fetch_all(connection).await?;
    let links = rows.into_iter().map(|(hash, purpose, user, expires_at)| {
        let purpose = Purpose::deserialize(purpose.into_deserializer())
            .map_err(|error: serde::de::value::Error| sqlx::Error::Decode(error.into()))?;
        Ok(OneTimeLink {
            hash,
            purpose,
            user,
            expires_at,
        })
    });
    links.collect()
}

async fn spend(connection: &mut AnyConnection, hash: &str) -> Result<bool> {
    let query = sqlx::query("DELETE FROM links WHERE hash = $1").bind(hash);
    Ok(query.execute(connection).await?.rows_affected() > 0)
}

impl Store {
    /// Returns the new link's path and query.
    pub async fn create_link(&self, purpose: Purpose, user: Option<&UserId>) -> Result<String> {
        let code = secret::token("brkl");
        sqlx::query(
            "INSERT INTO links (hash, purpose, user_id, expires_at) VALUES ($1, $2, $3, $4)",
        )
        .bind(secret::hash(&code))
        .bind(purpose.name())
        .bind(user)
        .bind(now() + purpose.seconds())
        .execute(&self.pool)
        .await?;
        Ok(format!("/link?code={code}"))
    }

    pub async fn link(&self, code: &str) -> Result<Option<OneTimeLink>> {
        Ok(
            usable(&mut *self.pool.acquire().await?, Some(&secret::hash(code)))
                .await?
                .pop(),
        )
    }

    pub async fn invitations(&self) -> Result<Vec<OneTimeLink>> {
        let mut links = usable(&mut *self.pool.acquire().await?, None).await?;
        links.retain(|link| matches!(link.purpose, Purpose::Admin | Purpose::Member));
        Ok(links)
    }

    /// Whether it was this call that used the link up.
    pub async fn spend_link(&self, link: &OneTimeLink) -> Result<bool> {
        spend(&mut *self.pool.acquire().await?, &link.hash).await
    }

    /// Makes the account that `link` invites. `None` if the link has been used meanwhile.
    pub async fn join(
        &self,
        link: &OneTimeLink,
        name: &str,
        password: &str,
    ) -> Result<Option<User>> {
        let admin = matches!(link.purpose, Purpose::FirstAdmin | Purpose::Admin);
        let user = User {
            id: secret::id().into(),
            name: name.into(),
            admin,
        };
        let mut edit = self.edit(&user.id).await?;
        if usable(&mut edit, Some(&link.hash)).await?.is_empty()
            || !spend(&mut edit, &link.hash).await?
        {
            return Ok(None);
        }
        insert_user(&mut edit, &user, Some(password)).await?;
        edit.commit().await?;
        Ok(Some(user))
    }
}
