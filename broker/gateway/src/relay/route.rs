//! One server as one principal may use it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use broker_mcp::{
    ACKNOWLEDGED, ByteString, Era, Error, Filter, Json, LISTEN, List, Object, Outcome, Peer, Request,
    Service, code,
};
use futures_util::future::BoxFuture;

use super::catalog::Entry;
use crate::app::App;
use crate::auth::Principal;
use crate::{audit, devices};

/// A listen that has lost its server tries again at each change, and at least this often.
const RELISTEN: Duration = Duration::from_secs(10);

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
        let roster = self.app.relay.spaces.of(&self.app, &self.principal.user).roster(&self.app).await?;
        Ok(roster.get(&self.slug).filter(|_| self.principal.limits.allows_server(&self.slug)).cloned())
    }

    async fn callable(&self) -> Result<Arc<Entry>, Error> {
        let entry = self
            .entry()
            .await?
            .ok_or_else(|| Error::unavailable(format!("There is no server {}", self.slug)))?;
        entry.barred.map_or(Ok(entry), |why| Err(Error::unavailable(format!("Server {} {why}", self.slug))))
    }

    async fn forward(&self, entry: &Entry, request: Request, peer: Arc<dyn Peer>) -> Outcome {
        devices::call(&self.app, &entry.key, &entry.name, request, peer).await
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
            let mut tools = result.remove("tools").and_then(|tools| tools.items()).unwrap_or_default();
            tools.retain(|tool| {
                tool.at(&["name"]).is_some_and(|name| {
                    name.as_str().is_some_and(|name| limits.allows_tool(&self.slug, &name))
                })
            });
            result.set("tools", tools);
        }
        result
    }

    async fn answer(&self, request: Request, peer: Arc<dyn Peer>) -> Outcome {
        let entry = self.callable().await?;
        let method = request.method.clone();
        let mut record = Record::new(self, &entry, &request);
        if let Err(error) = self.permit(&request, &request.params.str("name").unwrap_or_default()) {
            record.outcome = audit::Outcome::Denied;
            return Err(error);
        }
        let peer =
            if self.principal.limits.allows_all_of(&self.slug) { peer } else { Arc::new(WithoutLogs(peer)) };
        let outcome = self.forward(&entry, request, peer).await;
        record.outcome = match &outcome {
            Ok(result) if result.get("isError").and_then(Json::read) == Some(true) => {
                audit::Outcome::ToolError
            }
            Ok(_) => audit::Outcome::Ok,
            Err(error) if matches!(error.code(), code::UNAVAILABLE | code::TIMED_OUT) => {
                audit::Outcome::Unavailable
            }
            Err(_) => audit::Outcome::Error,
        };
        if self.principal.limits.allows_all_of(&self.slug) {
            outcome
        } else {
            Ok(self.narrow(&method, outcome?))
        }
    }

    /// Lasts through the device's absences, and announces that every list has changed after each.
    async fn listen(&self, mut request: Request, peer: Arc<dyn Peer>) -> Outcome {
        let mut filter = Filter::of(&request.params)?;
        if !self.principal.limits.allows_all_of(&self.slug) {
            if request.client.era() == Era::Legacy && !filter.uris.is_empty() {
                return Err(Error::method_not_found("resources/subscribe"));
            }
            filter = Filter { tools: filter.tools, ..Filter::default() };
        }
        request.params = filter.params();
        let lasting = Arc::new(Lasting { peer, filter, acknowledged: false.into(), missed: false.into() });
        let mut changes = self.app.bus.watch(&self.principal.user);
        loop {
            let ended =
                async { self.forward(&*self.callable().await?, request.clone(), lasting.clone()).await }
                    .await;
            // A legacy client has no way to hear that its stream is dead.
            let waits = request.client.era() == Era::Legacy
                && ended.as_ref().is_err_and(|error| error.code() == code::UNAVAILABLE);
            if !waits && !lasting.acknowledged.load(Ordering::Relaxed) {
                return ended;
            }
            lasting.missed.store(true, Ordering::Relaxed);
            let _ = tokio::time::timeout(RELISTEN, changes.changed()).await;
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
    fn notify(&self, method: ByteString, params: Object) {
        if method == "notifications/progress" {
            self.0.notify(method, params);
        }
    }

    fn ask(&self, method: ByteString, params: Object) -> BoxFuture<'static, Outcome> {
        self.0.ask(method, params)
    }
}

/// The peer of one listen after another, which its client takes for one.
struct Lasting {
    peer: Arc<dyn Peer>,
    filter: Filter,
    acknowledged: AtomicBool,
    missed: AtomicBool,
}

impl Peer for Lasting {
    fn notify(&self, method: ByteString, params: Object) {
        if method != ACKNOWLEDGED || !self.acknowledged.swap(true, Ordering::Relaxed) {
            self.peer.notify(method, params);
        }
        if self.missed.swap(false, Ordering::Relaxed) {
            self.filter.changes().for_each(|change| self.peer.notify(change, Object::new()));
        }
    }

    fn ask(&self, method: ByteString, params: Object) -> BoxFuture<'static, Outcome> {
        self.peer.ask(method, params)
    }
}

/// Reports a call to the audit trail when it ends, however it does.
struct Record<'a> {
    app: &'a App,
    call: Option<audit::Call>,
    started: Instant,
    outcome: audit::Outcome,
}

impl<'a> Record<'a> {
    fn new(route: &'a Route, entry: &Entry, request: &Request) -> Self {
        let (method, outcome) = (&*request.method, audit::Outcome::Cancelled);
        let browsing =
            matches!(method, "server/discover" | "completion/complete") || List::of(method).is_some();
        let cut = |text: Option<&str>| format!("{:.200}", text.unwrap_or_default());
        let named = matches!(method, "tools/call" | "prompts/get");
        let call = (!browsing && !request.one_way).then(|| audit::Call {
            principal: route.principal.clone(),
            client: cut(request
                .client
                .info
                .as_ref()
                .and_then(Json::object)
                .unwrap_or_default()
                .str("name")
                .as_deref()),
            device: entry.key.device.clone(),
            server: entry.slug.clone(),
            method: cut(Some(method)),
            name: cut(request.params.str("name").as_deref().filter(|_| named)),
            outcome,
            duration: Duration::ZERO,
        });
        Self { app: &route.app, call, started: Instant::now(), outcome }
    }
}

impl Drop for Record<'_> {
    fn drop(&mut self) {
        if let Some(call) = self.call.take() {
            self.app.audit.record(audit::Call {
                outcome: self.outcome,
                duration: self.started.elapsed(),
                ..call
            });
        }
    }
}
