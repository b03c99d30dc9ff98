//! All of a user's servers as one.

mod describe;
mod links;
mod listen;
mod lists;
pub mod mend;
mod resources;
pub mod uris;
mod views;

use std::sync::Arc;
use std::time::Duration;

use broker_mcp::{
    Client, Error, Json, List, Method, Nobody, Object, Outcome, Peer, Request, Service, code,
};
use futures_util::future::{BoxFuture, join_all};
use links::Links;
pub use lists::Lists;
use lists::Wanted;

use super::Relay;
use super::catalog::{Catalog, ServerRecord, UserCache};
use super::route::{Route, unknown};
use super::{apps, names, tasks};
use crate::auth::Principal;
use crate::devices::ServerState;
use crate::ids::Slug;

/// How long a server that answers may take to list its tools, while one of them is being called.
const LISTING_LIMIT: Duration = Duration::from_secs(30);
/// How long the news of a changed list may take to come from another replica.
const NOTICE_LIMIT: Duration = Duration::from_secs(1);

pub struct AllServers {
    pub relay: Arc<Relay>,
    pub principal: Arc<Principal>,
}

/// All servers, as one client sees them.
#[derive(Clone)]
struct Merged {
    relay: Arc<Relay>,
    principal: Arc<Principal>,
    client: Arc<Client>,
}

impl Merged {
    fn cache(&self) -> Arc<UserCache> {
        self.relay.caches.of(&self.principal.user)
    }

