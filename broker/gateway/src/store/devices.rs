//! The devices that users have enrolled.

use sqlx::Row;

use super::{Result, Store};
use crate::ids::{DeviceId, UserId};

pub struct Device {
    pub id: DeviceId,
    pub label: String,
    pub hostname: String,
    pub os: String,
    pub client_version: String,
    /// When its tunnel last opened.
    pub connected_at: Option<i64>,
    /// False once it has logged out.
    pub has_key: bool,
}

impl Store {
    pub async fn devices(&self, user: &UserId) -> Result<Vec<Device>> {
        let query = sqlx::query(
            "SELECT id, label, hostname, os, client_version, connected_at,
                 (SELECT COUNT(*) FROM tokens WHERE user_id = $1 AND device_id = devices.id) AS keys
             FROM devices WHERE user_id = $1 ORDER BY id",
        );
        let rows = query.bind(user).fetch_all(&self.pool).await?;
        let devices = rows.iter().map(|row| {
            Ok(Device {
                id: row.try_get("id")?,
                label: row.try_get("label")?,
                hostname: row.try_get("hostname")?,
                os: row.try_get("os")?,
                client_version: row.try_get("client_version")?,
                connected_at: row.try_get("connected_at")?,
                has_key: row.try_get::<i64, _>("keys")? > 0,
            })
        });
        devices.collect()
    }

    /// Removes a device with its keys and servers. Returns whether there was one.
    pub async fn remove_device(&self, user: &UserId, id: &DeviceId) -> Result<bool> {
        let query = sqlx::query("DELETE FROM devices WHERE user_id = $1 AND id = $2")
            .bind(user)
            .bind(id);
        self.change(user, query).await
    }
}
