//! The servers that are wanted on each device.

use broker_schema::{Server, limit};
use broker_text::name::is_server_name;
use broker_text::shell_word;
use sqlx::FromRow;

use super::Edit;
use super::columns::{Flag, JsonList};
use super::pool::Connection;
use super::{Result, Store, StoreError, now};
use crate::ids::{DeviceId, Slug, UserId};
use crate::secret;

pub struct NewServer<'a> {
    pub user: &'a UserId,
    pub device: &'a DeviceId,
    pub name: &'a str,
    pub display_name: Option<&'a str>,
    pub command: &'a str,
    pub args: &'a [String],
    pub working_dir: Option<&'a str>,
    pub approved: bool,
}

#[derive(Clone, PartialEq, FromRow)]
pub struct StoredServer {
    pub id: i64,
    #[sqlx(rename = "user_id")]
    pub user: UserId,
    #[sqlx(rename = "device_id")]
    pub device: DeviceId,
    /// What the device calls it.
    pub name: String,
    /// What clients call it: unique among the user's servers.
    pub slug: Slug,
    pub display_name: Option<String>,
    pub command: String,
    #[sqlx(try_from = "JsonList")]
    pub args: Vec<String>,
    pub working_dir: Option<String>,
    #[sqlx(try_from = "Flag")]
    pub approved: bool,
    #[sqlx(try_from = "Flag")]
    pub enabled: bool,
    /// While a changed command waits for an admin: the one that was approved.
    pub earlier_command: Option<String>,
    #[sqlx(try_from = "JsonList")]
    pub earlier_args: Vec<String>,
}

/// As it would be typed in a shell.
pub(super) fn command_line(command: &String, args: &[String]) -> String {
    let words = std::iter::once(command).chain(args);
    Vec::from_iter(words.map(|word| shell_word(word))).join(" ")
}

/// A server that waits for an admin.
#[derive(FromRow)]
pub struct PendingServer {
    /// Its user's name.
    pub owner: String,
    #[sqlx(flatten)]
    pub server: StoredServer,
}

impl StoredServer {
    /// A hash of all that an admin approves, which ties an approval to the command that they saw.
    pub fn fingerprint(&self) -> String {
        secret::hash(&serde_json::json!([self.command, self.args, self.working_dir]).to_string())
    }

    pub fn command_line(&self) -> String {
        command_line(&self.command, &self.args)
    }

    /// What declining its request brings back. `None` if it is approved, or never has been.
    pub fn earlier_command_line(&self) -> Option<String> {
        let command = self.earlier_command.as_ref().filter(|_| !self.approved)?;
        Some(command_line(command, &self.earlier_args))
    }

    /// As the device is told of it. Values travel apart, and are never stored.
    pub fn desired(&self) -> Server {
        Server {
            server_id: self.name.clone().into(),
            name: self.name.clone(),
            command: self.command.clone(),
            args: self.args.clone(),
            env: Default::default(),
            working_dir: self.working_dir.clone(),
            enabled: self.enabled,
        }
    }
}

async fn server_by_id(db: &mut Connection, id: i64) -> Result<Option<StoredServer>> {
    let query = sqlx::query_as("SELECT * FROM servers WHERE id = $1");
    Ok(query.bind(id).fetch_optional(db).await?)
}

impl Store {
    pub async fn server(&self, id: i64) -> Result<Option<StoredServer>> {
        server_by_id(&mut self.pool.acquire().await?, id).await
    }

    /// The requests that have waited longest for an admin.
    pub async fn pending_servers(&self) -> Result<Vec<PendingServer>> {
        let query = sqlx::query_as(
            "SELECT servers.*, users.name AS owner FROM servers JOIN users ON users.id = user_id
             WHERE approved = 0 ORDER BY servers.created_at, servers.id LIMIT 100",
        );
        Ok(query.fetch_all(&self.pool).await?)
    }

    /// The slugs of one user's servers, or with `None` of everyone's.
    pub async fn slugs(&self, user: Option<&UserId>) -> Result<Vec<String>> {
        let query = sqlx::query_scalar(
            "SELECT DISTINCT slug FROM servers WHERE user_id = COALESCE($1, user_id) ORDER BY slug",
        );
        Ok(query.bind(user).fetch_all(&self.pool).await?)
    }

    /// A user's servers, approved or not, in the order of their slugs.
    pub async fn servers(
        &self,
        user: &UserId,
        device: Option<&DeviceId>,
    ) -> Result<Vec<StoredServer>> {
        let query = match device {
            Some(device) => {
                sqlx::query_as("SELECT * FROM servers WHERE user_id = $2 AND device_id = $1")
                    .bind(device)
            }
            None => sqlx::query_as("SELECT * FROM servers WHERE user_id = $1"),
        };
        let mut servers: Vec<StoredServer> = query.bind(user).fetch_all(&self.pool).await?;
        // Sorted here, because the two databases collate differently.
        servers.sort_by(|a, b| a.slug.cmp(&b.slug));
        Ok(servers)
    }
}

impl Edit {
    pub async fn server(&mut self, id: i64) -> Result<Option<StoredServer>> {
        server_by_id(self.db(), id).await
    }

