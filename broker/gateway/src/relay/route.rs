//! One server as one principal may use it.

use std::sync::Arc;

use broker_mcp::{Error, Method, Object, Outcome, Peer, Request, Service};
use futures_util::future::BoxFuture;

use super::Relay;
use super::catalog::ServerRecord;
use super::record;
use crate::auth::Principal;
use crate::devices::ServerFailure;
use crate::ids::Slug;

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
        let outcome = self
            .relay
            .devices
            .call(&server.key, &server.name, request, peer)
            .await;
        outcome.map_err(|error| match ServerFailure::of(&error) {
            // The device's report quotes the server's last output. Like its logs, that may be about
            // tools which this token may not use.
            Some(failure) if !self.principal.limits.allows_all_of(&self.slug) => {
                failure.error(&self.slug, "its owner can see why on the dashboard")
            }
            _ => error,
        })
    }

    /// Holds a request against the token's limits. `name` is the tool or prompt that it names.
    fn permit(&self, request: &Request, name: &str) -> Result<(), Error> {
        let limits = &self.principal.limits;
        match &request.method {
            // The server might read another of the names than the one that is checked and audited
            // here.
            _ if request.params.is_ambiguous("name") => {
                Err(Error::invalid_params("params has more than one name"))
            }
            _ if limits.allows_all_of(&self.slug) => Ok(()),
            Method::Discover | Method::ListTools => Ok(()),
            Method::CallTool if limits.allows_tool(&self.slug, name) => Ok(()),
            Method::CallTool => Err(unknown("tool", name)),
            method => Err(Error::method_not_found(method)),
        }
    }

    /// Hides what a token that is limited to some tools may not use.
    fn hide_forbidden(&self, method: &Method, mut result: Object) -> Object {
        let limits = &self.principal.limits;
        if *method == Method::Discover {
            let tools = result.child("capabilities").child("tools");
            result.set("capabilities", Object::new().with("tools", tools));
        } else if *method == Method::ListTools {
            let mut tools = result
                .remove("tools")
                .and_then(|tools| tools.items())
                .unwrap_or_default();
            tools.retain(|tool| {
                tool.at(&["name"]).is_some_and(|name| {
                    name.as_str()
                        .is_some_and(|name| limits.allows_tool(&self.slug, &name))
                })
            });
            result.set("tools", tools);
        }
        result
    }

    async fn answer(&self, request: Request, peer: Arc<dyn Peer>) -> Outcome {
        let server = self.callable(&request).await?;
        let method = request.method.clone();
        self.permit(&request, &request.params.str("name").unwrap_or_default())?;
        let peer = if self.principal.limits.allows_all_of(&self.slug) {
            peer
        } else {
            Arc::new(WithoutLogs(peer))
        };
        let outcome = self.forward(&server, request, peer).await;
        if self.principal.limits.allows_all_of(&self.slug) {
            outcome
        } else {
            Ok(self.hide_forbidden(&method, outcome?))
        }
    }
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
        if method == Method::Progress {
            self.0.notify(method, params);
        }
    }

    fn ask(&self, method: Method, params: Object) -> BoxFuture<'static, Outcome> {
        self.0.ask(method, params)
    }
}
