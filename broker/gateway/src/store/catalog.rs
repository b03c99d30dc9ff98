//! The catalog: servers that an admin has described and approved once, for any member to add.

use broker_text::withheld;
use serde::{Deserialize, Serialize};
use sqlx::FromRow;

use super::pool::Connection;
use super::servers::command_line;
use super::{Edit, Result, Store};
use crate::ids::{DeviceId, UserId};
use crate::secret;

/// Devices are sent this JSON, and the store keeps it, so it can only be added to.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CatalogEntry {
    pub name: String,
    pub description: String,
    pub command: String,
    pub args: Vec<String>,
    /// The names of the values that each member gives it on their device.
    pub secrets: Vec<String>,
    /// These three are grants, and only suggestions: a device's owner decides.
    pub read: Vec<String>,
    pub write: Vec<String>,
    pub hosts: Vec<String>,
}

/// A server that was added from an entry.
#[derive(FromRow)]
pub struct CatalogUse {
    pub server_id: i64,
    pub server_name: String,
    #[sqlx(rename = "device_id")]
    pub device: DeviceId,
    pub entry: String,
    pub version: String,
}

impl CatalogEntry {
    /// Changes with all that a device would act on, which the description is not.
    pub fn version(&self) -> String {
        let parts = serde_json::json!([
            self.command,
            self.args,
            self.secrets,
            self.read,
            self.write,
            self.hosts
        ]);
        secret::hash(&parts.to_string())
    }

    pub fn command_line(&self) -> String {
        command_line(&self.command, &self.args)
    }

    /// Whether a device that asks for this command asks for the entry's. It may withhold an argument with
    /// a `~`, which it has expanded to a path of its owner's, and no other.
    pub fn is_requested_by(&self, command: &str, args: &[String]) -> bool {
        let mut pairs = args.iter().zip(&self.args);
        command == self.command
            && withheld::all_stand_for(args, &self.args)
            && pairs.all(|(asked, own)| asked == own || own.contains('~'))
    }
}

async fn entries(db: &mut Connection) -> Result<Vec<CatalogEntry>> {
    let rows: Vec<String> = sqlx::query_scalar("SELECT definition FROM catalog")
        .fetch_all(db)
        .await?;
    let mut entries = Vec::<CatalogEntry>::new();
    for json in rows {
        entries
            .push(serde_json::from_str(&json).map_err(|error| sqlx::Error::Decode(error.into()))?);
    }
    // Sorted here, because the two databases collate differently.
    entries.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(entries)
}

impl Store {
    pub async fn catalog(&self) -> Result<Vec<CatalogEntry>> {
        entries(&mut self.pool.acquire().await?).await
    }

    /// On all of a user's devices.
    pub async fn catalog_uses(&self, user: &UserId) -> Result<Vec<CatalogUse>> {
        let query = sqlx::query_as(
            "SELECT server_id, name AS server_name, device_id, entry, version
             FROM catalog_uses JOIN servers ON id = server_id WHERE user_id = $1 ORDER BY slug",
        );
        Ok(query.bind(user).fetch_all(&self.pool).await?)
    }
}

impl Edit {
    pub async fn catalog(&mut self) -> Result<Vec<CatalogEntry>> {
        entries(self.db()).await
    }

    /// Adds an entry or replaces the one of its name. No server changes.
    pub async fn put_catalog_entry(&mut self, entry: &CatalogEntry) -> Result<()> {
        let query = sqlx::query(
            "INSERT INTO catalog VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET definition = $2",
        );
        query
            .bind(&entry.name)
            .bind(serde_json::json!(entry).to_string())
            .execute(self.db())
            .await?;
        Ok(())
    }

    /// The servers that were added from it stay.
    pub async fn remove_catalog_entry(&mut self, entry: &CatalogEntry) -> Result<()> {
        let query = sqlx::query("DELETE FROM catalog WHERE name = $1");
        query.bind(&entry.name).execute(self.db()).await?;
        Ok(())
    }

    pub async fn record_catalog_use(&mut self, server: i64, entry: &CatalogEntry) -> Result<()> {
        let query = sqlx::query(
            "INSERT INTO catalog_uses VALUES ($1, $2, $3)
             ON CONFLICT (server_id) DO UPDATE SET entry = $2, version = $3",
        );
        query
            .bind(server)
            .bind(&entry.name)
            .bind(entry.version())
            .execute(self.db())
            .await?;
        Ok(())
    }
}