    pub async fn server_named(
        &mut self,
        user: &UserId,
        device: &DeviceId,
        name: &str,
    ) -> Result<Option<StoredServer>> {
        // PostgreSQL would answer some invalid names with an error, such as one with a NUL.
        if !is_server_name(name) {
            return Ok(None);
        }
        let query = sqlx::query_as(
            "SELECT * FROM servers WHERE user_id = $1 AND device_id = $2 AND name = $3",
        );
        let query = query.bind(user).bind(device).bind(name);
        Ok(query.fetch_optional(self.db()).await?)
    }

    /// Adds a server, or replaces the command and approval of the device's server of that name.
    pub async fn put_server(&mut self, new: NewServer<'_>) -> Result<StoredServer> {
        let name = new.name;
        if !is_server_name(name) {
            let rule = "use up to 64 letters, digits and hyphens";
            return Err(StoreError::Refused(format!(
                "{name:?} can't be a server's name: {rule}"
            )));
        }
        let texts = [Some(new.command), new.display_name, new.working_dir];
        let mut texts = texts
            .into_iter()
            .flatten()
            .chain(new.args.iter().map(String::as_str));
        if new.command.is_empty() || texts.any(|text| text.contains('\0')) {
            return Err(StoreError::Refused(
                "a server needs a command, and no text with a NUL in it".into(),
            ));
        }
        self.mark_changed(new.user).await?;
        let siblings =
            "SELECT COUNT(*) FROM servers WHERE user_id = $1 AND device_id = $2 AND name <> $3";
        let siblings = sqlx::query_scalar(siblings)
            .bind(new.user)
            .bind(new.device)
            .bind(name);
        let siblings: i64 = siblings.fetch_one(self.db()).await?;
        if siblings >= limit::SERVERS_PER_DEVICE as i64 {
            let most = limit::SERVERS_PER_DEVICE;
            return Err(StoreError::Refused(format!(
                "a device has at most {most} servers: remove one first"
            )));
        }
        let taken = sqlx::query_scalar(
            "SELECT slug FROM servers WHERE user_id = $1 AND (slug = $2 OR slug LIKE $3)",
        );
        let taken = taken.bind(new.user).bind(name).bind(format!("{name}-%"));
        let taken: Vec<String> = taken.fetch_all(self.db()).await?;
        let slug = super::unused(name, |slug| taken.iter().any(|taken| taken == slug));
        if self
            .server_named(new.user, new.device, name)
            .await?
            .is_none()
        {
            self.move_share_aside(new.user, &slug).await?;
            self.prepare_slug(new.user, &slug).await?;
        }
        let server = sqlx::query_as(
            "INSERT INTO servers (id, user_id, device_id, name, slug, display_name, command, args,
                                  working_dir, approved, enabled, created_at)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, 1, $11)
             ON CONFLICT (user_id, device_id, name) DO UPDATE SET display_name = $6, command = $7, args = $8,
                 working_dir = $9, approved = $10,
                 earlier_command = CASE WHEN $10 = 1 THEN NULL
                     WHEN servers.approved = 1 THEN servers.command ELSE servers.earlier_command END,
                 earlier_args = CASE WHEN $10 = 1 THEN '[]'
                     WHEN servers.approved = 1 THEN servers.args ELSE servers.earlier_args END
             RETURNING *",
        )
        // Small enough for JavaScript, since it is also the number of the device's request.
        .bind((u64::from_be_bytes(secret::random()) >> 11) as i64)
        .bind(new.user)
        .bind(new.device)
        .bind(name)
        .bind(slug)
        .bind(new.display_name)
        .bind(new.command)
        .bind(serde_json::Value::from(new.args).to_string())
        .bind(new.working_dir)
        .bind(i64::from(new.approved))
        .bind(now())
        .fetch_one(self.db())
        .await?;
        Ok(server)
    }

    /// Whether there was such a server.
    pub async fn remove_server(&mut self, user: &UserId, id: i64) -> Result<bool> {
        let query = sqlx::query("DELETE FROM servers WHERE user_id = $1 AND id = $2")
            .bind(user)
            .bind(id);
        let was_there = self.change(user, query).await?;
        self.trim_limits().await?;
        Ok(was_there)
    }

    pub async fn approve_server(&mut self, user: &UserId, id: i64) -> Result<bool> {
        let query = sqlx::query(
            "UPDATE servers SET approved = 1, earlier_command = NULL, earlier_args = '[]'
             WHERE user_id = $1 AND id = $2",
        );
        self.change(user, query.bind(user).bind(id)).await
    }

    /// Puts the command that was approved in the place of a changed one.
    pub async fn restore_server(&mut self, user: &UserId, id: i64) -> Result<bool> {
        let query = sqlx::query(
            "UPDATE servers SET command = earlier_command, args = earlier_args, approved = 1,
                 earlier_command = NULL, earlier_args = '[]'
             WHERE user_id = $1 AND id = $2 AND earlier_command IS NOT NULL",
        );
        self.change(user, query.bind(user).bind(id)).await
    }

    pub async fn enable_server(&mut self, user: &UserId, id: i64, enabled: bool) -> Result<bool> {
        let query = sqlx::query("UPDATE servers SET enabled = $3 WHERE user_id = $1 AND id = $2");
        self.change(user, query.bind(user).bind(id).bind(i64::from(enabled)))
            .await
    }
}
