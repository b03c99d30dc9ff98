//! Streamable HTTP as it was in 2025: sessions, a GET stream, and requests that outlive their connection.

use std::sync::Arc;
use std::time::Duration;

use axum::response::{IntoResponse, Response};
use broker_mcp::{Asks, Error, Json, Message, Outlet, Revision, headers, revision};
use bytes::Bytes;
use futures_util::future::{BoxFuture, join_all};
use http::{HeaderMap, StatusCode, header};

use super::endpoint::{Endpoint, Span};
use super::intake::{accepts, is_modern};
use super::outbox::Outbox;
use super::reply::{self, EVENTS, Refusal};
use super::sessions::{Held, Setting};
use super::streams;
use crate::cluster::Notice;

/// A reply that takes longer becomes a stream, which the client can resume.
const PATIENCE: Duration = Duration::from_secs(1);
const MAX_BATCH: usize = 1000;

async fn session(endpoint: &Endpoint, headers: &HeaderMap) -> Result<Arc<Held>, Refusal> {
    if let Some(version) = headers.get(headers::VERSION).filter(|sent| {
        sent.to_str()
            .ok()
            .and_then(Revision::parse_legacy)
            .is_none()
    }) {
        return Err(Refusal::bad(revision::unsupported(
            version.to_str().unwrap_or_default(),
        )));
    }
    let missing = || {
        Refusal::invalid(
            StatusCode::BAD_REQUEST,
            "Mcp-Session-Id is missing: send initialize first",
        )
    };
    let id = headers
        .get(headers::SESSION)
        .ok_or_else(missing)?
        .to_str()
        .unwrap_or_default();
    let held = endpoint.app.relay.sessions.find(&endpoint.app, id).await?;
    let held = held
        .filter(|held| held.holder == endpoint.principal.holder && held.endpoint == endpoint.slug);
    held.ok_or_else(|| {
        Refusal::invalid(
            StatusCode::NOT_FOUND,
            "The session has ended: send initialize again",
        )
    })
}

pub async fn post(
    endpoint: Endpoint,
    headers: &HeaderMap,
    mut messages: Vec<Message>,
    batch: bool,
) -> Result<Response, Refusal> {
    let opens = |message: &Message| matches!(message, Message::Request { method, .. } if method == "initialize");
    if !batch && let Some(message) = messages.pop_if(|message| opens(message)) {
        return Box::pin(initialize(endpoint, message)).await;
    }
    let held = session(&endpoint, headers).await?;
    let modern = |message: &Message| matches!(message, Message::Request { params, .. } if revision::claimed(params).is_some());
    let unfit = |message: &Message| opens(message) || modern(message);
    if batch
        && (held.version() != Some(Revision::V2025_03_26)
            || messages.len() > MAX_BATCH
            || messages.iter().any(unfit))
    {
        let rule = format!(
            "Only revision 2025-03-26 has batches, of up to {MAX_BATCH} messages and without initialize or modern requests"
        );
        return Err(Refusal::invalid(StatusCode::BAD_REQUEST, rule));
    }
    let request = messages.iter().find_map(|message| {
        if let Message::Request { id, .. } = message {
            Some(id.clone())
        } else {
            None
        }
    });
    let outbox = endpoint.outbox();
    let work = join_all(
        messages
            .into_iter()
            .map(|message| handle(&endpoint, &held, message, &outbox)),
    );
    let Some(request) = request else {
        work.await;
        return Ok(StatusCode::ACCEPTED.into_response());
    };
    let mut running = endpoint.run(work, &outbox, Span::Answer);
    let Some(responses) = endpoint.responses(headers, &mut running, PATIENCE).await? else {
        return Ok(reply::event_stream(
            streams::open_for_request(&held, &request, &outbox),
            endpoint.end(false),
        ));
    };
    let mut pieces = Vec::new();
    for response in responses {
        pieces
            .extend(batch.then(|| Bytes::from_static(if pieces.is_empty() { b"[" } else { b"," })));
        pieces.extend(response.pieces);
    }
    pieces.extend(batch.then_some(Bytes::from_static(b"]")));
    Ok(reply::json(StatusCode::OK, pieces))
}

