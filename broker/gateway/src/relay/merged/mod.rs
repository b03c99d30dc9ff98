//! All of a user's servers as one.

mod listen;
mod lists;
mod resources;

use std::sync::Arc;
use std::time::Duration;

use broker_mcp::{Error, Json, List, Method, Nobody, Object, Outcome, Peer, Request, Service};
use futures_util::future::BoxFuture;
pub use lists::Lists;

use super::Relay;
use super::catalog::{Catalog, UserCache};
use super::names;
use super::route::{Route, unknown};
use crate::auth::Principal;
use crate::devices::ServerState;
use crate::ids::Slug;

/// How long a server that answers may take to list its tools, while one of them is being called.
const LISTING_LIMIT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Merged {
    pub relay: Arc<Relay>,
    pub principal: Arc<Principal>,
}

impl Merged {
    fn cache(&self) -> Arc<UserCache> {
        self.relay.caches.of(&self.principal.user)
    }

    pub async fn catalog(&self) -> Result<Arc<Catalog>, Error> {
        self.cache().catalog().await
    }

    fn route(&self, slug: &Slug) -> Route {
        Route {
            relay: self.relay.clone(),
            principal: self.principal.clone(),
            slug: slug.clone(),
        }
    }

    /// Everything but a call of a known tool is boxed. A future is as large as its largest branch,
    /// and this one is allocated for every call.
    async fn answer(&self, mut request: Request, peer: Arc<dyn Peer>) -> Outcome {
        let name = |params: &Object, key| {
            params
                .str(key)
                .map(String::from)
                .ok_or_else(|| Error::invalid_params(format!("{key} must be a string")))
        };
        match request.method.clone() {
            _ if request.one_way => Ok(Object::new()),
            Method::CallTool => {
                let (slug, tool) = self
                    .find_tool(&name(&request.params, "name")?, &request)
                    .await?;
                request.params.set("name", &*tool);
                self.route(&slug).call(request, peer).await
            }
            Method::GetPrompt => {
                let (slug, prompt) =
                    Box::pin(self.find_prompt(&name(&request.params, "name")?, &request)).await?;
                request.params.set("name", &*prompt);
                self.route(&slug).call(request, peer).await
            }
            Method::ReadResource => {
                Box::pin(self.read(&name(&request.params, "uri")?, request, peer)).await
            }
            Method::Complete => {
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
            Method::Discover => Ok(describe()),
            Method::Listen => Box::pin(self.listen(request, peer)).await,
            method => {
                let list = List::of(&method).ok_or_else(|| Error::method_not_found(&method))?;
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
    async fn find_tool(&self, name: &str, request: &Request) -> Result<(Slug, String), Error> {
        let found = |catalog: &Catalog| {
            let tool = catalog
                .tool(name)
                .filter(|tool| self.principal.limits.allows_server(&tool.server.slug));
            tool.map(|tool| (tool.server.slug.clone(), tool.name.clone()))
        };
        match found(&*self.catalog().await?) {
            Some(found) => Ok(found),
            None => {
                // Boxed for the reason given at `answer`.
                Box::pin(self.await_owner("tool", name, request)).await?;
                found(&*self.catalog().await?).ok_or_else(|| unknown("tool", name))
            }
        }
    }

    async fn find_prompt(&self, name: &str, request: &Request) -> Result<(Slug, String), Error> {
        let slug = self.await_owner("prompt", name, request).await?;
        if !self.principal.limits.allows_all_of(&slug) {
            return Err(unknown("prompt", name));
        }
        // The cached list is tried first, and then a fresh one.
        for fresh in [false, true] {
            let items = self.items(&slug, List::Prompts, fresh, LISTING_LIMIT).await;
            let merged = names::merged(&slug, items.iter().map(|(name, _)| name.as_str()));
            if let Some(index) = merged.iter().position(|merged| merged == name) {
                return Ok((slug, items[index].0.clone()));
            }
        }
        Err(unknown("prompt", name))
    }

    /// The slug that a merged name starts with, once that server is ready, or why it won't be. A
    /// client may well call by a list that it got before the server went down.
    async fn await_owner(&self, what: &str, name: &str, request: &Request) -> Result<Slug, Error> {
        let index = self.cache().index().await?;
        let mut owners = index
            .values()
            .filter(|server| self.principal.limits.allows_server(&server.slug));
        let server = owners
            .find(|server| names::belongs_to(name, &server.slug))
            .ok_or_else(|| unknown(what, name))?;
        let mut changes = self.relay.bus.watch(&self.principal.user);
        let discover = Request::new(Method::Discover, Object::new(), request.client.clone());
        self.route(&server.slug)
            .call(discover, Arc::new(Nobody))
            .await?;
        let listed = async {
            let state = async || {
                self.relay
                    .devices
                    .server_status(&server.key, &server.name)
                    .await
                    .map(|status| status.state)
            };
            while state().await != Some(ServerState::Ready) && changes.changed().await.is_ok() {}
        };
        let late = |_| {
            Error::unavailable(format!(
                "Server {} has not listed its tools yet",
                server.slug
            ))
        };
        tokio::time::timeout(LISTING_LIMIT, listed)
            .await
            .map_err(late)?;
        Ok(server.slug.clone())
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
        // `Service` is used as a trait object, so its future has to be boxed.
        Box::pin(self.answer(request, peer))
    }
}
