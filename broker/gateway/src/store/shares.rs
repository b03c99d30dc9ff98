//! Servers that their owners offer to other users, and the offers that those have accepted.

use std::collections::BTreeSet;

use sqlx::FromRow;

use super::columns::OptionalJsonSet;
use super::pool::Connection;
use super::{Edit, Result, Store, StoredServer, unused};
use crate::ids::{Slug, UserId};

/// With a suffix, a share's slug stays below the length at which merged names cut slugs. So its tools' names
/// can never begin as those of one of the user's own servers do.
const OWNER_IN_SLUG: usize = 12;
const NAME_IN_SLUG: usize = 21;

/// `None` is the whole server.
pub type SharedTools = Option<BTreeSet<String>>;

/// A share as the server's owner sees it.
#[derive(FromRow)]
pub struct Share {
    /// This and the next are absent for a share with everyone.
    pub user_id: Option<UserId>,
    pub user_name: Option<String>,
    #[sqlx(try_from = "OptionalJsonSet")]
    pub tools: SharedTools,
}

/// A share as a colleague sees it.
#[derive(FromRow)]
pub struct OfferedShare {
    #[sqlx(flatten)]
    pub server: StoredServer,
    pub owner_name: String,
    #[sqlx(try_from = "OptionalJsonSet")]
    pub tools: SharedTools,
    /// What their clients call it, once they have accepted it.
    pub accepted_as: Option<Slug>,
}

