//! An MCP endpoint with its caller, and running a request there.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{FromRequestParts, Path};
use axum::response::{IntoResponse, Response};
use broker_mcp::{Service, Task};
use futures_util::future::BoxFuture;
use http::request::Parts;
use http::{HeaderMap, StatusCode};

use super::intake::accepts;
use super::outbox::{Event, Outbox};
use super::reply::{EVENTS, JSON, Refusal};
use super::{Merged, Route};
use crate::app::App;
use crate::auth::{ClientAuth, Principal};

/// `/mcp` or `/mcp/{server}`, and who is calling it.
pub struct Endpoint {
    pub app: Arc<App>,
    pub principal: Arc<Principal>,
    /// Empty for the merged endpoint.
    pub slug: String,
}

impl FromRequestParts<Arc<App>> for Endpoint {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Response> {
        let ClientAuth(principal) = ClientAuth::from_request_parts(parts, app).await?;
        let slug = Option::<Path<String>>::from_request_parts(parts, app)
            .await
            .map_err(IntoResponse::into_response)?;
        let endpoint = Self {
            app: app.clone(),
            principal,
            slug: slug.map(|slug| slug.0).unwrap_or_default(),
        };
        if !endpoint.slug.is_empty()
            && endpoint
                .route()
                .entry()
                .await
                .is_ok_and(|entry| entry.is_none())
        {
            let why = format!(
                "You have no server named {:.200}, or this token may not use it",
                endpoint.slug
            );
            return Err(Refusal::invalid(StatusCode::NOT_FOUND, why).into_response());
        }
        Ok(endpoint)
    }
}

/// Marks an outbox finished when the work that fills it ends or is dropped.
struct Filling(Arc<Outbox>);

impl Drop for Filling {
    fn drop(&mut self) {
        self.0.finish();
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Span {
    /// Until it is answered or its client hangs up.
    Connection,
    /// Until it is answered, even if its client hangs up.
    Answer,
    /// Until its client hangs up. Draining doesn't wait for it.
    Endless,
}

/// A request being worked on. Its connection's task does that for as long as it waits for the reply.
pub struct Running {
    work: Option<BoxFuture<'static, ()>>,
    span: Span,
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
        self.work
            .take()
            .filter(|_| self.span == Span::Answer)
            .map(tokio::spawn);
    }
}

impl Endpoint {
    pub fn route(&self) -> Route {
        Route {
            app: self.app.clone(),
            principal: self.principal.clone(),
            slug: self.slug.clone(),
        }
    }

    pub fn merged(&self) -> Merged {
        Merged {
            app: self.app.clone(),
            principal: self.principal.clone(),
        }
    }

    pub fn service(&self) -> Arc<dyn Service> {
        if self.slug.is_empty() {
            Arc::new(self.merged())
        } else {
            Arc::new(self.route())
        }
    }

    pub fn outbox(&self) -> Arc<Outbox> {
        Outbox::new(&self.app.relay.budgets, &self.principal.holder)
    }

    /// `work` fills `outbox`, and is cut short by revocation.
    pub fn run(
        &self,
        work: impl Future + Send + 'static,
        outbox: &Arc<Outbox>,
        span: Span,
    ) -> Running {
        let endless = span == Span::Endless;
        let guards = (
            Filling(outbox.clone()),
            (!endless).then(|| self.app.relay.calls.token()),
        );
        let end = self.end(endless);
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
            span,
            outbox: outbox.clone(),
        }
    }

    /// Completes on revocation. A stream that is `endless` also ends when its token expires or the gateway
    /// stops, whereas a call is let finish.
    pub fn end(&self, endless: bool) -> impl Future<Output = ()> + Send + use<> {
        let (principal, stopping) = (
            self.principal.clone(),
            endless.then(|| self.app.relay.stopping.clone()),
        );
        async move {
            match stopping {
                Some(stopping) => drop(stopping.run_until_cancelled(principal.revoked()).await),
                None => principal.revocation.cancelled().await,
            }
        }
    }

    /// The responses, unless the client takes a stream and they are not all there is within `patience`.
    pub async fn responses(
        &self,
        headers: &HeaderMap,
        running: &mut Running,
        patience: Duration,
    ) -> Result<Option<Vec<Event>>, Refusal> {
        let responses = match (accepts(headers, JSON), accepts(headers, EVENTS)) {
            (false, _) => None,
            (true, false) => running.responses(false).await,
            (true, true) => tokio::time::timeout(patience, running.responses(true))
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
