//! Users and their roles.

use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};

use super::{Result, Store, StoreError, check_name, now};
use crate::ids::UserId;
use crate::secret;

#[derive(Clone)]
pub struct User {
    pub id: UserId,
    pub name: String,
    pub admin: bool,
}

impl User {
    pub(super) fn from_row(row: &AnyRow) -> Result<Self> {
        let admin = row.try_get::<i64, _>("admin")? != 0;
        Ok(Self {
            id: row.try_get("id")?,
            name: row.try_get("name")?,
            admin,
        })
    }

    pub fn role(&self) -> &'static str {
        if self.admin { "admin" } else { "member" }
    }
}

pub(super) async fn insert_user(
    connection: &mut AnyConnection,
    user: &User,
    password: Option<&str>,
) -> Result<()> {
    check_name("a user's name", &user.name)?;
    let query = sqlx::query(
        "INSERT INTO users (id, name, admin, password, created_at) VALUES ($1, $2, $3, $4, $5)
         ON CONFLICT DO NOTHING",
    );
    let query = query
        .bind(&user.id)
        .bind(&user.name)
        .bind(i64::from(user.admin))
        .bind(password)
        .bind(now());
    match query.execute(connection).await?.rows_affected() {
        0 => Err(StoreError::Refused(format!(
            "there is already a user named {:?}",
            user.name
        ))),
        _ => Ok(()),
    }
}

/// An old link for the first admin must not come back to life when the last admin goes.
async fn void_first_links(connection: &mut AnyConnection) -> Result<()> {
    sqlx::query(
        "DELETE FROM links WHERE purpose = 'first_admin' AND EXISTS (SELECT 1 FROM users WHERE admin = 1)",
    )
    .execute(connection)
    .await?;
    Ok(())
}

impl Store {
    /// Adds a user who has no password yet.
    pub async fn add_user(&self, name: &str, admin: bool) -> Result<User> {
        let user = User {
            id: secret::id().into(),
            name: name.into(),
            admin,
        };
        insert_user(&mut *self.pool.acquire().await?, &user, None).await?;
        Ok(user)
    }

    pub async fn user(&self, id: &UserId) -> Result<Option<User>> {
        let row = sqlx::query("SELECT * FROM users WHERE id = $1")
            .bind(id)
            .fetch_optional(&self.pool)
            .await?;
        row.as_ref().map(User::from_row).transpose()
    }

    pub async fn user_named(&self, name: &str) -> Result<Option<User>> {
        let query = sqlx::query("SELECT * FROM users WHERE name = $1").bind(name);
        query
            .fetch_optional(&self.pool)
            .await?
            .as_ref()
            .map(User::from_row)
            .transpose()
    }

    pub async fn users(&self) -> Result<Vec<User>> {
        let rows = sqlx::query("SELECT * FROM users ORDER BY name")
            .fetch_all(&self.pool)
            .await?;
        rows.iter().map(User::from_row).collect()
    }

    /// The hash of the user's password, if there is one.
    pub async fn password(&self, user: &UserId) -> Result<Option<String>> {
        let query =
            sqlx::query_scalar("SELECT password FROM users WHERE id = $1 AND password IS NOT NULL");
        Ok(query.bind(user).fetch_optional(&self.pool).await?)
    }

    /// Also signs the user's browsers out, and voids their links.
    pub async fn set_password(&self, user: &UserId, hash: &str) -> Result<()> {
        let mut edit = self.edit(user).await?;
        let query = sqlx::query("UPDATE users SET password = $2 WHERE id = $1")
            .bind(user)
            .bind(hash);
        query.execute(&mut *edit).await?;
        for statement in [
            "DELETE FROM sessions WHERE user_id = $1",
            "DELETE FROM links WHERE user_id = $1",
        ] {
            sqlx::query(statement)
                .bind(user)
                .execute(&mut *edit)
                .await?;
        }
        Ok(edit.commit().await?)
    }

    /// Also voids the invitations that the user made, which would otherwise outlast their role.
    pub async fn set_admin(&self, user: &UserId, admin: bool) -> Result<()> {
        let mut edit = self.edit(user).await?;
        void_first_links(&mut edit).await?;
        let query = sqlx::query("UPDATE users SET admin = $2 WHERE id = $1")
            .bind(user)
            .bind(i64::from(admin));
        query.execute(&mut *edit).await?;
        let query =
            sqlx::query("DELETE FROM links WHERE user_id = $1 AND purpose <> 'sign_in'").bind(user);
        query.execute(&mut *edit).await?;
        Ok(edit.commit().await?)
    }

    /// Removes a user with all that is theirs, except their audit trail.
    pub async fn remove_user(&self, user: &UserId) -> Result<bool> {
        let mut edit = self.edit(user).await?;
        void_first_links(&mut edit).await?;
        let removed = sqlx::query("DELETE FROM users WHERE id = $1")
            .bind(user)
            .execute(&mut *edit)
            .await?;
        edit.commit().await?;
        Ok(removed.rows_affected() > 0)
    }
}