/// What a device knows a user by, for one server. It stays the same, so that a colleague with whom the
/// server is shared again finds their home as they left it.
fn colleague_id(server: i64, user: &UserId) -> String {
    let hash = ring::digest::digest(&ring::digest::SHA256, format!("{server} {user}").as_bytes());
    hash.as_ref()[..8]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

impl OfferedShare {
    pub fn colleague_id(&self, user: &UserId) -> String {
        colleague_id(self.server.id, user)
    }

    /// Such as `alice--files`. An address gives only what is before its `@`.
    fn wanted_slug(&self) -> String {
        let before_at = self.owner_name.chars().take_while(|it| *it != '@');
        let letters = before_at.filter(char::is_ascii_alphanumeric);
        let owner = String::from_iter(letters.take(OWNER_IN_SLUG)).to_lowercase();
        let owner = if owner.is_empty() { "shared" } else { &owner };
        format!("{owner}--{:.NAME_IN_SLUG$}", self.server.slug)
    }
}

async fn offered_to(db: &mut Connection, user: &UserId) -> Result<Vec<OfferedShare>> {
    let query = sqlx::query_as(
        "SELECT servers.*, users.name AS owner_name, tools, accepted.slug AS accepted_as
         FROM shares JOIN servers ON servers.id = shares.server_id JOIN users ON users.id = servers.user_id
         LEFT JOIN accepted_shares AS accepted ON accepted.server_id = servers.id AND accepted.user_id = $1
         WHERE servers.user_id <> $1 AND (shares.user_id = $1 OR shares.user_id IS NULL AND NOT EXISTS
             (SELECT 1 FROM shares AS own WHERE own.server_id = servers.id AND own.user_id = $1))
         ORDER BY users.name, servers.slug",
    );
    Ok(query.bind(user).fetch_all(db).await?)
}

impl Store {
    /// Accepted or not.
    pub async fn shares_offered_to(&self, user: &UserId) -> Result<Vec<OfferedShare>> {
        offered_to(&mut self.pool.acquire().await?, user).await
    }

    pub async fn shares_of(&self, server: i64) -> Result<Vec<Share>> {
        let query = sqlx::query_as(
            "SELECT user_id, name AS user_name, tools FROM shares LEFT JOIN users ON users.id = user_id
             WHERE server_id = $1 ORDER BY COALESCE(name, '')",
        );
        Ok(query.bind(server).fetch_all(&self.pool).await?)
    }

    /// The users who have accepted the server.
    pub async fn colleagues(&self, server: i64) -> Result<Vec<UserId>> {
        let query = sqlx::query_scalar("SELECT user_id FROM accepted_shares WHERE server_id = $1");
        Ok(query.bind(server).fetch_all(&self.pool).await?)
    }

    /// Those of them who may have an instance, as its device knows them. A suspended account may not.
    pub async fn colleague_ids(&self, server: i64) -> Result<Vec<String>> {
        let query = sqlx::query_scalar(
            "SELECT user_id FROM accepted_shares WHERE server_id = $1
             EXCEPT SELECT user_id FROM identities WHERE suspended = 1",
        );
        let users: Vec<UserId> = query.bind(server).fetch_all(&self.pool).await?;
        Ok(users
            .iter()
            .map(|user| colleague_id(server, user))
            .collect())
    }
}

impl Edit {
    /// `with` is absent for everyone. It replaces an earlier share with the same.
    pub async fn share(
        &mut self,
        server: &StoredServer,
        with: Option<&UserId>,
        tools: &SharedTools,
    ) -> Result<()> {
        self.delete_share(server, with).await?;
        let tools = tools
            .as_ref()
            .map(|tools| serde_json::json!(tools).to_string());
        let query = sqlx::query("INSERT INTO shares VALUES ($1, $2, $3)");
        query
            .bind(server.id)
            .bind(with)
            .bind(tools)
            .execute(self.db())
            .await?;
        Ok(())
    }

    /// Returns whether there was such a share.
    pub async fn unshare(&mut self, server: &StoredServer, with: Option<&UserId>) -> Result<bool> {
        let was_shared = self.delete_share(server, with).await?;
        let query = sqlx::query(
            "DELETE FROM accepted_shares WHERE server_id = $1 AND NOT EXISTS (SELECT 1 FROM shares
                 WHERE server_id = $1 AND (user_id IS NULL OR user_id = accepted_shares.user_id))",
        );
        query.bind(server.id).execute(self.db()).await?;
        self.trim_limits().await?;
        Ok(was_shared)
    }

    async fn delete_share(&mut self, server: &StoredServer, with: Option<&UserId>) -> Result<bool> {
        let query =
            sqlx::query("DELETE FROM shares WHERE server_id = $1 AND COALESCE(user_id, '') = $2");
        let query = query
            .bind(server.id)
            .bind(with.cloned().unwrap_or_default());
        self.change(&server.user, query).await
    }

    /// Returns what the user's clients call it, or `None` if it isn't offered to them.
    pub async fn accept_share(&mut self, server: i64, user: &UserId) -> Result<Option<Slug>> {
        let offers = offered_to(self.db(), user).await?;
        let Some(offer) = offers.into_iter().find(|it| it.server.id == server) else {
            return Ok(None);
        };
        if offer.accepted_as.is_some() {
            return Ok(offer.accepted_as);
        }
        let slug = self.free_slug(user, &offer.wanted_slug()).await?;
        let query = sqlx::query("INSERT INTO accepted_shares VALUES ($1, $2, $3)");
        self.change(user, query.bind(server).bind(user).bind(&slug))
            .await?;
        Ok(Some(slug))
    }

    /// Undoes [`Self::accept_share`], and leaves the offer. Returns the slug that it had, if any.
    pub async fn leave_share(&mut self, server: i64, user: &UserId) -> Result<Option<Slug>> {
        self.mark_changed(user).await?;
        let query = sqlx::query_scalar(
            "DELETE FROM accepted_shares WHERE server_id = $1 AND user_id = $2 RETURNING slug",
        );
        let slug = query
            .bind(server)
            .bind(user)
            .fetch_all(self.db())
            .await?
            .pop();
        self.trim_limits().await?;
        Ok(slug)
    }

    /// A user's own server gets its name even if a share has that, which then takes a suffix.
    pub(super) async fn move_share_aside(&mut self, user: &UserId, slug: &str) -> Result<()> {
        let query =
            sqlx::query("SELECT slug FROM accepted_shares WHERE user_id = $1 AND slug = $2");
        if query
            .bind(user)
            .bind(slug)
            .fetch_optional(self.db())
            .await?
            .is_none()
        {
            return Ok(());
        }
        let new = self.free_slug(user, slug).await?;
        let query =
            sqlx::query("UPDATE accepted_shares SET slug = $3 WHERE user_id = $1 AND slug = $2");
        self.change(user, query.bind(user).bind(slug).bind(&new))
            .await?;
        self.rename_in_limits(user, slug, &new).await
    }

    async fn free_slug(&mut self, user: &UserId, wanted: &str) -> Result<Slug> {
        let in_use = self.slugs_in_use(user).await?;
        let slug = unused(wanted, |slug| in_use.contains(slug));
        self.prepare_slug(user, &slug).await?;
        Ok(slug.into())
    }
}
