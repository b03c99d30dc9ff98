//! What the relay keeps: where devices are, servers' handshakes, and clients' sessions.

use std::collections::HashMap;

use super::{Result, Store, now};

/// A user's least recently used sessions past this many are ended.
const SESSIONS_PER_USER: i64 = 10_000;

/// What a device says of itself.
pub struct Hello {
    pub label: String,
    pub hostname: String,
    pub os: String,
    pub client_version: String,
}

pub struct StoredSession {
    pub user: String,
    pub holder: String,
    pub endpoint: String,
    pub state: String,
    /// Rises with each change of `state`.
    pub version: i64,
}

impl Store {
    /// Returns the connection's number, unless the device has been removed.
    ///
    /// One that was moving stays so for a moment, until every replica can have heard where it is.
    pub async fn device_connected(
        &self,
        user: &str,
        device: &str,
        hello: &Hello,
        replica: &str,
    ) -> Result<Option<i64>> {
        let mut query = sqlx::query_scalar(
            "UPDATE devices SET label = CASE WHEN $1 = '' THEN label ELSE $1 END, hostname = $2, os = $3,
                 client_version = $4, connected_at = $5, replica = $6, connection = connection + 1,
                 moving_until = CASE WHEN moving_until > $5 THEN $5 + 3 ELSE 0 END
             WHERE user_id = $7 AND id = $8 RETURNING connection",
        );
        for text in [&hello.label, &hello.hostname, &hello.os, &hello.client_version] {
            query = query.bind(text.chars().filter(|c| !c.is_control()).take(255).collect::<String>());
        }
        Ok(query.bind(now()).bind(replica).bind(user).bind(device).fetch_all(&self.pool).await?.pop())
    }

    /// The newest connection's number and replica, and until when the device is on its way back.
    pub async fn device_whereabouts(
        &self,
        user: &str,
        device: &str,
    ) -> Result<Option<(i64, Option<String>, i64)>> {
        let query = sqlx::query_as(
            "SELECT connection, replica, moving_until FROM devices WHERE user_id = $1 AND id = $2",
        );
        Ok(query.bind(user).bind(device).fetch_optional(&self.pool).await?)
    }

    /// Says that a device which `replica` is sending away should be back by `until`.
    pub async fn device_moving(&self, user: &str, device: &str, replica: &str, until: i64) -> Result<()> {
        let query = sqlx::query(
            "UPDATE devices SET moving_until = $1 WHERE user_id = $2 AND id = $3 AND replica = $4",
        );
        query.bind(until).bind(user).bind(device).bind(replica).execute(&self.pool).await?;
        Ok(())
    }

    /// For each of a device's servers, by id: how it was launched, and what is remembered of it.
    pub async fn handshakes(&self, user: &str, device: &str) -> Result<HashMap<i64, (String, String)>> {
        let query = sqlx::query_as(
            "SELECT id, launch, memory FROM handshakes JOIN servers ON id = server_id
             WHERE user_id = $1 AND device_id = $2",
        );
        let rows: Vec<(i64, String, String)> = query.bind(user).bind(device).fetch_all(&self.pool).await?;
        Ok(rows.into_iter().map(|(id, launch, memory)| (id, (launch, memory))).collect())
    }

    pub async fn put_handshake(&self, server: i64, launch: &str, memory: &str) -> Result<()> {
        let query = sqlx::query(
            "INSERT INTO handshakes SELECT id, $2, $3 FROM servers WHERE id = $1
             ON CONFLICT (server_id) DO UPDATE SET launch = $2, memory = $3",
        );
        query.bind(server).bind(launch).bind(memory).execute(&self.pool).await?;
        Ok(())
    }

    pub async fn add_session(&self, id: &str, session: &StoredSession) -> Result<()> {
        sqlx::query("INSERT INTO mcp_sessions VALUES ($1, $2, $3, $4, $5, $6, $7)")
            .bind(id)
            .bind(&session.user)
            .bind(&session.holder)
            .bind(&session.endpoint)
            .bind(&session.state)
            .bind(session.version)
            .bind(now())
            .execute(&self.pool)
            .await?;
        Ok(())
    }

    pub async fn session(&self, id: &str) -> Result<Option<StoredSession>> {
        let query = sqlx::query_as(
            "SELECT user_id, holder, endpoint, state, version FROM mcp_sessions WHERE id = $1",
        );
        let row = query.bind(id).fetch_optional(&self.pool).await?;
        Ok(row.map(|(user, holder, endpoint, state, version)| StoredSession {
            user,
            holder,
            endpoint,
            state,
            version,
        }))
    }

    /// Returns false if the session is no longer at `version`.
    pub async fn change_session(&self, id: &str, version: i64, state: &str) -> Result<bool> {
        let query = sqlx::query(
            "UPDATE mcp_sessions SET state = $1, version = $2 + 1 WHERE id = $3 AND version = $2",
        );
        Ok(query.bind(state).bind(version).bind(id).execute(&self.pool).await?.rows_affected() > 0)
    }

    pub async fn session_used(&self, id: &str) -> Result<()> {
        sqlx::query("UPDATE mcp_sessions SET used_at = $1 WHERE id = $2")
            .bind(now())
            .bind(id)
            .execute(&self.pool)
            .await?;
        Ok(())
    }

    pub async fn remove_session(&self, id: &str) -> Result<()> {
        sqlx::query("DELETE FROM mcp_sessions WHERE id = $1").bind(id).execute(&self.pool).await?;
        Ok(())
    }

    pub async fn expire_sessions(&self, unused_since: i64) -> Result<()> {
        let query = sqlx::query(
            "DELETE FROM mcp_sessions WHERE id IN (
                 SELECT id FROM (
                     SELECT id, used_at, ROW_NUMBER() OVER (PARTITION BY user_id ORDER BY used_at DESC) AS place
                     FROM mcp_sessions
                 ) AS ranked WHERE used_at < $1 OR place > $2
             )",
        );
        query.bind(unused_since).bind(SESSIONS_PER_USER).execute(&self.pool).await?;
        Ok(())
    }
}
