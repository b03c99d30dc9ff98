//! Streamable HTTP as it is from 2026: each POST stands alone, and hanging up cancels it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use axum::response::{IntoResponse, Response};
use broker_mcp::{Error, Json, Message, Method, Object, Outlet, Session, headers, revision};
use bytes::Bytes;
use futures_util::StreamExt;
use http::{HeaderMap, StatusCode};
use tokio_util::sync::CancellationToken;

use super::endpoint::{Endpoint, Lifetime};
use super::reply::{self, Refusal};
use crate::ids::Target;
use crate::outbox::{Event, Kind, Outbox};

/// A reply's status depends on its outcome, so it waits this long before it becomes a stream.
const STREAM_AFTER: Duration = Duration::from_secs(10);

/// Answers a listen that is dropped because the gateway stops, so that its client can tell that from a
/// broken connection.
struct Farewell {
    listen: Json,
    outbox: Arc<Outbox>,
    stop: CancellationToken,
}

impl Drop for Farewell {
    fn drop(&mut self) {
        if self.stop.is_cancelled() {
            let meta = Object::new().with(revision::key::SUBSCRIPTION, self.listen.clone());
            let result = Object::new().with("resultType", "complete");
            self.outbox.send(Message::Response {
                id: self.listen.clone(),
                outcome: Ok(result.with("_meta", meta)),
            });
        }
    }
}

impl Endpoint {
    pub async fn post_modern(
        &self,
        headers: &HeaderMap,
        message: Message,
        claim: Option<String>,
    ) -> Result<Response, Refusal> {
        static REQUESTS: AtomicU64 = AtomicU64::new(0);
        let endless = match &message {
            Message::Request { method, params, .. } => {
                self.check(headers, method, params, claim)
                    .await
                    .map_err(Refusal::bad)?;
                Some(*method == Method::Listen)
            }
            _ => None,
        };
        // Nothing shows that two modern requests come from one client.
        let client = format!(
            "{}-{}",
            broker_mcp::instance(),
            REQUESTS.fetch_add(1, Ordering::Relaxed)
        );
        let outbox = self.outbox();
        let farewell = match &message {
            Message::Request { id, .. } if endless == Some(true) => Some(Farewell {
                listen: id.clone(),
                outbox: outbox.clone(),
                stop: self.relay.health.stop.clone(),
            }),
            _ => None,
        };
        let session = Session::new(client, self.principal.holder.to_string(), outbox.clone());
        let work = self.revocable(message, outbox.clone(), &|message| {
            session.handle(message, self.service(), outbox.clone())
        });
        let Some(endless) = endless else {
            self.accept(work, &outbox).await;
            return Ok(StatusCode::ACCEPTED.into_response());
        };
        let work = async move {
            let _sent_when_dropped = farewell;
            work.await;
        };
        let mut running = self.run(
            work,
            &outbox,
            if endless {
                Lifetime::Endless
            } else {
                Lifetime::Connection
            },
        );
        if let Some(Event {
            kind: Kind::Response(status),
            pieces,
            ..
        }) = self
            .responses(headers, &mut running, STREAM_AFTER)
            .await
            .and_then(|mut one| one.pop())
        {
            return Ok(reply::json(status, pieces));
        }
        if running.needs_late_json(headers) {
            return Ok(reply::late_json(async {
                let response = running.all_responses().await.pop();
                response.map(|event| event.pieces).unwrap_or_default()
            }));
        }
        // A client cancels by hanging up. That drops the stream, so the stream owns the task.
        let call = running.into_task();
        let events = reply::events(outbox.read(None), None).map(move |text: Bytes| {
            let _owned_by_the_stream = &call;
            text
        });
        // A listen's stream ends with its work, so that the farewell is still sent.
        Ok(reply::event_stream(events, self.end(false)))
    }

    async fn check(
        &self,
        headers: &HeaderMap,
        method: &Method,
        params: &Object,
        claim: Option<String>,
    ) -> Result<(), Error> {
        let lacks = |key| Error::invalid_params(format!("_meta lacks {key}"));
        let version = claim.ok_or_else(|| lacks(revision::key::VERSION))?;
        headers::check(headers, &version, method, params)?;
        if !params
            .child("_meta")
            .get(revision::key::CAPABILITIES)
            .is_some_and(Json::is_object)
        {
            return Err(lacks(revision::key::CAPABILITIES));
        }
        let name = params.str("name").filter(|_| *method == Method::CallTool);
        let Some(name) = name else { return Ok(()) };
        let mirrors = self.mirrors(&name).await.unwrap_or_default();
        headers::check_mirrors(headers, params, &mirrors)
    }

    /// The arguments that a tool wants repeated in headers, if the principal may know.
    async fn mirrors(&self, name: &str) -> Option<Vec<headers::Mirror>> {
        let limits = &self.principal.limits;
        let Target::Server(slug) = &self.target else {
            let catalog = self.relay.catalog(&self.principal.user).await.ok()?;
            let tool = catalog
                .tool(name)
                .filter(|tool| limits.allows_tool(&tool.server.slug, &tool.name))?;
            return headers::mirrors(&tool.definition).ok();
        };
        let server = self
            .route(slug)
            .server()
            .await
            .ok()?
            .filter(|_| limits.allows_tool(slug, name))?;
        let status = server.status(&self.relay.devices).await?;
        let definition = &status
            .tool(name)
            .filter(|tool| tool.definition.contains(headers::MARK))?
            .definition;
        headers::mirrors(&Json::parse(&**definition)?).ok()
    }
}
