//! An MCP endpoint with its caller, and running a request there.

use std::sync::Arc;
use std::time::Duration;

use broker_mcp::{Error, Json, Message, Outlet, Service, Task, code};
use futures_util::future::BoxFuture;

use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;

use super::intake::accepts;
use super::record::{self, Audited};
use super::reply::{EVENTS, JSON, KEEP_ALIVE, Refusal};
use super::{AllServers, Relay, Route};
use crate::auth::Principal;
use crate::ids::{Slug, Target};
use crate::metrics::Outcome;
use crate::outbox::budget::{Budget, Charge};
use crate::outbox::{Event, Outbox};

/// A credential's rate limit (`Pace`) delays a request by at most this. One that would have to wait
/// longer is refused after this long.
const LONGEST_WAIT: Duration = Duration::from_secs(5);
/// A stream stays open this long after a revocation, so that the error can still be read.
const LAST_WORDS: Duration = Duration::from_millis(500);
/// What the audit trail has for the method of a request that was refused before that was read.
pub const UNREAD: &str = "request";

/// `/mcp` or `/mcp/{server}`, and who is calling it.
pub struct Endpoint {
    pub(super) relay: Arc<Relay>,
    pub(super) principal: Arc<Principal>,
    pub(super) target: Target,
    pub(super) budget: Arc<Budget>,
    /// For the messages of this request. The work on them takes it over.
    pub(super) charge: Mutex<Option<Charge>>,
}

/// Marks an outbox finished when the work that fills it ends or is dropped.
struct FinishOnDrop(Arc<Outbox>);

impl Drop for FinishOnDrop {
    fn drop(&mut self) {
        self.0.finish();
    }
}

/// How long the work on a request goes on.
#[derive(Clone, Copy, PartialEq)]
pub enum Lifetime {
    /// Until it is answered or its client hangs up.
    Connection,
    /// Until it is answered, even if its client hangs up.
    Answer,
    /// Until its client hangs up. Draining doesn't wait for it.
    Endless,
}

/// The work on a request. The connection's own task polls it while it waits for the reply, so that
/// a quick call needs no task of its own. It gets one only if it outlasts that wait.
pub struct Running {
    work: Option<BoxFuture<'static, ()>>,
    lifetime: Lifetime,
    outbox: Arc<Outbox>,
}

impl Running {
    /// Goes on in a task, which ends with the handle.
    pub fn into_task(mut self) -> Option<Task> {
        self.work.take().map(Task::spawn)
    }

    /// Whether the client takes only JSON, and the work is not done yet.
    pub fn needs_late_json(&self, headers: &HeaderMap) -> bool {
        self.work.is_some() && !accepts(headers, EVENTS)
    }

    pub async fn all_responses(mut self) -> Vec<Event> {
        self.responses(false).await.unwrap_or_default()
    }

    async fn responses(&mut self, streams: bool) -> Option<Vec<Event>> {
        if let Some(work) = &mut self.work {
            tokio::select! {
                biased;
                () = work => self.work = None,
                () = self.outbox.has_more_than_responses(), if streams => {}
            }
        }
        self.outbox.responses(streams)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if self.lifetime == Lifetime::Answer
            && let Some(work) = self.work.take()
        {
            tokio::spawn(work);
        }
    }
}

impl Endpoint {
    /// For a call that doesn't come over HTTP.
    pub fn new(relay: Arc<Relay>, principal: Arc<Principal>, target: Target) -> Self {
        Self {
            budget: relay.budgets.of(&principal.user, &principal.holder),
            charge: None.into(),
            relay,
            principal,
            target,
        }
    }

    /// Every request to an MCP endpoint passes here first.
    pub async fn open(
        relay: Arc<Relay>,
        principal: Arc<Principal>,
        target: Target,
    ) -> Result<Self, Refusal> {
        let endpoint = Self::new(relay, principal, target);
        let wait = endpoint.budget.pace.wait();
        if !wait.is_zero() {
            // Boxed, so that the timer is not part of every call's future.
            Box::pin(tokio::time::sleep(wait.min(LONGEST_WAIT))).await;
        }
        if wait > LONGEST_WAIT {
            let why = "This token has had too many requests refused, or opened too many sessions: slow down";
            // This refusal is not counted against the rate limit, or a token that keeps trying would
            // never recover.
            endpoint.audit_refusal(UNREAD, String::new(), Outcome::Denied);
            return Err(Refusal::too_many(Error::new(code::OVER_LIMIT, why)));
        }
        // If the store is down, the request goes on and gets that error in JSON-RPC's own form.
        if let Target::Server(slug) = &endpoint.target
            && let Ok(None) = endpoint.route(slug).server().await
        {
            let why = format!("You have no server named {slug:.200}, or this token may not use it");
            endpoint.budget.pace.count_refusal(0);
            endpoint.audit_refusal(UNREAD, String::new(), Outcome::Denied);
            return Err(Refusal::invalid(StatusCode::NOT_FOUND, why));
        }
        Ok(endpoint)
    }

