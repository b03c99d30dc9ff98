//! Clients' tokens and devices' keys.

use sqlx::FromRow;

use super::Edit;
use super::columns::encode_limits;
use super::pool::Connection;
use super::{Result, Store, User, caption, check_name, now};
use crate::ids::{DeviceId, HolderId, UserId};
use crate::limits::Limits;
use crate::secret;
use broker_text::Secret;

/// How a token begins that is good only from the account that runs `broker up`. The stored hash covers the
/// whole token, so whoever holds one can't take this off.
pub const OWNERS_TOKEN_PREFIX: &str = "brk_owner";

pub struct NewToken<'a> {
    pub user: &'a UserId,
    /// Makes this a device's key, and enrols the device if it is new.
    pub device: Option<&'a DeviceId>,
    /// Makes this an OAuth access token, which ends with its grant.
    pub grant: Option<&'a HolderId>,
    /// Gives it [`OWNERS_TOKEN_PREFIX`].
    pub is_for_owner: bool,
    pub label: &'a str,
    pub limits: Limits,
    pub expires_at: Option<i64>,
}

impl<'a> NewToken<'a> {
    /// A client's token with no limits and no end.
    pub fn new(user: &'a UserId, label: &'a str) -> Self {
        Self {
            user,
            device: None,
            grant: None,
            is_for_owner: false,
            label,
            limits: Limits::default(),
            expires_at: None,
        }
    }
}

/// A token that has not expired.
#[derive(FromRow)]
pub struct Token {
    /// Its grant's id if it has one, else its own.
    pub holder: HolderId,
    #[sqlx(flatten)]
    pub user: User,
    #[sqlx(rename = "device_id")]
    pub device: Option<DeviceId>,
    pub audience: Option<String>,
    pub label: String,
    pub limits: Limits,
    pub expires_at: Option<i64>,
}

/// A static token or a device's key, as its owner sees it.
#[derive(FromRow)]
pub struct ListedToken {
    pub id: HolderId,
    #[sqlx(rename = "device_id")]
    pub device: Option<DeviceId>,
    pub label: String,
    pub limits: Limits,
    pub created_at: i64,
    pub used_at: Option<i64>,
    pub expires_at: Option<i64>,
}

pub(super) async fn insert_token(
    connection: &mut Connection,
    new: &NewToken<'_>,
) -> Result<Secret> {
    let token = secret::token(match new.device {
        Some(_) => "brkd",
        None if new.is_for_owner => OWNERS_TOKEN_PREFIX,
        None => "brk",
    });
    sqlx::query(
        "INSERT INTO tokens (id, hash, user_id, device_id, grant_id, label, limits, created_at, expires_at)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)",
    )
    .bind(secret::id())
    .bind(secret::hash(token.expose()))
    .bind(new.user)
    .bind(new.device)
    .bind(new.grant)
    .bind(caption(new.label))
    .bind(encode_limits(&new.limits))
    .bind(now())
    .bind(new.expires_at)
    .execute(connection)
    .await?;
    Ok(token)
}

async fn owner_of(db: &mut Connection, id: &HolderId) -> Result<Option<User>> {
    let query = sqlx::query_as(
        "SELECT * FROM users WHERE id IN
             (SELECT user_id FROM tokens WHERE id = $1 UNION SELECT user_id FROM grants WHERE id = $1)",
);
    Ok(query.bind(id).fetch_optional(db).await?)
}

impl Store {
    /// Whether the token, key or grant with this id has not been revoked.
    pub async fn holder_exists(&self, id: &HolderId) -> Result<bool> {
        Ok(owner_of(&mut self.pool.acquire().await?, id)
            .await?
            .is_some())
    }

    /// An access token has its grant's limits, which may have changed while the token was being made.
    pub async fn token_by_hash(&self, hash: &str) -> Result<Option<Token>> {
        let query = sqlx::query_as(
            "SELECT COALESCE(grant_id, tokens.id) AS holder, users.id, name, admin, device_id, audience,
                 label, tokens.expires_at,
                 CASE WHEN grant_id IS NULL THEN tokens.limits ELSE grants.limits END AS limits
             FROM tokens JOIN users ON users.id = tokens.user_id LEFT JOIN grants ON grants.id = grant_id
             WHERE hash = $1 AND (tokens.expires_at IS NULL OR tokens.expires_at > $2)
                 AND NOT EXISTS (SELECT 1 FROM identities WHERE identities.user_id = users.id AND suspended = 1)",
        );
        Ok(query
            .bind(hash)
            .bind(now())
            .fetch_optional(&self.pool)
            .await?)
    }

    /// Newest first, expired ones included.
    pub async fn tokens(&self, user: &UserId) -> Result<Vec<ListedToken>> {
        let query = "SELECT * FROM tokens WHERE user_id = $1 AND grant_id IS NULL ORDER BY created_at DESC, id";
        Ok(sqlx::query_as(query)
            .bind(user)
            .fetch_all(&self.pool)
            .await?)
    }
}

impl Edit {
    /// Whose token, key or grant has this id.
    pub async fn owner_of(&mut self, id: &HolderId) -> Result<Option<User>> {
        owner_of(self.db(), id).await
    }

    /// Returns the token itself, which can't be had again.
    pub async fn create_token(&mut self, new: NewToken<'_>) -> Result<Secret> {
        self.mark_changed(new.user).await?;
        if let Some(device) = new.device {
            check_name("a device's id", device)?;
            let query = sqlx::query(
                "INSERT INTO devices (user_id, id, created_at) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING",
            );
            query
                .bind(new.user)
                .bind(device)
                .bind(now())
                .execute(self.db())
                .await?;
        }
        let token = insert_token(self.db(), &new).await?;
        self.await_missing_servers(new.user, &secret::hash(token.expose()), &new.limits)
            .await?;
        Ok(token)
    }

    /// Changes what the user's token or grant of this id may use. Returns its label, if there is one.
    pub async fn set_limits(
        &mut self,
        user: &UserId,
        id: &HolderId,
        limits: &Limits,
    ) -> Result<Option<String>> {
        self.mark_changed(user).await?;
        let mut label = None;
        for statement in [
            "UPDATE grants SET limits = $3 WHERE user_id = $1 AND id = $2 RETURNING client_name",
            // A replica of 0.1.0 reads the limits of a grant's access tokens from their own rows.
            "UPDATE tokens SET limits = $3
             WHERE user_id = $1 AND COALESCE(grant_id, id) = $2 AND device_id IS NULL RETURNING label",
        ] {
            let query = sqlx::query_scalar(statement).bind(user).bind(id);
            let changed = query.bind(encode_limits(limits)).fetch_all(self.db());
            label = label.or(changed.await?.pop());
        }
        Ok(label)
    }

    /// Revokes the user's token, key or grant of this id. Returns its label, if there was one.
    pub async fn revoke(&mut self, user: &UserId, id: &HolderId) -> Result<Option<String>> {
        self.mark_changed(user).await?;
        for statement in [
            "DELETE FROM tokens WHERE user_id = $1 AND id = $2 RETURNING label",
            "DELETE FROM grants WHERE user_id = $1 AND id = $2 RETURNING client_name",
        ] {
            let query = sqlx::query_scalar(statement).bind(user).bind(id);
            if let Some(label) = query.fetch_all(self.db()).await?.pop() {
                return Ok(Some(label));
            }
        }
        Ok(None)
    }
}
