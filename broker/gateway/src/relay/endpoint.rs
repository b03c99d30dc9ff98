//! An MCP endpoint with its caller, and running a request there.

use std::sync::Arc;
use std::time::Duration;

use broker_mcp::{Service, Task};
use futures_util::future::BoxFuture;

use http::{HeaderMap, StatusCode};

use super::intake::accepts;
use super::reply::{EVENTS, JSON, Refusal};
use super::{Merged, Relay, Route};
use crate::auth::Principal;
use crate::ids::{Slug, Target};
use crate::outbox::{Event, Outbox};

/// `/mcp` or `/mcp/{server}`, and who is calling it.
pub struct Endpoint {
    pub(super) relay: Arc<Relay>,
    pub(super) principal: Arc<Principal>,
    pub(super) target: Target,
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
    /// Every request to an MCP endpoint passes here first.
    pub async fn open(
        relay: Arc<Relay>,
        principal: Arc<Principal>,
        target: Target,
    ) -> Result<Self, Refusal> {
        let endpoint = Self {
            relay,
            principal,
            target,
        };
        // If the store is down, the request goes on and gets that error in JSON-RPC's own form.
        if let Target::Server(slug) = &endpoint.target
            && let Ok(None) = endpoint.route(slug).server().await
        {
            let why = format!("You have no server named {slug:.200}, or this token may not use it");
            return Err(Refusal::invalid(StatusCode::NOT_FOUND, why));
        }
        Ok(endpoint)
    }

    pub fn route(&self, slug: &Slug) -> Route {
        Route {
            relay: self.relay.clone(),
            principal: self.principal.clone(),
            slug: slug.clone(),
        }
    }

    pub fn merged(&self) -> Merged {
        Merged {
            relay: self.relay.clone(),
            principal: self.principal.clone(),
        }
    }

    pub fn service(&self) -> Arc<dyn Service> {
        match &self.target {
            Target::Merged => Arc::new(self.merged()),
            Target::Server(slug) => Arc::new(self.route(slug)),
        }
    }

    pub fn outbox(&self) -> Arc<Outbox> {
        Outbox::new(&self.relay.budgets, &self.principal.holder)
    }

    /// `work` fills `outbox`, and is cut short by revocation.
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
        );
        let end = self.end(endless);
        // Boxed, so that it can move to a task after it has begun.
        let work = Box::pin(async move {
            let _guards = guards;
            tokio::select! {
                biased;
                () = end => {}
                _ = work => {}
            }
        });
        Running {
            work: Some(work),
            lifetime,
            outbox: outbox.clone(),
        }
    }

    /// Completes on revocation. A stream that is `endless` also ends when its token expires or the
    /// gateway stops, whereas a call is let finish.
    pub fn end(&self, endless: bool) -> impl Future<Output = ()> + Send + use<> {
        let principal = self.principal.clone();
        let stopping = endless.then(|| self.relay.health.stop.clone());
        async move {
            match stopping {
                Some(stopping) => drop(stopping.run_until_cancelled(principal.revoked()).await),
                None => principal.revocation.cancelled().await,
            }
        }
    }

    /// The responses, for a plain JSON reply. `None` means that the reply has to be an event
    /// stream: the client takes nothing else, something came before the responses, or `wait` has
    /// passed.
    pub async fn responses(
        &self,
        headers: &HeaderMap,
        running: &mut Running,
        wait: Duration,
    ) -> Result<Option<Vec<Event>>, Refusal> {
        let responses = match (accepts(headers, JSON), accepts(headers, EVENTS)) {
            (false, _) => None,
            (true, false) => running.responses(false).await,
            (true, true) => tokio::time::timeout(wait, running.responses(true))
                .await
                .ok()
                .flatten(),
        };
        match responses {
            Some(none) if none.is_empty() && self.principal.revocation.is_cancelled() => {
                Err(Refusal::invalid(
                    StatusCode::UNAUTHORIZED,
                    "The token was revoked during the call",
                ))
            }
            responses => Ok(responses.filter(|responses| !responses.is_empty())),
        }
    }
}
