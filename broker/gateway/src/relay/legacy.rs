//! Streamable HTTP as it was in 2025: sessions, a GET stream, and requests that outlive their
//! connection.

use std::sync::Arc;
use std::time::Duration;

use axum::response::{IntoResponse, Response};
use broker_mcp::{Error, Message, Method, Outlet, Revision, headers, revision};
use bytes::Bytes;
use futures_util::future::{BoxFuture, join_all};
use http::{HeaderMap, StatusCode, header};

use super::endpoint::{Endpoint, Lifetime};
use super::intake::{accepts, is_modern};
use super::reply::{self, EVENTS, Refusal};
use super::sessions::{LegacySession, Setting};
use super::streams;
use crate::outbox::Outbox;

/// A reply that takes longer becomes a stream, which the client can resume.
const STREAM_AFTER: Duration = Duration::from_secs(1);
const MAX_BATCH: usize = 1000;

async fn find_session(
    endpoint: &Endpoint,
    headers: &HeaderMap,
) -> Result<Arc<LegacySession>, Refusal> {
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
    let session = endpoint.relay.sessions.find(id).await?;
    let session = session.filter(|session| {
        session.holder == endpoint.principal.holder && session.target == endpoint.target
    });
    session.ok_or_else(|| {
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
    let opens = |message: &Message| {
        matches!(
            message,
            Message::Request {
                method: Method::Initialize,
                ..
            }
        )
    };
    if !batch && let Some(message) = messages.pop_if(|message| opens(message)) {
        // Boxed, so that its queries are not part of every call's future.
        return Box::pin(initialize(endpoint, message)).await;
    }
    let session = find_session(&endpoint, headers).await?;
    let modern = |message: &Message| matches!(message, Message::Request { params, .. } if revision::claimed(params).is_some());
    let unfit = |message: &Message| opens(message) || modern(message);
    if batch
        && (session.version() != Some(Revision::V2025_03_26)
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
            .map(|message| handle(&endpoint, &session, message, &outbox)),
    );
    let Some(request) = request else {
        work.await;
        return Ok(StatusCode::ACCEPTED.into_response());
    };
    let mut running = endpoint.run(work, &outbox, Lifetime::Answer);
    let Some(responses) = endpoint
        .responses(headers, &mut running, STREAM_AFTER)
        .await?
    else {
        return Ok(reply::event_stream(
            streams::open_for_request(&session, &request, &outbox),
            endpoint.end(false),
        ));
    };
    let mut pieces = Vec::new();
    for response in responses {
        if batch {
            let separator = if pieces.is_empty() { b"[" } else { b"," };
            pieces.push(Bytes::from_static(separator));
        }
        pieces.extend(response.pieces);
    }
    if batch {
        pieces.push(Bytes::from_static(b"]"));
    }
    Ok(reply::json(StatusCode::OK, pieces))
}

/// The work on one message. It is boxed because each kind of message has a future of its own type.
fn handle(
    endpoint: &Endpoint,
    session: &Arc<LegacySession>,
    message: Message,
    outbox: &Arc<Outbox>,
) -> BoxFuture<'static, ()> {
    let setting = match &message {
        Message::Request { method, params, .. } => Setting::of(method, params),
        Message::Notification { method, .. } if *method != Method::Cancelled => None,
        _ => {
            return Box::pin(
                endpoint
                    .relay
                    .sessions
                    .clone()
                    .settle(session.clone(), message),
            );
        }
    };
    let Some(setting) = setting else {
        return session
            .mcp
            .handle(message, endpoint.service(), outbox.clone());
    };
    // The response is held back until the setting is stored. Otherwise the client's next request
    // could reach a replica that doesn't know of it yet.
    let sessions = endpoint.relay.sessions.clone();
    let session = session.clone();
    let outbox = outbox.clone();
    let last = Arc::new(LastMessage::default());
    let work = session
        .mcp
        .handle(message, endpoint.service(), last.clone());
    Box::pin(async move {
        work.await;
        let Some(Message::Response { id, mut outcome }) = last.0.lock().take() else {
            return;
        };
        if outcome.is_ok()
            && let Err(error) = sessions.save(&session, &setting).await
        {
            outcome = Err(reply::database_down(error));
        }
        outbox.send(Message::Response { id, outcome });
    })
}

/// Keeps the last message instead of sending it.
#[derive(Default)]
struct LastMessage(parking_lot::Mutex<Option<Message>>);

impl Outlet for LastMessage {
    fn send(&self, message: Message) {
        *self.0.lock() = Some(message);
    }
}

async fn initialize(endpoint: Endpoint, message: Message) -> Result<Response, Refusal> {
    let Endpoint {
        relay,
        principal,
        target,
    } = &endpoint;
    if let Some(why) = relay.health.outage() {
        return Err(Refusal::unavailable(Error::unavailable(format!(
            "The gateway takes no new clients now: {why}"
        ))));
    }
    let session = relay
        .sessions
        .create(broker_mcp::nonce(), &principal.holder, target);
    let last = Arc::new(LastMessage::default());
    session
        .mcp
        .handle(message, endpoint.service(), last.clone())
        .await;
    let response = last
        .0
        .lock()
        .take()
        .map(|response| response.to_text().into_pieces());
    let response = reply::json(StatusCode::OK, response.unwrap_or_default());
    if !relay.sessions.add(&session, &principal.user).await? {
        return Ok(response);
    }
    Ok(([(headers::SESSION, session.id.as_str())], response).into_response())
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
    let session = find_session(&endpoint, &headers).await?;
    streams::get(
        &endpoint,
        session,
        headers.get("last-event-id").and_then(|id| id.to_str().ok()),
    )
    .await
}

pub async fn delete(endpoint: Endpoint, headers: HeaderMap) -> Result<Response, Refusal> {
    if let Some(refusal) = needs_session(&headers) {
        return Ok(refusal);
    }
    let session = find_session(&endpoint, &headers).await?;
    endpoint.relay.sessions.end(&session.id).await?;
    Ok(StatusCode::OK.into_response())
}
