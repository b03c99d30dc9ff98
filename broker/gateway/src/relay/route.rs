//! One server as one principal may use it.

use std::sync::Arc;

use broker_mcp::{Client, Error, Json, Method, Object, Outcome, Peer, Request, Service, extension};
use futures_util::future::BoxFuture;

use super::catalog::ServerRecord;
use super::{Relay, apps, record, tasks};
use crate::auth::Principal;
use crate::devices::{OWN_LOGGER, ServerFailure, own_method};
use crate::ids::Slug;
use crate::limits::{Limits, former_name};

#[derive(Clone)]
pub struct Route {
    pub relay: Arc<Relay>,
    pub principal: Arc<Principal>,
    pub slug: Slug,
}

pub fn unknown(what: &str, name: &str) -> Error {
    Error::invalid_params(format!("Unknown {what}: {name:.200}"))
}

impl Route {
    /// The server, if the principal may know of it.
    pub async fn server(&self) -> Result<Option<Arc<ServerRecord>>, Error> {
        let index = self.relay.caches.of(&self.principal.user).index().await?;
        Ok(index
            .get(&self.slug)
            .filter(|_| self.principal.limits.allows_server(&self.slug))
            .cloned())
    }

    /// Whether the token's limits and those of a share, if this is one, both pass `test`.
    pub(super) fn is_allowed(
        &self,
        server: &ServerRecord,
        test: impl Fn(&Limits, &Slug) -> bool,
    ) -> bool {
        let passes = |limits| test(limits, &self.slug);
        passes(&self.principal.limits) && server.share.as_ref().is_none_or(|it| passes(&it.limits))
    }

    pub(super) async fn callable(&self, request: &Request) -> Result<Arc<ServerRecord>, Error> {
        let server = self
            .server()
            .await?
            .ok_or_else(|| Error::unavailable(format!("There is no server {}", self.slug)))?;
        record::note_server(&server, request);
        match server.blocked {
            Some(why) => Err(Error::unavailable(format!("Server {} {why}", self.slug))),
            None => Ok(server),
        }
    }

    pub(super) async fn forward(
        &self,
        server: &ServerRecord,
        request: Request,
        peer: Arc<dyn Peer>,
    ) -> Outcome {
        record::note_allowed(&request);
        if let Some(share) = &server.share {
            // Boxed, so that it is not part of every call's future.
            return Box::pin(self.forward_shared(server, share, request, peer)).await;
        }
        let outcome = self
            .relay
            .devices
            .call(&server.key, &server.name, request, peer)
            .await;
        outcome.map_err(|error| match ServerFailure::of(&error) {
            // The device's report quotes the server's last output. Like its logs, that may be about
            // tools which this token may not use.
            Some(failure) if !self.principal.limits.allows_all_of(&self.slug) => {
                failure.without_report(&self.slug)
            }
            _ => error,
        })
    }

    /// Holds a request against the token's limits. `name` is the tool or prompt that it names.
    async fn permit(
        &self,
        server: &ServerRecord,
        request: &Request,
        name: &str,
    ) -> Result<(), Error> {
        let allows_tool = |limits: &Limits, slug: &Slug| limits.allows_tool(slug, name);
        match &request.method {
            // The server might read another of the names than the one that is checked and audited
            // here.
            _ if request.params.is_ambiguous("name") => {
                Err(Error::invalid_params("params has more than one name"))
            }
            method if method.starts_with(own_method::PREFIX) => {
                Err(Error::method_not_found(method))
            }
            _ if self.is_allowed(server, Limits::allows_all_of) => Ok(()),
            Method::Discover | Method::ListTools => Ok(()),
            Method::CallTool if self.is_allowed(server, allows_tool) => Ok(()),
            // A task's id is good only for the token that made it, by a call that was permitted.
            Method::GetTask | Method::UpdateTask | Method::CancelTask => Ok(()),
            // Boxed, so that it is not part of every call's future.
            _ if Box::pin(self.is_of_allowed_tool(server, request)).await => Ok(()),
            Method::CallTool => Err(unknown("tool", name)),
            method => Err(Error::method_not_found(method)),
        }
    }

