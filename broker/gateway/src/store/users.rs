//! Users and their roles.

use sqlx::FromRow;

use super::Edit;
use super::columns::Flag;
use super::pool::Connection;
use super::{Result, Store, StoreError, check_name, fold_case, now};
use crate::ids::UserId;
use crate::secret;

/// Where a command or a form takes a user's name, this word stands for all users.
pub const EVERYONE: &str = "everyone";

#[derive(Clone, FromRow)]
pub struct User {
    pub id: UserId,
    pub name: String,
    #[sqlx(try_from = "Flag")]
    pub admin: bool,
}

impl User {
    pub fn role(&self) -> &'static str {
        if self.admin { "admin" } else { "member" }
    }
}

async fn insert_user(
    connection: &mut Connection,
    user: &User,
    password: Option<&str>,
) -> Result<()> {
    check_name("a user's name", &user.name)?;
    // The audit trail puts actors that are not users in parentheses, as in `(command line)`.
    if user.name.starts_with('(') && user.name.ends_with(')') {
        let why = "a name in parentheses is reserved for the audit trail: choose another";
        return Err(StoreError::Refused(why.into()));
    }
    if fold_case(&user.name) == EVERYONE {
        let why = format!("{EVERYONE:?} stands for all users in a share: choose another name");
        return Err(StoreError::Refused(why));
    }
    if let Some(namesake) = user_named(connection, &user.name).await? {
        return Err(StoreError::Refused(format!(
            "there is already a user named {:?}",
            namesake.name
        )));
    }
    let query = sqlx::query(
        "INSERT INTO users (id, name, admin, password, created_at) VALUES ($1, $2, $3, $4, $5)",
    );
    let query = query
        .bind(&user.id)
        .bind(&user.name)
        .bind(i64::from(user.admin))
        .bind(password)
        .bind(now());
    query.execute(connection).await?;
    Ok(())
}

/// Names ignore case. They are compared here, since the two databases fold it differently. Release
/// 0.1.0 allowed names that differ only in case, and each of those is found by its exact spelling.
async fn user_named(db: &mut Connection, name: &str) -> Result<Option<User>> {
    let query = sqlx::query_as("SELECT id, name, admin FROM users ORDER BY created_at, id");
    let mut users: Vec<User> = query.fetch_all(db).await?;
    let folded = fold_case(name);
    users.retain(|user| fold_case(&user.name) == folded);
    Ok(users.into_iter().min_by_key(|user| user.name != name))
}

/// A link for the first admin works only while there is no admin. Such links are deleted before any
/// change that could remove the last one, since they would otherwise work again.
async fn void_first_links(connection: &mut Connection) -> Result<()> {
    sqlx::query(
        "DELETE FROM links WHERE purpose = 'first_admin' AND EXISTS (SELECT 1 FROM users WHERE admin = 1)",
    )
    .execute(connection)
    .await?;
    Ok(())
}

async fn user_by_id(db: &mut Connection, id: &UserId) -> Result<Option<User>> {
    let query = sqlx::query_as("SELECT * FROM users WHERE id = $1");
    Ok(query.bind(id).fetch_optional(db).await?)
}

impl Store {
    pub async fn user(&self, id: &UserId) -> Result<Option<User>> {
        user_by_id(&mut self.pool.acquire().await?, id).await
    }

    pub async fn user_named(&self, name: &str) -> Result<Option<User>> {
        user_named(&mut self.pool.acquire().await?, name).await
    }

    /// Whether `name`, where a share takes a user's, stands for all users. Release 0.1.0 allowed an
    /// account to have that word as its name, and its exact spelling still means only that account.
    pub async fn means_everyone(&self, name: &str) -> Result<bool> {
        if !name.eq_ignore_ascii_case(EVERYONE) {
            return Ok(false);
        }
        let namesake = self.user_named(name).await?;
        Ok(namesake.is_none_or(|user| user.name != name))
    }

    pub async fn users(&self) -> Result<Vec<User>> {
        let query = sqlx::query_as("SELECT * FROM users ORDER BY name");
        Ok(query.fetch_all(&self.pool).await?)
    }

    /// The hash of the user's password, if there is one.
    pub async fn password(&self, user: &UserId) -> Result<Option<String>> {
        let query =
            sqlx::query_scalar("SELECT password FROM users WHERE id = $1 AND password IS NOT NULL");
        Ok(query.bind(user).fetch_optional(&self.pool).await?)
    }
}

impl Edit {
    pub async fn users(&mut self) -> Result<Vec<User>> {
        Ok(sqlx::query_as("SELECT * FROM users")
            .fetch_all(self.db())
            .await?)
    }

    pub async fn user(&mut self, id: &UserId) -> Result<Option<User>> {
        user_by_id(self.db(), id).await
    }

    /// `password` is a hash.
    pub async fn add_user(
        &mut self,
        name: &str,
        admin: bool,
        password: Option<&str>,
    ) -> Result<User> {
        let user = User {
            id: secret::id().into(),
            name: name.into(),
            admin,
        };
        insert_user(self.db(), &user, password).await?;
        Ok(user)
    }

    /// Also signs the user's browsers out, and voids their links.
    pub async fn set_password(&mut self, user: &UserId, hash: &str) -> Result<()> {
        if self.identity_of(user).await?.is_some() {
            let why = "an account that uses single sign-on can't have a password";
            return Err(StoreError::Refused(why.into()));
        }
        self.mark_changed(user).await?;
        let query = sqlx::query("UPDATE users SET password = $2 WHERE id = $1")
            .bind(user)
            .bind(hash);
        query.execute(self.db()).await?;
        self.end_sessions_and_links(user).await
    }

    /// Signs the user's browsers out, and voids their sign-in links and the invitations they made.
    pub async fn end_sessions_and_links(&mut self, user: &UserId) -> Result<()> {
        for statement in [
            "DELETE FROM sessions WHERE user_id = $1",
            "DELETE FROM links WHERE user_id = $1",
        ] {
            sqlx::query(statement).bind(user).execute(self.db()).await?;
        }
        Ok(())
    }

    /// Also voids the invitations that the user made, which would otherwise outlast their role.
    pub async fn set_admin(&mut self, user: &UserId, admin: bool) -> Result<()> {
        self.mark_changed(user).await?;
        void_first_links(self.db()).await?;
        let query = sqlx::query("UPDATE users SET admin = $2 WHERE id = $1")
            .bind(user)
            .bind(i64::from(admin));
        query.execute(self.db()).await?;
        let query =
            sqlx::query("DELETE FROM links WHERE user_id = $1 AND purpose <> 'sign_in'").bind(user);
        query.execute(self.db()).await?;
        Ok(())
    }

    /// Removes a user with all that is theirs, except their audit trail.
    pub async fn remove_user(&mut self, user: &UserId) -> Result<bool> {
        self.mark_changed(user).await?;
        void_first_links(self.db()).await?;
        let removed = sqlx::query("DELETE FROM users WHERE id = $1")
            .bind(user)
            .execute(self.db())
            .await?;
        self.trim_limits().await?;
        Ok(removed.rows_affected() > 0)
    }
}
