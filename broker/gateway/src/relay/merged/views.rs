//! The server that a view of MCP Apps belongs to. A view knows only that server's own names.

use std::sync::Arc;

use broker_mcp::Error;

use super::Merged;
use crate::devices::Tool;
use crate::ids::Slug;
use crate::relay::apps;

impl Merged {
    /// The tools that each server last listed. A client may still show the view of a server that has
    /// gone down, and that view's requests must not pass to another server.
    pub(super) async fn last_tools(&self) -> Result<Vec<(Slug, Arc<Vec<Tool>>)>, Error> {
        let cache = self.cache();
        // Not the client's own, since what is remembered here is for all of the user's clients.
        let catalog = cache.catalog().await?;
        let index = cache.index().await?;
        let mut known = cache.lists.last_tools.lock();
        known.retain(|slug, _| index.contains_key(slug));
        for server in &catalog.servers {
            if let Some(status) = server.ready() {
                known.insert(server.slug.clone(), status.tools.clone());
            }
        }
        let mut visible = Vec::from_iter(known.clone());
        visible.retain(|(slug, _)| self.principal.limits.allows_server(slug));
        for (slug, tools) in &mut visible {
            if let Some(status) = catalog.status(slug).filter(|status| status.is_listed()) {
                *tools = status.tools_of(&self.client).clone();
            }
        }
        Ok(visible)
    }

    /// The URI of each view, with its server, in the order of the servers.
    pub(super) async fn views(&self) -> Result<Vec<(Slug, String)>, Error> {
        let mut views = Vec::new();
        for (slug, tools) in self.last_tools().await? {
            views.extend(
                tools
                    .iter()
                    .flat_map(apps::views)
                    .map(|view| (slug.clone(), view)),
            );
        }
        Ok(views)
    }

    /// The server that has views and a tool whose own name is `name`, if there is any.
    pub(super) async fn server_for_view_call(&self, name: &str) -> Result<Option<Slug>, Error> {
        let mut owners = Vec::new();
        for (slug, tools) in self.last_tools().await? {
            let has_views = || tools.iter().flat_map(apps::views).next().is_some();
            if tools.iter().any(|tool| tool.name == name) && has_views() {
                owners.push(slug);
            }
        }
        if owners.len() > 1 {
            return Err(Error::invalid_params(format!(
                "{name:.200} may be a tool of any of {}, and a view's call doesn't say which. \
                 Connect the client to /mcp/SERVER to use their views",
                owners.join(", ")
            )));
        }
        Ok(owners.pop())
    }
}
