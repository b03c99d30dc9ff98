//! The devices that users have enrolled.

use sqlx::FromRow;

use super::Edit;
use super::columns::Flag;
use super::{Result, Store};
use crate::ids::{DeviceId, UserId};

#[derive(FromRow)]
pub struct Device {
    pub id: DeviceId,
    pub label: String,
    pub hostname: String,
    pub os: String,
    pub client_version: String,
    /// When its tunnel last opened.
    pub connected_at: Option<i64>,
    /// False once it has logged out.
    #[sqlx(try_from = "Flag")]
    pub has_key: bool,
}

impl Store {
    pub async fn devices(&self, user: &UserId) -> Result<Vec<Device>> {
        let query = sqlx::query_as(
"SELECT id, label, hostname, os, client_version, connected_at,
                 (SELECT COUNT(*) FROM tokens WHERE user_id = $1 AND device_id = devices.id) AS has_key
             FROM devices WHERE user_id = $1 ORDER BY id",
        );
        Ok(query.bind(user).fetch_all(&self.pool).await?)
    }
}

impl Edit {
    pub async fn has_device(&mut self, user: &UserId, id: &DeviceId) -> Result<bool> {
        let query = sqlx::query("SELECT id FROM devices WHERE user_id = $1 AND id = $2");
        Ok(query
            .bind(user)
            .bind(id)
            .fetch_optional(self.db())
            .await?
            .is_some())
    }

    /// Removes a device with its keys and servers. Returns whether there was one.
    pub async fn remove_device(&mut self, user: &UserId, id: &DeviceId) -> Result<bool> {
        let query = sqlx::query("DELETE FROM devices WHERE user_id = $1 AND id = $2")
            .bind(user)
            .bind(id);
        self.change(user, query).await
    }
}