    /// Whether a request calls one of the token's tools under its other name, or reads the view of one
    /// of the token's tools.
    async fn is_of_allowed_tool(&self, server: &ServerRecord, request: &Request) -> bool {
        // A share's status has only the tools that are shared.
        let Some(status) = server.status(&self.relay.devices).await else {
            return false;
        };
        let limits = &self.principal.limits;
        let tools = status.tools_of(&request.client).iter();
        let mut allowed = tools
            .filter(|tool| limits.allows_listed_tool(&self.slug, &tool.name, &tool.definition));
        let params = &request.params;
        match (&request.method, params.str("name"), params.str("uri")) {
            (Method::CallTool, Some(name), _) => allowed.any(|tool| {
                tool.name == name || former_name(&tool.definition).as_deref() == Some(&name)
            }),
            (Method::ReadResource, _, Some(uri)) if !params.is_ambiguous("uri") => {
                allowed.flat_map(apps::views).any(|view| view == uri)
            }
            _ => false,
        }
    }

    /// Hides what a token that is limited to some tools may not use.
    fn hide_forbidden(&self, server: &ServerRecord, method: &Method, mut result: Object) -> Object {
        if *method == Method::Discover {
            let all = result.child("capabilities");
            let mut kept = Object::new().with("tools", all.child("tools"));
            if let Some(extensions) = all.get("extensions") {
                kept.set("extensions", extensions.clone());
            }
            result.set("capabilities", kept);
        } else if *method == Method::ListTools {
            let mut tools = result
                .remove("tools")
                .and_then(|tools| tools.items())
                .unwrap_or_default();
            tools.retain(|tool| {
                tool.at(&["name"]).is_some_and(|name| {
                    name.as_str().is_some_and(|name| {
                        self.is_allowed(server, |limits, slug| {
                            limits.allows_listed_tool(slug, &name, &tool.text())
                        })
                    })
                })
            });
            result.set("tools", tools);
        }
        result
    }

    async fn answer(&self, request: Request, peer: Arc<dyn Peer>) -> Outcome {
        let server = self.callable(&request).await?;
        let method = request.method.clone();
        let name = request.params.str("name").unwrap_or_default();
        self.permit(&server, &request, &name).await?;
        let is_whole = self.is_allowed(&server, Limits::allows_all_of);
        let peer = if is_whole {
            peer
        } else {
            Arc::new(WithoutLogs(peer))
        };
        let lister = (method == Method::ListTools).then(|| request.client.clone());
        let mut outcome = if tasks::may_involve_tasks(&request) {
            // Boxed, so that it is not part of every call's future.
            Box::pin(self.forward_with_tasks(&server, request, peer)).await
        } else {
            self.forward(&server, request, peer).await
        };
        if let (Some(client), Ok(page)) = (lister, &mut outcome) {
            hide_unusable(page, &client);
        }
        if is_whole {
            outcome
        } else {
            Ok(self.hide_forbidden(&server, &method, outcome?))
        }
    }
}

/// Takes the tools that `client` has no use for out of a page of `tools/list`.
fn hide_unusable(page: &mut Object, client: &Client) {
    let Some(mut tools) = page.get("tools").and_then(Json::items) else {
        return;
    };
    if !apps::shows_views(client) {
        tools.retain(|tool| !apps::is_for_views_only(tool));
    }
    if tasks::is_unable(client) {
        tools.retain(|tool| !extension::requires_task(&tool.object().unwrap_or_default()));
    }
    page.set("tools", tools);
}

/// `Service` is used as a trait object, so its future has to be boxed. Boxing each branch apart
/// keeps a listen's state out of a call's allocation.
impl Service for Route {
    fn call(&self, request: Request, peer: Arc<dyn Peer>) -> BoxFuture<'_, Outcome> {
        if request.method == Method::Listen {
            Box::pin(self.listen(request, peer))
        } else {
            Box::pin(self.answer(request, peer))
        }
    }
}

/// The peer of a token that is limited to some tools. A server's logs may be about any of them.
struct WithoutLogs(Arc<dyn Peer>);

impl Peer for WithoutLogs {
    fn notify(&self, method: Method, params: Object) {
        let is_ours = method == Method::Log && params.str("logger").as_deref() == Some(OWN_LOGGER);
        if is_ours || matches!(method, Method::Progress | Method::ElicitationComplete) {
            self.0.notify(method, params);
        }
    }

    fn ask(&self, method: Method, params: Object) -> BoxFuture<'static, Outcome> {
        self.0.ask(method, params)
    }
}