    /// For a request that never reaches [`Self::service`].
    pub(super) fn audit_refusal(&self, method: &str, name: String, outcome: Outcome) {
        let mut call = record::asked(&self.principal, &self.target, method, name);
        call.outcome = outcome;
        self.relay.audit.record(call, Duration::ZERO);
    }

    pub fn route(&self, slug: &Slug) -> Route {
        Route {
            relay: self.relay.clone(),
            principal: self.principal.clone(),
            slug: slug.clone(),
        }
    }

    fn merged(&self) -> AllServers {
        AllServers {
            relay: self.relay.clone(),
            principal: self.principal.clone(),
        }
    }

    pub fn service(&self) -> Arc<dyn Service> {
        match &self.target {
            Target::Merged => Arc::new(Audited::new(self, self.merged())),
            Target::Server(slug) => Arc::new(Audited::new(self, self.route(slug))),
        }
    }

    /// A part of the caller's budget, for a result that is held outside an outbox.
    pub fn new_charge(&self) -> Charge {
        self.budget.charge()
    }

    pub fn outbox(&self) -> Arc<Outbox> {
        Outbox::new(self.budget.clone())
    }

    /// Starts the work on one message. A revocation cuts it short, and a request then gets an error
    /// that says so.
    pub fn revocable(
        &self,
        message: Message,
        outlet: Arc<dyn Outlet>,
        start: &dyn Fn(Message) -> BoxFuture<'static, ()>,
    ) -> impl Future<Output = ()> + Send + use<> {
        let id: Option<Json> = match &message {
            Message::Request { id, .. } => Some(id.clone()),
            _ => None,
        };
        let principal = self.principal.clone();
        let work = start(message);
        async move {
            let finished = principal.revocation.run_until_cancelled(work).await;
            if let (None, Some(id)) = (finished, id) {
                let why = "The token was revoked during the call, whose outcome is unknown";
                let outcome = Err(Error::unavailable(why));
                outlet.send(Message::Response { id, outcome });
            }
        }
    }

    /// Runs the work on messages that get no answer. It goes on by itself if it has to wait long
    /// for a server.
    pub async fn accept(&self, work: impl Future + Send + 'static, outbox: &Arc<Outbox>) {
        let mut running = self.run(work, outbox, Lifetime::Answer);
        let _ = tokio::time::timeout(KEEP_ALIVE, running.responses(false)).await;
    }

    /// `work` fills `outbox`.
    pub fn run(
        &self,
        work: impl Future + Send + 'static,
        outbox: &Arc<Outbox>,
        lifetime: Lifetime,
    ) -> Running {
        let endless = lifetime == Lifetime::Endless;
        let guards = (
            FinishOnDrop(outbox.clone()),
            (!endless).then(|| self.relay.calls.token()),
            self.charge.lock().take(),
        );
        // Boxed, so that it can move to a task after it has begun.
        let work: BoxFuture<_> = if endless {
            let end = self.end(true);
            Box::pin(async move {
                let _guards = guards;
                tokio::select! {
                    biased;
                    _ = work => {}
                    () = end => {}
                }
            })
        } else {
            Box::pin(async move {
                let _guards = guards;
                work.await;
            })
        };
        Running {
            work: Some(work),
            lifetime,
            outbox: outbox.clone(),
        }
    }

    /// Completes when a reply's stream must be closed, which is on revocation. An `endless` stream is
    /// also closed when its token expires or gets other limits, when the gateway stops, and when a
    /// revocation could go unnoticed. In those cases a call is allowed to finish.
    pub fn end(&self, endless: bool) -> impl Future<Output = ()> + Send + use<> {
        let principal = self.principal.clone();
        let health = self.relay.health.clone();
        async move {
            if endless {
                tokio::select! {
                    () = principal.revoked() => {}
                    () = health.stop.cancelled() => {}
                    () = health.lapsed() => {}
                }
            } else {
                principal.revocation.cancelled().await;
                tokio::time::sleep(LAST_WORDS).await;
            }
        }
    }

    /// The responses, for a plain JSON reply. `None` means that the reply has to be streamed: the
    /// client takes only events, something came before the responses, or `wait` has passed.
    pub async fn responses(
        &self,
        headers: &HeaderMap,
        running: &mut Running,
        wait: Duration,
    ) -> Option<Vec<Event>> {
        if !accepts(headers, JSON) {
            return None;
        }
        let streams = accepts(headers, EVENTS);
        let wait = if streams { wait } else { KEEP_ALIVE };
        let responses = tokio::time::timeout(wait, running.responses(streams)).await;
        responses.ok()?.filter(|responses| !responses.is_empty())
    }
}
