//! What servers have said of themselves, and what is known of their running processes. `devices` gives
//! these texts their meaning.

use std::collections::HashMap;

use super::{Result, Store};
use crate::ids::{DeviceId, UserId};

/// Each is empty if nothing is stored.
#[derive(Default)]
pub struct StoredMemory {
    /// A hash of the description for which `memory` holds.
    pub launch: String,
    pub memory: String,
    pub lists: String,
}

impl Store {
    /// By the ids of a device's servers.
    pub async fn memories(
        &self,
        user: &UserId,
        device: &DeviceId,
    ) -> Result<HashMap<i64, StoredMemory>> {
        let query = sqlx::query_as(
            "SELECT id, COALESCE(launch, ''), COALESCE(memory, ''), COALESCE(lists, '') FROM servers
             LEFT JOIN handshakes ON id = handshakes.server_id
             LEFT JOIN server_lists ON id = server_lists.server_id
             WHERE user_id = $1 AND device_id = $2",
        );
        let rows: Vec<(i64, String, String, String)> =
            query.bind(user).bind(device).fetch_all(&self.pool).await?;
        let mut memories = HashMap::new();
        for (id, launch, memory, lists) in rows {
            let stored = StoredMemory {
                launch,
                memory,
                lists,
            };
            memories.insert(id, stored);
        }
        Ok(memories)
    }

    pub async fn put_memory(&self, server: i64, launch: &str, memory: &str) -> Result<()> {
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

    pub async fn put_lists(&self, server: i64, lists: &str) -> Result<()> {
        let query = sqlx::query(
            "INSERT INTO server_lists SELECT id, $2 FROM servers WHERE id = $1
             ON CONFLICT (server_id) DO UPDATE SET lists = $2",
        );
        query.bind(server).bind(lists).execute(&self.pool).await?;
        Ok(())
    }
}
