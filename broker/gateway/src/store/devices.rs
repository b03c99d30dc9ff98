//! The devices that users have enrolled.

use std::time::Duration;

use sqlx::FromRow;

use super::Edit;
use super::columns::Flag;
use super::pool::Connection;
use super::{Result, Store};
use crate::ids::{DeviceId, UserId};

#[derive(FromRow)]
pub struct Device {
    pub id: DeviceId,
    pub label: String,
    pub hostname: String,
    pub os: String,
    pub client_version: String,
    /// When it was last connected, to within a minute.
    pub seen_at: Option<i64>,
    /// False once it has logged out.
    #[sqlx(try_from = "Flag")]
    pub has_key: bool,
    /// It is the device of `broker up`, which copies its servers from its policy at each start.
    #[sqlx(try_from = "Flag")]
    pub follows_policy: bool,
    /// The server that was given on the command line of `broker up`, and is in no policy.
    pub temporary_server: Option<String>,
}

impl Device {
    /// How often `seen_at` is written while it is connected.
    pub const SEEN_INTERVAL: Duration = Duration::from_mins(1);
}

/// The user's devices: the one with this id, or with `None` all.
async fn select(db: &mut Connection, user: &UserId, id: Option<&DeviceId>) -> Result<Vec<Device>> {
    let query = sqlx::query_as(
        "SELECT id, label, hostname, os, client_version, follows_policy, temporary_server,
             CASE WHEN seen_at > connected_at THEN seen_at ELSE connected_at END AS seen_at,
             (SELECT COUNT(*) FROM tokens WHERE user_id = $1 AND device_id = devices.id) AS has_key
         FROM devices WHERE user_id = $1 AND id = COALESCE($2, id) ORDER BY id",
    );
    Ok(query.bind(user).bind(id).fetch_all(db).await?)
}

impl Store {
    pub async fn devices(&self, user: &UserId) -> Result<Vec<Device>> {
        select(&mut self.pool.acquire().await?, user, None).await
    }

    pub async fn device(&self, user: &UserId, id: &DeviceId) -> Result<Option<Device>> {
        let mut connection = self.pool.acquire().await?;
        Ok(select(&mut connection, user, Some(id)).await?.pop())
    }
}

impl Edit {
    pub async fn device(&mut self, user: &UserId, id: &DeviceId) -> Result<Option<Device>> {
        Ok(select(self.db(), user, Some(id)).await?.pop())
    }

    /// Marks a device as that of `broker up`.
    pub async fn follow_policy(
        &mut self,
        user: &UserId,
        id: &DeviceId,
        temporary_server: Option<&str>,
    ) -> Result<bool> {
        let query = sqlx::query(
            "UPDATE devices SET follows_policy = 1, temporary_server = $3 WHERE user_id = $1 AND id = $2",
        );
        let query = query.bind(user).bind(id).bind(temporary_server);
        self.change(user, query).await
    }

    /// Removes a device with its keys and servers. Returns whether there was one.
    pub async fn remove_device(&mut self, user: &UserId, id: &DeviceId) -> Result<bool> {
        let query = sqlx::query("DELETE FROM devices WHERE user_id = $1 AND id = $2")
            .bind(user)
            .bind(id);
        let was_there = self.change(user, query).await?;
        self.trim_limits().await?;
        Ok(was_there)
    }
}
