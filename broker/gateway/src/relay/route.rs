//! One server as one principal may use it.

use std::sync::Arc;

use broker_mcp::{Error, LISTEN, Method, Object, Outcome, Peer, Request, Service};
use futures_util::future::BoxFuture;

use super::catalog::Entry;
use super::record::Record;
use crate::app::App;
use crate::auth::Principal;
use crate::devices::{self, Trouble};

#[derive(Clone)]
pub struct Route {
    pub app: Arc<App>,
    pub principal: Arc<Principal>,
    pub slug: String,
}

pub fn unknown(what: &str, name: &str) -> Error {
    Error::invalid_params(format!("Unknown {what}: {name:.200}"))
}

impl Route {
    /// The server, if the principal may know of it.
    pub async fn entry(&self) -> Result<Option<Arc<Entry>>, Error> {
        let roster = self
            .app
            .relay
            .spaces
            .of(&self.app, &self.principal.user)
            .roster(&self.app)
            .await?;
        Ok(roster
            .get(&self.slug)
            .filter(|_| self.principal.limits.allows_server(&self.slug))
            .cloned())
    }

    pub(super) async fn callable(&self) -> Result<Arc<Entry>, Error> {
        let entry = self
            .entry()
            .await?
            .ok_or_else(|| Error::unavailable(format!("There is no server {}", self.slug)))?;
        entry.barred.map_or(Ok(entry), |why| {
            Err(Error::unavailable(format!("Server {} {why}", self.slug)))
        })
    }

    pub(super) async fn forward(
        &self,
        entry: &Entry,
        request: Request,
        peer: Arc<dyn Peer>,
    ) -> Outcome {
        let outcome = devices::call(&self.app, &entry.key, &entry.name, request, peer).await;
        outcome.map_err(|error| match Trouble::of(&error) {
            // Like its logs, a server's last output may be about any of its tools.
            Some(trouble) if !self.principal.limits.allows_all_of(&self.slug) => {
                trouble.error(&self.slug, "its owner can see why on the dashboard")
            }
            _ => error,
        })
    }

    fn permit(&self, request: &Request, name: &str) -> Result<(), Error> {
        let limits = &self.principal.limits;
        match &*request.method {
            _ if request.params.is_ambiguous("name") => {
                Err(Error::invalid_params("params has more than one name"))
            }
            _ if limits.allows_all_of(&self.slug) => Ok(()),
            "server/discover" | "tools/list" => Ok(()),
            "tools/call" if limits.allows_tool(&self.slug, name) => Ok(()),
            "tools/call" => Err(unknown("tool", name)),
            method => Err(Error::method_not_found(method)),
        }
    }

    /// Hides what a token that is limited to some tools may not use.
    fn narrow(&self, method: &str, mut result: Object) -> Object {
        let limits = &self.principal.limits;
        if method == "server/discover" {
            let tools = result.child("capabilities").child("tools");
            result.set("capabilities", Object::new().with("tools", tools));
        } else if method == "tools/list" {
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
        let entry = self.callable().await?;
        let method = request.method.clone();
        let record = Record::new(self, &entry, &request);
        if let Err(error) = self.permit(&request, &request.params.str("name").unwrap_or_default()) {
            record.denied();
            return Err(error);
        }
        let peer = if self.principal.limits.allows_all_of(&self.slug) {
            peer
        } else {
            Arc::new(WithoutLogs(peer))
        };
        let outcome = self.forward(&entry, request, peer).await;
        record.answered(&outcome);
        if self.principal.limits.allows_all_of(&self.slug) {
            outcome
        } else {
            Ok(self.narrow(&method, outcome?))
        }
    }
}

impl Service for Route {
    fn call(&self, request: Request, peer: Arc<dyn Peer>) -> BoxFuture<'_, Outcome> {
        if request.method == LISTEN {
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
        if method == "notifications/progress" {
            self.0.notify(method, params);
        }
    }

    fn ask(&self, method: Method, params: Object) -> BoxFuture<'static, Outcome> {
        self.0.ask(method, params)
    }
}
