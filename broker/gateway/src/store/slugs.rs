//! Keeping the limits of tokens and grants tied to the servers that they were made for.
//!
//! Limits name servers by slug, which a call can check without a query, and a later server may take the
//! slug of one that is gone. So a slug leaves all limits when its server does. That is done once more before
//! a slug is taken, for what release 0.1.0 has left behind.

use std::collections::{BTreeMap, HashSet};

use super::{Edit, Result};
use crate::ids::{HolderId, Slug, UserId};
use crate::limits::Limits;

impl Edit {
    /// Those of the user's own servers, and of the shared ones that they have accepted.
    pub(super) async fn slugs_in_use(&mut self, user: &UserId) -> Result<HashSet<Slug>> {
        let query = sqlx::query_scalar(
            "SELECT slug FROM servers WHERE user_id = $1
             UNION SELECT slug FROM accepted_shares WHERE user_id = $1",
        );
        Ok(HashSet::from_iter(
            query.bind(user).fetch_all(self.db()).await?,
        ))
    }

    /// Lets each slug in a new token's limits that has no server yet pass to the first that takes it.
    pub(super) async fn await_missing_servers(
        &mut self,
        user: &UserId,
        hash: &str,
        limits: &Limits,
    ) -> Result<()> {
        let in_use = self.slugs_in_use(user).await?;
        for slug in limits.0.iter().flat_map(BTreeMap::keys) {
            if !in_use.contains(slug) && Slug::is_valid(slug) {
                let query = sqlx::query(
                    "INSERT INTO awaited_slugs SELECT id, $2 FROM tokens WHERE hash = $1",
                );
                query.bind(hash).bind(slug).execute(self.db()).await?;
            }
        }
        Ok(())
    }

    /// Comes before a server or a share is given `slug`.
    pub(super) async fn prepare_slug(&mut self, user: &UserId, slug: &str) -> Result<()> {
        self.trim_limits_of(user).await?;
        let query = sqlx::query(
            "DELETE FROM awaited_slugs WHERE slug = $2 AND token_id IN (SELECT id FROM tokens WHERE user_id = $1)",
        );
        query.bind(user).bind(slug).execute(self.db()).await?;
        Ok(())
    }

    /// Comes after servers or shares are removed, for every user whom this edit has marked as changed.
    pub(super) async fn trim_limits(&mut self) -> Result<()> {
        let query = "SELECT user_id FROM changes WHERE revision = (SELECT latest FROM revision)";
        let users: Vec<UserId> = sqlx::query_scalar(query).fetch_all(self.db()).await?;
        for user in &users {
            self.trim_limits_of(user).await?;
        }
        Ok(())
    }

    async fn trim_limits_of(&mut self, user: &UserId) -> Result<()> {
        let limited = self.limited_holders(user).await?;
        if limited.is_empty() {
            return Ok(());
        }
        let in_use = self.slugs_in_use(user).await?;
        let query = sqlx::query_as(
            "SELECT token_id, slug FROM awaited_slugs JOIN tokens ON id = token_id WHERE user_id = $1",
        );
        let awaited: Vec<(HolderId, Slug)> = query.bind(user).fetch_all(self.db()).await?;
        for (holder, before) in limited {
            let mut after = before.clone();
            if let Some(servers) = &mut after.0 {
                servers.retain(|slug, _| {
                    in_use.contains(slug) || awaited.contains(&(holder.clone(), slug.clone()))
                });
            }
            if after != before {
                self.set_limits(user, &holder, &after).await?;
            }
        }
        Ok(())
    }

    /// For a share that gets another slug.
    pub(super) async fn rename_in_limits(
        &mut self,
        user: &UserId,
        old: &str,
        new: &Slug,
    ) -> Result<()> {
        for (holder, mut limits) in self.limited_holders(user).await? {
            if let Some(servers) = &mut limits.0
                && let Some(tools) = servers.remove(old)
            {
                servers.insert(new.clone(), tools);
                self.set_limits(user, &holder, &limits).await?;
            }
        }
        Ok(())
    }

    /// A grant for one server's endpoint is limited to that server, even if it has no limits of its own.
    async fn limited_holders(&mut self, user: &UserId) -> Result<Vec<(HolderId, Limits)>> {
        let query = sqlx::query_as(
            "SELECT id, limits, '' FROM tokens WHERE user_id = $1 AND grant_id IS NULL AND limits IS NOT NULL
             UNION ALL SELECT id, limits, audience FROM grants WHERE user_id = $1",
        );
        let rows: Vec<(HolderId, Limits, String)> = query.bind(user).fetch_all(self.db()).await?;
        let mut limited = Vec::new();
        for (holder, limits, audience) in rows {
            if limits.0.is_some() {
                limited.push((holder, limits));
            } else if let Some(slug) = audience.strip_prefix("/mcp/") {
                limited.push((holder, Limits::only(slug.into(), None)));
            }
        }
        Ok(limited)
    }
}