    async fn catalog(&self) -> Result<Arc<Catalog>, Error> {
        Ok(self.cache().catalog().await?.of(&self.client))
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
                self.call_with_links(&slug, request, peer).await
            }
            Method::GetPrompt => {
                let (slug, prompt) =
                    Box::pin(self.find_prompt(&name(&request.params, "name")?, &request)).await?;
                request.params.set("name", &*prompt);
                self.call_with_links(&slug, request, peer).await
            }
            Method::GetTask | Method::UpdateTask | Method::CancelTask => {
                let id = tasks::sealed_id(&request)?;
                let slug = tasks::claimed_server(&id).ok_or_else(|| unknown("task", &id))?;
                self.call_with_links(&slug, request, peer).await
            }
            Method::ReadResource => {
                Box::pin(self.read(&name(&request.params, "uri")?, request, peer)).await
            }
            Method::Complete => {
                let target = request.params.child("ref");
                let (key, (slug, own)) = match name(&target, "uri") {
                    Ok(uri) => (
                        "uri",
                        Box::pin(self.find_resource(&uri, request.client.era())).await?,
                    ),
                    Err(_) => (
                        "name",
                        Box::pin(self.find_prompt(&name(&target, "name")?, &request)).await?,
                    ),
                };
                request.params.set("ref", target.with(key, &*own));
                match self.route(&slug).call(request, peer).await {
                    // This endpoint declares completions, whether or not the server has them.
                    Err(error) if error.code() == code::METHOD_NOT_FOUND => {
                        let none = Object::new().with("values", Vec::new());
                        Ok(Object::new().with("completion", none))
                    }
                    outcome => outcome,
                }
            }
            Method::Discover => Ok(Box::pin(self.describe()).await),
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
                Ok(Object::new().with(list.member(), Box::pin(self.list(list, &request)).await?))
            }
        }
    }

    /// Makes a call whose result may link to the server's resources.
    async fn call_with_links(&self, slug: &Slug, request: Request, peer: Arc<dyn Peer>) -> Outcome {
        let result = self.route(slug).call(request, peer).await?;
        if links::may_have_links(&result) {
            // Boxed for the reason given at `answer`.
            let qualify = async { Links::new(self, slug).qualify_all(result).await };
            return Ok(Box::pin(qualify).await);
        }
        Ok(result)
    }

    async fn list(&self, list: List, request: &Request) -> Result<Vec<Json>, Error> {
        if list == List::Tools {
            self.refresh_expired().await?;
            let shows_views = apps::shows_views(&request.client);
            if shows_views {
                // Remembers whose views the client is about to learn of.
                self.last_tools().await?;
            }
            let catalog = self.catalog().await?;
            let tools = catalog.table().tools.iter();
            let visible = tools.filter(|tool| {
                let limits = &self.principal.limits;
                limits.allows_listed_tool(&tool.server.slug, &tool.name, &tool.definition.text())
                    && !(tool.requires_task && tasks::is_unable(&request.client))
                    && (shows_views || !apps::is_for_views_only(&tool.definition))
            });
            return Ok(visible.map(|tool| tool.definition.clone()).collect());
        }
        let servers = self.gather(list, Wanted::Fresh).await?;
        if list != List::Prompts {
            return Ok(resources::merge(list, &servers));
        }
        let renamed = servers.iter().flat_map(|(slug, items)| {
            let names = names::merged(slug, items.iter().map(|(name, _)| name.as_str()));
            items.iter().zip(names).filter_map(|((_, item), name)| {
                let mut prompt = item.object()?.with("name", &*name);
                mend::prompt(&mut prompt);
                Some(prompt.into())
            })
        });
        Ok(renamed.collect())
    }

    async fn refresh_expired(&self) -> Result<(), Error> {
        let catalog = self.catalog().await?;
        let expired = catalog.servers.iter().filter(|server| {
            self.principal.limits.allows_server(&server.slug)
                && server.ready().is_some_and(|it| it.lists_have_expired())
        });
        let refresh = async |server: &ServerRecord| {
            let route = self.route(&server.slug);
            route.refresh_lists(server, &self.client).await;
        };
        join_all(Vec::from_iter(expired.map(|server| refresh(server)))).await;
        Ok(())
    }

    /// A name that the stored lists lack may be one that the server has gained since.
    async fn relist(&self, server: &ServerRecord) -> Result<(), Error> {
        let catalog = self.catalog().await?;
        let Some(before) = catalog
            .status(&server.slug)
            .filter(|it| it.sharing.is_some())
        else {
            return Ok(());
        };
        let mut changes = self.relay.bus.watch(&self.principal.user);
        if !self
            .route(&server.slug)
            .relist(server, &self.client)
            .await?
        {
            return Ok(());
        }
        let is_known = async || {
            let catalog = self.catalog().await.ok()?;
            Some(catalog.status(&server.slug)?.tools != before.tools)
        };
        let known =
            async { while is_known().await == Some(false) && changes.changed().await.is_ok() {} };
        let _ = tokio::time::timeout(NOTICE_LIMIT, known).await;
        Ok(())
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
                if apps::shows_views(&request.client)
                    && let Some(slug) = Box::pin(self.server_for_view_call(name)).await?
                {
                    return Ok((slug, name.into()));
                }
                let server = Box::pin(self.await_owner("tool", name, request)).await?;
                if found(&*self.catalog().await?).is_none() {
                    Box::pin(self.relist(&server)).await?;
                }
                found(&*self.catalog().await?).ok_or_else(|| unknown("tool", name))
            }
        }
    }

    async fn find_prompt(&self, name: &str, request: &Request) -> Result<(Slug, String), Error> {
        let server = self.await_owner("prompt", name, request).await?;
        let slug = &server.slug;
        if !self.principal.limits.allows_all_of(slug) {
            return Err(unknown("prompt", name));
        }
        // The cached list is tried first, and then that of a running process.
        for is_fresh in [false, true] {
            if is_fresh {
                self.relist(&server).await?;
            }
            let catalog = self.catalog().await?;
            let key = self.list_key(slug, catalog.status(slug), List::Prompts);
            let items = self.items(key, is_fresh, LISTING_LIMIT).await;
            let merged = names::merged(slug, items.iter().map(|(name, _)| name.as_str()));
            if let Some(index) = merged.iter().position(|merged| merged == name) {
                return Ok((slug.clone(), items[index].0.clone()));
            }
        }
        Err(unknown("prompt", name))
    }

    /// The server whose slug a merged name starts with, once it is ready, or why it won't be. A
    /// client may well call by a list that it got before the server went down.
    async fn await_owner(
        &self,
        what: &str,
        name: &str,
        request: &Request,
    ) -> Result<Arc<ServerRecord>, Error> {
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
        Ok(server.clone())
    }
}

impl Service for AllServers {
    fn call(&self, request: Request, peer: Arc<dyn Peer>) -> BoxFuture<'_, Outcome> {
        // `Service` is used as a trait object, so its future has to be boxed.
        let merged = Merged {
            relay: self.relay.clone(),
            principal: self.principal.clone(),
            client: request.client.clone(),
        };
        Box::pin(async move { merged.answer(request, peer).await })
    }
}