fn handle(
    endpoint: &Endpoint,
    held: &Arc<Held>,
    message: Message,
    outbox: &Arc<Outbox>,
) -> BoxFuture<'static, ()> {
    let setting = match &message {
        Message::Request { method, params, .. } => Setting::of(method, params),
        Message::Notification { method, .. } if method != "notifications/cancelled" => None,
        _ => return Box::pin(settle(endpoint.app.clone(), held.clone(), message)),
    };
    let Some(setting) = setting else {
        return held
            .session
            .handle(message, endpoint.service(), outbox.clone());
    };
    // The client hears that a setting is made only once every replica can know.
    let (app, held, outbox, catch) = (
        endpoint.app.clone(),
        held.clone(),
        outbox.clone(),
        Arc::new(Catch::default()),
    );
    let work = held
        .session
        .handle(message, endpoint.service(), catch.clone());
    Box::pin(async move {
        work.await;
        let Some(Message::Response { id, mut outcome }) = catch.0.lock().take() else {
            return;
        };
        if outcome.is_ok()
            && let Err(error) = held.save(&app, &setting).await
        {
            outcome = Err(reply::database_down(error));
        }
        outbox.send(Message::Response { id, outcome });
    })
}

/// Applies a response or cancellation, on whichever replica has the request.
async fn settle(app: Arc<crate::app::App>, held: Arc<Held>, message: Message) {
    let (false, Some(cluster)) = (held.session.settle(&message), &app.relay.cluster) else {
        return;
    };
    match &message {
        Message::Response { id, .. } => {
            cluster
                .settle(&Asks::origin(id).unwrap_or_default(), &held.id, &message)
                .await
        }
        Message::Notification { params, .. } => {
            let request = params
                .get("requestId")
                .filter(|id| id.text().len() < 4096)
                .map_or(Json::NULL, Json::detached);
            cluster.announce(Notice::Cancelled {
                session: held.id.clone(),
                request: request.text().into(),
            });
        }
        Message::Request { .. } => {}
    }
}

/// Keeps the last message instead of sending it.
#[derive(Default)]
struct Catch(parking_lot::Mutex<Option<Message>>);

impl Outlet for Catch {
    fn send(&self, message: Message) {
        *self.0.lock() = Some(message);
    }
}

async fn initialize(endpoint: Endpoint, message: Message) -> Result<Response, Refusal> {
    let Endpoint {
        app,
        principal,
        slug,
    } = &endpoint;
    if let Some(why) = app.outage() {
        return Err(Refusal::unavailable(Error::unavailable(format!(
            "The gateway takes no new clients now: {why}"
        ))));
    }
    let held = Held::new(app, broker_mcp::nonce(), &principal.holder, slug);
    let catch = Arc::new(Catch::default());
    held.session
        .handle(message, endpoint.service(), catch.clone())
        .await;
    let response = catch
        .0
        .lock()
        .take()
        .map(|response| response.to_text().into_pieces());
    let response = reply::json(StatusCode::OK, response.unwrap_or_default());
    Ok(
        match app.relay.sessions.add(app, &held, &principal.user).await? {
            true => ([(headers::SESSION, held.id.as_str())], response).into_response(),
            false => response,
        },
    )
}

/// Without a session there is nothing to GET or DELETE, as in the modern revision.
fn needs_session(headers: &HeaderMap) -> Option<Response> {
    (is_modern(headers) || !headers.contains_key(headers::SESSION)).then(|| {
        let why = "This is a Streamable HTTP endpoint for MCP clients: POST to it";
        (
            [(header::ALLOW, "POST")],
            Refusal::invalid(StatusCode::METHOD_NOT_ALLOWED, why),
        )
            .into_response()
    })
}

pub async fn get(endpoint: Endpoint, headers: HeaderMap) -> Result<Response, Refusal> {
    if let Some(refusal) = needs_session(&headers) {
        return Ok(refusal);
    }
    if !accepts(&headers, EVENTS) {
        return Err(Refusal::invalid(
            StatusCode::NOT_ACCEPTABLE,
            "Accept must list text/event-stream",
        ));
    }
    let held = session(&endpoint, &headers).await?;
    streams::get(
        &endpoint,
        held,
        headers.get("last-event-id").and_then(|id| id.to_str().ok()),
    )
    .await
}

pub async fn delete(endpoint: Endpoint, headers: HeaderMap) -> Result<Response, Refusal> {
    if let Some(refusal) = needs_session(&headers) {
        return Ok(refusal);
    }
    let held = session(&endpoint, &headers).await?;
    endpoint
        .app
        .relay
        .sessions
        .end(&endpoint.app, &held.id)
        .await?;
    Ok(StatusCode::OK.into_response())
}
