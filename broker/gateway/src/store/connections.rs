//! Where each device is connected.

use broker_schema::KnownServers;

use super::{Result, Store, now};
use crate::ids::{DeviceId, UserId};

/// What a device says of itself.
pub struct Hello {
    pub label: String,
    pub hostname: String,
    pub os: String,
    pub client_version: String,
}

pub struct DeviceLocation {
    /// The number of the newest connection.
    pub connection: i64,
    /// The replica that took it.
    pub replica: Option<String>,
    /// A stopping gateway has sent the device away, and it should be back soon.
    pub moving: bool,
}

impl Store {
    /// Returns the connection's number, unless the device has been removed.
    ///
    /// A device that was moving stays marked so for 3 s more. Until the notice of its arrival
    /// reaches another replica, calls there must go on waiting rather than fail.
    pub async fn device_connected(
        &self,
        user: &UserId,
        device: &DeviceId,
        hello: &Hello,
        replica: &str,
    ) -> Result<Option<i64>> {
        let mut query = sqlx::query_scalar(
            "UPDATE devices SET label = CASE WHEN $1 = '' THEN label ELSE $1 END, hostname = $2, os = $3,
                 client_version = $4, connected_at = $5, replica = $6, connection = connection + 1,
                 moving_until = CASE WHEN moving_until > $5 THEN $5 + 3 ELSE 0 END
             WHERE user_id = $7 AND id = $8 RETURNING connection",
        );
        for text in [
            &hello.label,
            &hello.hostname,
            &hello.os,
            &hello.client_version,
        ] {
            query = query.bind(
                text.chars()
                    .filter(|c| !c.is_control())
                    .take(255)
                    .collect::<String>(),
            );
        }
        Ok(query
            .bind(now())
            .bind(replica)
            .bind(user)
            .bind(device)
            .fetch_all(&self.pool)
            .await?
            .pop())
    }

    pub async fn device_location(
        &self,
        user: &UserId,
        device: &DeviceId,
    ) -> Result<Option<DeviceLocation>> {
        let query = sqlx::query_as(
            "SELECT connection, replica, moving_until FROM devices WHERE user_id = $1 AND id = $2",
        );
        let row: Option<(_, _, i64)> = query
            .bind(user)
            .bind(device)
            .fetch_optional(&self.pool)
            .await?;
        Ok(row.map(|(connection, replica, until)| DeviceLocation {
            connection,
            replica,
            moving: until > now(),
        }))
    }

    /// The servers that the device may have values for, as last given to [`Self::set_known_servers`].
    pub async fn known_servers(&self, user: &UserId, device: &DeviceId) -> Result<KnownServers> {
        let query =
            sqlx::query_scalar("SELECT known_servers FROM devices WHERE user_id = $1 AND id = $2");
        let json: Option<String> = query
            .bind(user)
            .bind(device)
            .fetch_optional(&self.pool)
            .await?;
        Ok(json
            .and_then(|json| serde_json::from_str(&json).ok())
            .unwrap_or_default())
    }

    pub async fn set_known_servers(
        &self,
        user: &UserId,
        device: &DeviceId,
        known: &KnownServers,
    ) -> Result<()> {
        let query =
            sqlx::query("UPDATE devices SET known_servers = $1 WHERE user_id = $2 AND id = $3");
        let json = serde_json::to_string(known).expect("its keys are strings");
        query
            .bind(json)
            .bind(user)
            .bind(device)
            .execute(&self.pool)
            .await?;
        Ok(())
    }

    /// Says that a device which `replica` is sending away should be back by `until`.
    pub async fn device_moving(
        &self,
        user: &UserId,
        device: &DeviceId,
        replica: &str,
        until: i64,
    ) -> Result<()> {
        let query = sqlx::query(
            "UPDATE devices SET moving_until = $1 WHERE user_id = $2 AND id = $3 AND replica = $4",
        );
        query
            .bind(until)
            .bind(user)
            .bind(device)
            .bind(replica)
            .execute(&self.pool)
            .await?;
        Ok(())
    }
}
