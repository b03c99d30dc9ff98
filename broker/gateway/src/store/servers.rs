//! The servers that are wanted on each device.

use broker_schema::{Server, limit};
use broker_text::name::is_server_name;
use broker_text::shell_word;
use sqlx::Row;
use sqlx::any::AnyRow;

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

#[derive(Clone, PartialEq)]
pub struct StoredServer {
    pub id: i64,
    pub user: UserId,
    pub device: DeviceId,
    /// What the device calls it.
    pub name: String,
    /// What clients call it: unique among the user's servers.
    pub slug: Slug,
    pub display_name: Option<String>,
    pub command: String,
    pub args: Vec<String>,
    pub working_dir: Option<String>,
    pub approved: bool,
    pub enabled: bool,
}

impl StoredServer {
    pub fn from_row(row: &AnyRow) -> Result<Self> {
        let args = serde_json::from_str(&row.try_get::<String, _>("args")?);
        Ok(Self {
            id: row.try_get("id")?,
            user: row.try_get("user_id")?,
            device: row.try_get("device_id")?,
            name: row.try_get("name")?,
            slug: row.try_get("slug")?,
            display_name: row.try_get("display_name")?,
            command: row.try_get("command")?,
            args: args.map_err(|error| sqlx::Error::Decode(error.into()))?,
            working_dir: row.try_get("working_dir")?,
            approved: row.try_get::<i64, _>("approved")? != 0,
            enabled: row.try_get::<i64, _>("enabled")? != 0,
        })
    }

    /// As it would be typed in a shell.
    pub fn command_line(&self) -> String {
        let words: Vec<_> = std::iter::once(&self.command)
            .chain(&self.args)
            .map(|w| shell_word(w))
            .collect();
        words.join(" ")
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

impl Store {
    /// Adds a server, or replaces the command and approval of the device's server of that name.
    pub async fn put_server(&self, new: NewServer<'_>) -> Result<StoredServer> {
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
        let mut edit = self.edit(new.user).await?;
        let siblings =
            "SELECT COUNT(*) FROM servers WHERE user_id = $1 AND device_id = $2 AND name <> $3";
        let siblings = sqlx::query_scalar(siblings)
            .bind(new.user)
            .bind(new.device)
            .bind(name);
        let siblings: i64 = siblings.fetch_one(&mut *edit).await?;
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
        let taken: Vec<String> = taken.fetch_all(&mut *edit).await?;
        let slug = super::unused(name, |slug| taken.iter().any(|taken| taken == slug));
        let row = sqlx::query(
            "INSERT INTO servers (id, user_id, device_id, name, slug, display_name, command, args,
                                  working_dir, approved, enabled, created_at)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, 1, $11)
             ON CONFLICT (user_id, device_id, name) DO UPDATE SET display_name = $6, command = $7, args = $8,
                 working_dir = $9, approved = $10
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
        .fetch_one(&mut *edit)
        .await?;
        edit.commit().await?;
        StoredServer::from_row(&row)
    }

    /// Whether there was such a server.
    pub async fn remove_server(&self, user: &UserId, id: i64) -> Result<bool> {
        let query = sqlx::query("DELETE FROM servers WHERE user_id = $1 AND id = $2")
            .bind(user)
            .bind(id);
        self.change(user, query).await
    }

    /// Approves the server only if it still is as the admin saw it: a device may replace its request.
    pub async fn approve_server(&self, user: &UserId, seen: &StoredServer) -> Result<bool> {
        let query = sqlx::query(
            "UPDATE servers SET approved = 1 WHERE user_id = $1 AND id = $2 AND command = $3 AND args = $4
             AND COALESCE(working_dir, '') = $5",
        )
        .bind(user)
        .bind(seen.id)
        .bind(&seen.command)
        .bind(serde_json::Value::from(&*seen.args).to_string())
        .bind(seen.working_dir.as_deref().unwrap_or_default());
        self.change(user, query).await
    }

    pub async fn enable_server(&self, user: &UserId, id: i64, enabled: bool) -> Result<bool> {
        let query = sqlx::query("UPDATE servers SET enabled = $3 WHERE user_id = $1 AND id = $2");
        self.change(user, query.bind(user).bind(id).bind(i64::from(enabled)))
            .await
    }

    pub async fn server(&self, id: i64) -> Result<Option<StoredServer>> {
        let row = sqlx::query("SELECT * FROM servers WHERE id = $1")
            .bind(id)
            .fetch_optional(&self.pool)
            .await?;
        row.as_ref().map(StoredServer::from_row).transpose()
    }

    pub async fn server_named(
        &self,
        user: &UserId,
        device: &DeviceId,
        name: &str,
    ) -> Result<Option<StoredServer>> {
        let query = sqlx::query(
            "SELECT * FROM servers WHERE user_id = $1 AND device_id = $2 AND name = $3",
        );
        // PostgreSQL takes a NUL for an error, and no name has one.
        let query = query.bind(user).bind(device).bind(name.replace('\0', " "));
        query
            .fetch_optional(&self.pool)
            .await?
            .as_ref()
            .map(StoredServer::from_row)
            .transpose()
    }

    /// The requests that have waited longest for an admin, each with its user's name.
    pub async fn pending_servers(&self) -> Result<Vec<(String, StoredServer)>> {
        let query = sqlx::query(
            "SELECT servers.*, users.name AS owner FROM servers JOIN users ON users.id = user_id
             WHERE approved = 0 ORDER BY servers.created_at, servers.id LIMIT 100",
        );
        let rows = query.fetch_all(&self.pool).await?;
        rows.iter()
            .map(|row| Ok((row.try_get("owner")?, StoredServer::from_row(row)?)))
            .collect()
    }

    /// A user's servers, approved or not, in the order of their slugs.
    pub async fn servers(
        &self,
        user: &UserId,
        device: Option<&DeviceId>,
    ) -> Result<Vec<StoredServer>> {
        let query = match device {
            Some(device) => {
                sqlx::query("SELECT * FROM servers WHERE user_id = $2 AND device_id = $1")
                    .bind(device)
            }
            None => sqlx::query("SELECT * FROM servers WHERE user_id = $1"),
        };
        let rows = query.bind(user).fetch_all(&self.pool).await?;
        let mut servers = rows
            .iter()
            .map(StoredServer::from_row)
            .collect::<Result<Vec<_>>>()?;
        // Here, because the two databases collate differently.
        servers.sort_by(|a, b| a.slug.cmp(&b.slug));
        Ok(servers)
    }
}
