//! POST to an MCP endpoint: what all revisions share, and the modern one.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use axum::body::Body;
use axum::extract::{FromRequestParts, Path, Request};
use axum::response::{IntoResponse, Response};
use broker_mcp::{
    ByteString, Error, Json, LISTEN, Message, Object, Service, Session, Task, code, headers, revision,
};
use broker_schema::limit;
use bytes::Bytes;
use futures_util::StreamExt;
use http::request::Parts;
use http::{HeaderMap, StatusCode, header};

use super::outbox::{Event, Kind, Outbox};
use super::reply::{self, EVENTS, JSON, Refusal};
use super::{Merged, Route, legacy};
use crate::app::App;
use crate::auth::{ClientAuth, Principal};
use crate::devices;

/// A modern reply's status depends on its outcome, so it waits this long before it becomes a stream.
const PATIENCE: Duration = Duration::from_secs(10);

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
        let endpoint =
            Self { app: app.clone(), principal, slug: slug.map(|slug| slug.0).unwrap_or_default() };
        if !endpoint.slug.is_empty() && endpoint.route().entry().await.is_ok_and(|entry| entry.is_none()) {
            let why =
                format!("You have no server named {:.200}, or this token may not use it", endpoint.slug);
            return Err(Refusal::invalid(StatusCode::NOT_FOUND, why).into_response());
        }
        Ok(endpoint)
    }
}

pub fn accepts(headers: &HeaderMap, kind: &str) -> bool {
    let mut lists = headers.get_all(header::ACCEPT).iter().filter_map(|list| list.to_str().ok()).peekable();
    lists.peek().is_none()
        || lists.flat_map(|list| list.split(',')).any(|range| is_type(range, kind) || is_type(range, "*/*"))
}

fn is_type(value: &str, kind: &str) -> bool {
    value.split(';').next().is_some_and(|value| value.trim().eq_ignore_ascii_case(kind))
}

async fn read_body(headers: &HeaderMap, body: Body) -> Result<ByteString, Refusal> {
    if !headers
        .get(header::CONTENT_TYPE)
        .is_some_and(|value| value.to_str().is_ok_and(|value| is_type(value, JSON)))
    {
        return Err(Refusal::invalid(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "Content-Type must be application/json",
        ));
    }
    if !accepts(headers, JSON) && !accepts(headers, EVENTS) {
        return Err(Refusal::invalid(
            StatusCode::NOT_ACCEPTABLE,
            "Accept must list application/json and text/event-stream",
        ));
    }
    let too_large = || {
        Refusal::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            Error::new(code::OVER_LIMIT, "The body is over the limit of 64 MiB"),
        )
    };
    if axum::body::HttpBody::size_hint(&body).lower() > limit::FRAME as u64 {
        return Err(too_large());
    }
    let bytes = axum::body::to_bytes(body, limit::FRAME).await.map_err(|_| too_large())?;
    bytes.try_into().map_err(|_| Refusal::bad(Error::new(code::PARSE, "Parse error: not UTF-8")))
}

pub async fn post(endpoint: Endpoint, request: Request) -> Result<Response, Refusal> {
    let (Parts { headers, .. }, body) = request.into_parts();
    let text = read_body(&headers, body).await?;
    let invalid = |invalid: broker_mcp::Invalid| Refusal { id: invalid.id, ..Refusal::bad(invalid.error) };
    if let Some(batch) = Message::parse_batch(&text) {
        let batch = batch.into_iter().collect::<Result<_, _>>().map_err(invalid)?;
        return legacy::post(endpoint, &headers, batch, true).await;
    }
    let message = Message::parse(text).map_err(invalid)?;
    let (id, claim) = match &message {
        Message::Request { id, params, .. } => (id.clone(), revision::claimed(params)),
        _ => (Json::NULL, None),
    };
    let reply = if claim.is_some() || is_modern(&headers) {
        endpoint.post_modern(&headers, message, claim).await
    } else {
        legacy::post(endpoint, &headers, vec![message], false).await
    };
    reply.map_err(|refusal| Refusal { id, ..refusal })
}

pub fn is_modern(headers: &HeaderMap) -> bool {
    headers.get(headers::VERSION).is_some_and(|version| version == revision::MODERN)
}

/// Marks an outbox finished when the work that fills it ends or is dropped.
struct Filling(Arc<Outbox>);

impl Drop for Filling {
    fn drop(&mut self) {
        self.0.finish();
    }
}

impl Endpoint {
    fn route(&self) -> Route {
        Route { app: self.app.clone(), principal: self.principal.clone(), slug: self.slug.clone() }
    }

    fn merged(&self) -> Merged {
        Merged { app: self.app.clone(), principal: self.principal.clone() }
    }

    pub fn service(&self) -> Arc<dyn Service> {
        if self.slug.is_empty() { Arc::new(self.merged()) } else { Arc::new(self.route()) }
    }

    pub fn outbox(&self) -> Arc<Outbox> {
        Outbox::new(&self.app.relay.budgets, &self.principal.holder)
    }

