//! Users, their devices and their tokens.

use sqlx::{AnyConnection, Row};

use super::{Result, Store, StoreError, now};
use crate::secret;

#[derive(Clone)]
pub struct User {
    pub id: String,
    pub name: String,
    pub admin: bool,
}

#[derive(Default)]
pub struct NewToken<'a> {
    pub user: &'a str,
    /// Makes this a device's key, and enrols the device if it is new.
    pub device: Option<&'a str>,
    pub label: &'a str,
    /// [`crate::auth::Limits`] as JSON.
    pub limits: Option<&'a str>,
    pub expires_at: Option<i64>,
}

/// A token that has not expired.
pub struct Token {
    pub id: String,
    pub user: User,
    pub device: Option<String>,
    pub label: String,
    pub limits: Option<String>,
    pub expires_at: Option<i64>,
}

fn check_name(what: &str, name: &str) -> Result<()> {
    if name.is_empty() || name.len() > 255 || name.trim() != name || name.contains(char::is_control) {
        let rule = "1 to 255 bytes, without control characters or spaces at its ends";
        return Err(StoreError::Refused(format!("{name:?} can't be {what}: use {rule}")));
    }
    Ok(())
}

pub(super) async fn insert_token(edit: &mut AnyConnection, new: &NewToken<'_>) -> Result<String> {
    let token = secret::token(if new.device.is_some() { "brkd" } else { "brk" });
    sqlx::query(
        "INSERT INTO tokens (id, hash, user_id, device_id, label, limits, created_at, expires_at)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8)",
    )
    .bind(secret::id())
    .bind(secret::hash(&token))
    .bind(new.user)
    .bind(new.device)
    .bind(new.label)
    .bind(new.limits)
    .bind(now())
    .bind(new.expires_at)
    .execute(edit)
    .await?;
    Ok(token)
}

impl Store {
    pub async fn add_user(&self, name: &str, admin: bool) -> Result<User> {
        check_name("a user's name", name)?;
        let id = secret::id();
        let added = sqlx::query(
            "INSERT INTO users (id, name, admin, created_at) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING",
        )
        .bind(&id)
        .bind(name)
        .bind(i64::from(admin))
        .bind(now())
        .execute(&self.pool)
        .await?;
        if added.rows_affected() == 0 {
            return Err(StoreError::Refused(format!("there is already a user named {name:?}")));
        }
        Ok(User { id, name: name.into(), admin })
    }

    pub async fn user_named(&self, name: &str) -> Result<Option<User>> {
        let query = sqlx::query_as("SELECT id, admin FROM users WHERE name = $1").bind(name);
        let row: Option<(String, i64)> = query.fetch_optional(&self.pool).await?;
        Ok(row.map(|(id, admin)| User { id, name: name.into(), admin: admin != 0 }))
    }

    pub async fn users(&self) -> Result<Vec<User>> {
        let query = sqlx::query_as("SELECT id, name, admin FROM users ORDER BY name");
        let rows: Vec<(String, String, i64)> = query.fetch_all(&self.pool).await?;
        Ok(rows.into_iter().map(|(id, name, admin)| User { id, name, admin: admin != 0 }).collect())
    }

    /// Whether there was such a token.
    pub async fn revoke_token(&self, user: &str, id: &str) -> Result<bool> {
        let query = sqlx::query("DELETE FROM tokens WHERE user_id = $1 AND id = $2").bind(user).bind(id);
        self.change(user, query).await
    }

    /// Returns the token itself, which can't be had again.
    pub async fn create_token(&self, new: NewToken<'_>) -> Result<String> {
        let mut edit = self.edit(new.user).await?;
        if let Some(device) = new.device {
            check_name("a device's id", device)?;
            sqlx::query(
                "INSERT INTO devices (user_id, id, created_at) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING",
            )
            .bind(new.user)
            .bind(device)
            .bind(now())
            .execute(&mut *edit)
            .await?;
        }
        let token = insert_token(&mut edit, &new).await?;
        edit.commit().await?;
        Ok(token)
    }

    pub async fn token_by_hash(&self, hash: &str) -> Result<Option<Token>> {
        let query = sqlx::query(
            "SELECT tokens.id, user_id, name, admin, device_id, label, limits, expires_at
             FROM tokens JOIN users ON users.id = user_id
             WHERE hash = $1 AND (expires_at IS NULL OR expires_at > $2)",
        );
        let Some(row) = query.bind(hash).bind(now()).fetch_optional(&self.pool).await? else {
            return Ok(None);
        };
        Ok(Some(Token {
            id: row.try_get("id")?,
            user: User {
                id: row.try_get("user_id")?,
                name: row.try_get("name")?,
                admin: row.try_get::<i64, _>("admin")? != 0,
            },
            device: row.try_get("device_id")?,
            label: row.try_get("label")?,
            limits: row.try_get("limits")?,
            expires_at: row.try_get("expires_at")?,
        }))
    }
}
