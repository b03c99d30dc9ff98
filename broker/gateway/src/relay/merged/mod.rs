//! All of a user's servers as one.

mod listen;
mod lists;
mod resources;

use std::sync::Arc;
use std::time::Duration;

use broker_mcp::{Error, Json, LISTEN, List, Nobody, Object, Outcome, Peer, Request, Service};
use futures_util::future::BoxFuture;
pub use lists::Lists;

use super::catalog::{Catalog, Space};
use super::names;
use super::route::{Route, unknown};
use crate::app::App;
use crate::auth::Principal;
use crate::devices::{self, ServerState};

/// How long a server that answers may take to list its tools, while one of them is being called.
const LISTING_LIMIT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Merged {
    pub app: Arc<App>,
    pub principal: Arc<Principal>,
}

impl Merged {
    fn space(&self) -> Arc<Space> {
        self.app.relay.spaces.of(&self.app, &self.principal.user)
    }

    pub async fn catalog(&self) -> Result<Arc<Catalog>, Error> {
        self.space().catalog(&self.app).await
    }

    fn route(&self, slug: &str) -> Route {
        Route {
            app: self.app.clone(),
            principal: self.principal.clone(),
            slug: slug.into(),
        }
    }

    async fn answer(&self, mut request: Request, peer: Arc<dyn Peer>) -> Outcome {
        let name = |params: &Object, key| {
            params
                .str(key)
                .map(String::from)
                .ok_or_else(|| Error::invalid_params(format!("{key} must be a string")))
        };
        match &*request.method.clone() {
            _ if request.one_way => Ok(Object::new()),
            "tools/call" => {
                let (slug, tool) = self
                    .find_tool(&name(&request.params, "name")?, &request)
                    .await?;
                request.params.set("name", &*tool);
                self.route(&slug).call(request, peer).await
            }
            "prompts/get" => {
                let (slug, prompt) =
                    Box::pin(self.find_prompt(&name(&request.params, "name")?, &request)).await?;
                request.params.set("name", &*prompt);
                self.route(&slug).call(request, peer).await
            }
            "resources/read" => {
                Box::pin(self.read(&name(&request.params, "uri")?, request, peer)).await
            }
            "completion/complete" => {
                let target = request.params.child("ref");
                let (key, (slug, own)) = match name(&target, "uri") {
                    Ok(uri) => ("uri", Box::pin(self.find_resource(&uri)).await?),
                    Err(_) => (
                        "name",
                        Box::pin(self.find_prompt(&name(&target, "name")?, &request)).await?,
                    ),
                };
                request.params.set("ref", target.with(key, &*own));
                self.route(&slug).call(request, peer).await
            }
            "server/discover" => Ok(describe()),
            LISTEN => Box::pin(self.listen(request, peer)).await,
            method => {
                let list = List::of(method).ok_or_else(|| Error::method_not_found(method))?;
                if request
                    .params
                    .str("cursor")
                    .is_some_and(|cursor| !cursor.is_empty())
                {
                    return Err(Error::invalid_params(
                        "Invalid cursor: this list has one page",
                    ));
                }
                Ok(Object::new().with(list.member(), Box::pin(self.list(list)).await?))
            }
        }
    }

    async fn list(&self, list: List) -> Result<Vec<Json>, Error> {
        if list == List::Tools {
            let catalog = self.catalog().await?;
            let tools = catalog.table().tools.iter();
            let visible = tools.filter(|tool| {
                self.principal
                    .limits
                    .allows_tool(&tool.server.slug, &tool.name)
            });
            return Ok(visible.map(|tool| tool.definition.clone()).collect());
        }
        let servers = self.gather(list, true).await?;
        if list != List::Prompts {
            return Ok(resources::merge(list, &servers));
        }
        let renamed = servers.iter().flat_map(|(slug, items)| {
            let names = names::merged(slug, items.iter().map(|(name, _)| name.as_str()));
            items
                .iter()
                .zip(names)
                .filter_map(|((_, item), name)| Some(item.object()?.with("name", &*name).into()))
        });
        Ok(renamed.collect())
    }

    /// The slug and the server's own name for a tool.
    async fn find_tool(&self, name: &str, request: &Request) -> Result<(String, String), Error> {
        let found = |catalog: &Catalog| {
            let tool = catalog
                .tool(name)
                .filter(|tool| self.principal.limits.allows_server(&tool.server.slug));
            tool.map(|tool| (tool.server.slug.clone(), tool.name.clone()))
        };
        match found(&*self.catalog().await?) {
            Some(found) => Ok(found),
            None => {
                Box::pin(self.await_owner("tool", name, request)).await?;
                found(&*self.catalog().await?).ok_or_else(|| unknown("tool", name))
            }
        }
    }

    async fn find_prompt(&self, name: &str, request: &Request) -> Result<(String, String), Error> {
        let slug = self.await_owner("prompt", name, request).await?;
        for fresh in [false, true]
            .into_iter()
            .filter(|_| self.principal.limits.allows_all_of(&slug))
        {
            let items = self.items(&slug, List::Prompts, fresh, LISTING_LIMIT).await;
            let merged = names::merged(&slug, items.iter().map(|(name, _)| name.as_str()));
            if let Some(index) = merged.iter().position(|merged| merged == name) {
                return Ok((slug, items[index].0.clone()));
            }
        }
        Err(unknown("prompt", name))
    }

    /// The slug that a merged name starts with, once that server is ready, or why it won't be. A client
    /// may well call by a list that it got before the server went down.
    async fn await_owner(
        &self,
        what: &str,
        name: &str,
        request: &Request,
    ) -> Result<String, Error> {
        let roster = self.space().roster(&self.app).await?;
        let mut owners = roster
            .values()
            .filter(|entry| self.principal.limits.allows_server(&entry.slug));
        let entry = owners
            .find(|entry| names::belongs_to(name, &entry.slug))
            .ok_or_else(|| unknown(what, name))?;
        let mut changes = self.app.bus.watch(&self.principal.user);
        let discover = Request::new("server/discover", Object::new(), request.client.clone());
        self.route(&entry.slug)
            .call(discover, Arc::new(Nobody))
            .await?;
        let listed = async {
            let state = async || {
                devices::server_status(&self.app, &entry.key, &entry.name)
                    .await
                    .map(|status| status.state)
            };
            while state().await != Some(ServerState::Ready) && changes.changed().await.is_ok() {}
        };
        let late = |_| {
            Error::unavailable(format!(
                "Server {} has not listed its tools yet",
                entry.slug
            ))
        };
        tokio::time::timeout(LISTING_LIMIT, listed)
            .await
            .map_err(late)?;
        Ok(entry.slug.clone())
    }
}

/// Servers come and go, so every capability is declared whatever they have now.
fn describe() -> Object {
    let changing = Object::new().with("listChanged", true);
    let capabilities = Object::new()
        .with("tools", changing.clone())
        .with("prompts", changing.clone())
        .with("resources", changing.with("subscribe", true))
        .with("completions", Object::new())
        .with("logging", Object::new());
    let info = Object::new()
        .with("name", "broker")
        .with("version", env!("CARGO_PKG_VERSION"));
    let meta = Object::new().with(broker_mcp::revision::key::SERVER_INFO, info);
    Object::new()
        .with("capabilities", capabilities)
        .with("_meta", meta)
}

impl Service for Merged {
    fn call(&self, request: Request, peer: Arc<dyn Peer>) -> BoxFuture<'_, Outcome> {
        Box::pin(self.answer(request, peer))
    }
}
