//! What running servers said when they were opened, since they may refuse to say it twice.

use std::collections::HashMap;

use super::{Result, Store};
use crate::ids::{DeviceId, UserId};

#[derive(Default, PartialEq)]
pub struct StoredHandshake {
    /// A hash of the server's description and, if its process has an id, a space and that id.
    pub launch: String,
    /// A [`broker_mcp::Memory`], as JSON.
    pub memory: String,
}

impl Store {
    /// By the ids of a device's servers.
    pub async fn handshakes(
        &self,
        user: &UserId,
        device: &DeviceId,
    ) -> Result<HashMap<i64, StoredHandshake>> {
        let query = sqlx::query_as(
            "SELECT id, launch, memory FROM handshakes JOIN servers ON id = server_id
             WHERE user_id = $1 AND device_id = $2",
        );
        let rows: Vec<(i64, String, String)> =
            query.bind(user).bind(device).fetch_all(&self.pool).await?;
        Ok(rows
            .into_iter()
            .map(|(id, launch, memory)| (id, StoredHandshake { launch, memory }))
            .collect())
    }

    pub async fn put_handshake(&self, server: i64, launch: &str, memory: &str) -> Result<()> {
        let query = sqlx::query(
            "INSERT INTO handshakes SELECT id, $2, $3 FROM servers WHERE id = $1
             ON CONFLICT (server_id) DO UPDATE SET launch = $2, memory = $3",
        );
        query
            .bind(server)
            .bind(launch)
            .bind(memory)
            .execute(&self.pool)
            .await?;
        Ok(())
    }
}