    /// `work`, cut short by revocation. Draining waits for it unless it is `endless`.
    pub fn supervised<W: Future + Send>(
        &self,
        work: W,
        outbox: &Arc<Outbox>,
        endless: bool,
    ) -> impl Future<Output = ()> + Send + use<W> {
        let guards = (Filling(outbox.clone()), (!endless).then(|| self.app.relay.calls.token()));
        let end = self.end(endless);
        async move {
            let _guards = guards;
            tokio::select! {
                biased;
                _ = work => {}
                () = end => {}
            }
        }
    }

    /// Completes on revocation and, for a stream that is `endless`, when the gateway is stopping.
    pub fn end(&self, endless: bool) -> impl Future<Output = ()> + Send + use<> {
        let (principal, stopping) =
            (self.principal.clone(), endless.then(|| self.app.relay.stopping.clone()));
        async move {
            match stopping {
                Some(stopping) => drop(stopping.run_until_cancelled(principal.revoked()).await),
                None => principal.revoked().await,
            }
        }
    }

    /// The responses, unless the client takes a stream and they are not all there is within `patience`.
    pub async fn responses(
        &self,
        headers: &HeaderMap,
        outbox: &Outbox,
        patience: Duration,
    ) -> Result<Option<Vec<Event>>, Refusal> {
        let responses = match (accepts(headers, JSON), accepts(headers, EVENTS)) {
            (false, _) => None,
            (true, false) => outbox.responses(false).await,
            (true, true) => tokio::time::timeout(patience, outbox.responses(true)).await.ok().flatten(),
        };
        match responses {
            Some(none) if none.is_empty() && self.principal.revocation.is_cancelled() => {
                Err(Refusal::invalid(StatusCode::UNAUTHORIZED, "The token was revoked during the call"))
            }
            responses => Ok(responses.filter(|responses| !responses.is_empty())),
        }
    }

    async fn post_modern(
        &self,
        headers: &HeaderMap,
        message: Message,
        claim: Option<String>,
    ) -> Result<Response, Refusal> {
        static REQUESTS: AtomicU64 = AtomicU64::new(0);
        let endless = match &message {
            Message::Request { method, params, .. } => {
                self.check(headers, method, params, claim).await.map_err(Refusal::bad)?;
                Some(method == LISTEN)
            }
            _ => None,
        };
        // Nothing shows that two modern requests come from one client.
        let client = format!("{}-{}", broker_mcp::instance(), REQUESTS.fetch_add(1, Ordering::Relaxed));
        let outbox = self.outbox();
        let work = Session::new(client, self.principal.holder.clone(), outbox.clone()).handle(
            message,
            self.service(),
            outbox.clone(),
        );
        let Some(endless) = endless else {
            work.await;
            return Ok(StatusCode::ACCEPTED.into_response());
        };
        // A client cancels by hanging up, which drops this.
        let call = Task::spawn(self.supervised(work, &outbox, endless));
        if let Some(Event { kind: Kind::Response(status), pieces, .. }) =
            self.responses(headers, &outbox, PATIENCE).await?.and_then(|mut one| one.pop())
        {
            return Ok(reply::json(status, pieces));
        }
        let events = reply::events(outbox.read(None), None).map(move |text: Bytes| (text, &call).0);
        Ok(reply::event_stream(events, self.end(endless)))
    }

    async fn check(
        &self,
        headers: &HeaderMap,
        method: &str,
        params: &Object,
        claim: Option<String>,
    ) -> Result<(), Error> {
        let lacks = |key| Error::invalid_params(format!("_meta lacks {key}"));
        let version = claim.ok_or_else(|| lacks(revision::key::VERSION))?;
        headers::check(headers, &version, method, params)?;
        if !params.child("_meta").get(revision::key::CAPABILITIES).is_some_and(Json::is_object) {
            return Err(lacks(revision::key::CAPABILITIES));
        }
        let name = params.str("name").filter(|_| method == "tools/call");
        let Some(name) = name else { return Ok(()) };
        let mirrors = self.mirrors(&name).await.unwrap_or_default();
        headers::check_mirrors(headers, params, &mirrors)
    }

    /// The arguments that a tool wants repeated in headers, if the principal may know.
    async fn mirrors(&self, name: &str) -> Option<Vec<headers::Mirror>> {
        let limits = &self.principal.limits;
        if self.slug.is_empty() {
            let catalog = self.merged().catalog().await.ok()?;
            let tool = catalog.tool(name).filter(|tool| limits.allows_tool(&tool.server.slug, &tool.name))?;
            return headers::mirrors(&tool.definition).ok();
        }
        let entry = self.route().entry().await.ok()?.filter(|_| limits.allows_tool(&self.slug, name))?;
        let status = devices::server_status(&self.app, &entry.key, &entry.name).await?;
        let definition =
            &status.tool(name).filter(|tool| tool.definition.contains(headers::MARK))?.definition;
        headers::mirrors(&Json::parse(&**definition)?).ok()
    }
}
