//! When credentials were last used, and devices last connected.

use sqlx::AssertSqlSafe;

use super::{Result, Store, now};
use crate::ids::{DeviceId, HolderId, UserId};

/// Rows for each statement, so that other writers get their turn.
const BATCH: usize = 200;

impl Store {
    pub async fn note_used(&self, holders: &[HolderId]) -> Result<()> {
        for batch in holders.chunks(BATCH) {
            let parameters = Vec::from_iter((0..batch.len()).map(|n| format!("${}", n + 2)));
            let parameters = parameters.join(", ");
            for table in ["tokens", "grants"] {
                // Nothing but our own words and numbers goes into this statement.
                let update = format!("UPDATE {table} SET used_at = $1 WHERE id IN ({parameters})");
                let mut query = sqlx::query(AssertSqlSafe(update)).bind(now());
                for holder in batch {
                    query = query.bind(holder);
                }
                query.execute(&self.pool).await?;
            }
        }
        Ok(())
    }

    /// The device of `broker up` is left out. It lives as long as its gateway, and an idle laptop
    /// should not have to write to its disk.
    pub async fn note_seen(&self, devices: &[(UserId, DeviceId)]) -> Result<()> {
        for batch in devices.chunks(BATCH) {
            let pair = |n: usize| format!("user_id = ${} AND id = ${}", 2 * n + 2, 2 * n + 3);
            let pairs = Vec::from_iter((0..batch.len()).map(pair)).join(" OR ");
            // Nothing but our own words and numbers goes into this statement.
            let update =
                format!("UPDATE devices SET seen_at = $1 WHERE follows_policy = 0 AND ({pairs})");
            let mut query = sqlx::query(AssertSqlSafe(update)).bind(now());
            for (user, device) in batch {
                query = query.bind(user).bind(device);
            }
            query.execute(&self.pool).await?;
        }
        Ok(())
    }

    /// How many devices all users have, and those of them that may have been connected since then.
    pub async fn devices_seen_since(&self, time: i64) -> Result<(i64, Vec<(UserId, DeviceId)>)> {
        let all = sqlx::query_scalar("SELECT COUNT(*) FROM devices");
        let seen = sqlx::query_as(
            "SELECT user_id, id FROM devices
             WHERE seen_at >= $1 OR connected_at >= $1 OR follows_policy = 1",
        );
        Ok((
            all.fetch_one(&self.pool).await?,
            seen.bind(time).fetch_all(&self.pool).await?,
        ))
    }
}
