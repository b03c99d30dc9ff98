//! Streamable HTTP as it was in 2025: sessions, a GET stream, and requests that outlive their
//! connection.

use std::sync::Arc;
use std::time::Duration;

use axum::response::{IntoResponse, Response};
use broker_mcp::{Client, Error, Message, Method, Outlet, Revision, Settings, headers, revision};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{StreamExt, stream};
use http::{HeaderMap, StatusCode, header};

use super::endpoint::{Endpoint, Lifetime};
use super::intake::{accepts, is_modern};
use super::reply::{self, EVENTS, KEEP_ALIVE, Refusal};
use super::sessions::{LegacySession, Setting};
use super::streams;
use crate::outbox::{Event, Outbox};

/// A reply that takes longer becomes a stream, which the client can resume.
const STREAM_AFTER: Duration = Duration::from_secs(1);
/// How many of a batch's messages are started before the task yields to other connections.
const BEGUN_IN_ONE_TURN: usize = 16;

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
    let Some(id) = headers.get(headers::SESSION) else {
        return Ok(session_for_one_request(endpoint, headers));
    };
    let id = id.to_str().unwrap_or_default();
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

/// Some hosted clients send their calls with no session. Such a request gets one that is not stored,
/// as a client with no capabilities.
fn session_for_one_request(endpoint: &Endpoint, headers: &HeaderMap) -> Arc<LegacySession> {
    let holder = &endpoint.principal.holder;
    let named = headers
        .get(headers::VERSION)
        .and_then(|name| name.to_str().ok());
    // The specification has a server assume this revision when the header is absent.
    let version = named
        .and_then(Revision::parse_legacy)
        .unwrap_or(Revision::V2025_03_26);
    let sessions = &endpoint.relay.sessions;
    let session = sessions.create(
        broker_mcp::nonce(),
        &endpoint.principal.user,
        holder,
        &endpoint.target,
    );
    session.mcp.restore(Settings {
        client: Client {
            holder: holder.to_string(),
            info: None,
            ..Client::own(version)
        },
        subscriptions: Default::default(),
    });
    session
}

pub async fn post(
    endpoint: &Endpoint,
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
        return Box::pin(initialize(endpoint, headers, message)).await;
    }
    let subscribes = |message: &Message| {
        matches!(
            message,
            Message::Request {
                method: Method::Subscribe,
                ..
            }
        )
    };
    if !headers.contains_key(headers::SESSION) && messages.iter().any(subscribes) {
        let why =
            "Mcp-Session-Id is missing, and a subscription needs a session: send initialize first";
        return Err(Refusal::invalid(StatusCode::BAD_REQUEST, why));
    }
    let session = find_session(endpoint, headers).await?;
    let modern = |message: &Message| matches!(message, Message::Request { params, .. } if revision::claimed(params).is_some());
    let unfit = |message: &Message| opens(message) || modern(message);
    if batch && (session.version() != Some(Revision::V2025_03_26) || messages.iter().any(unfit)) {
        let rule =
            "Only revision 2025-03-26 has batches, and without initialize or modern requests";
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
    let work = messages.into_iter().map(|message| {
        endpoint.revocable(message, outbox.clone(), &|message| {
            handle(endpoint, &session, message, &outbox)
        })
    });
    let work = join_in_turns(work.collect());
    let Some(request) = request else {
        endpoint.accept(work, &outbox).await;
        return Ok(StatusCode::ACCEPTED.into_response());
    };
    let mut running = endpoint.run(work, &outbox, Lifetime::Answer);
    if let Some(responses) = endpoint
        .responses(headers, &mut running, STREAM_AFTER)
        .await
    {
        return Ok(reply::json(StatusCode::OK, joined(responses, batch)));
    }
    if running.needs_late_json(headers) {
        return Ok(reply::late_json(async move {
            joined(running.all_responses().await, batch)
        }));
    }
    Ok(reply::event_stream(
        streams::open_for_request(&session, &request, &outbox),
        endpoint.end(false),
    ))
}

/// Does the work on all of a request's messages at once. It is begun a few at a time, so that a
/// batch doesn't hold up the other connections of its thread.
async fn join_in_turns(mut all: Vec<impl Future<Output = ()>>) {
    if all.len() == 1 {
        return all.remove(0).await;
    }
    #[expect(
        clippy::async_yields_async,
        reason = "the work is awaited below, beside the rest"
    )]
    let paced = stream::iter(all)
        .enumerate()
        .then(|(index, work)| async move {
            if (index + 1) % BEGUN_IN_ONE_TURN == 0 {
                tokio::task::yield_now().await;
            }
            work
        });
    // Boxed, so that this is not part of every call's future.
    Box::pin(paced.for_each_concurrent(None, |work| work)).await;
}

/// The responses as one JSON text.
fn joined(responses: Vec<Event>, batch: bool) -> Vec<Bytes> {
    let mut pieces = Vec::new();
    for response in responses {
        if batch {
            let separator = if pieces.is_empty() { b"[" } else { b"," };
            pieces.push(Bytes::from_static(separator));
        }
        pieces.extend(response.pieces);
    }
    if batch && !pieces.is_empty() {
        pieces.push(Bytes::from_static(b"]"));
    }
    pieces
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
    if let (Setting::Subscribe(_), Message::Request { id, .. }) = (&setting, &message)
        && let Err(error) = endpoint.relay.sessions.make_room(&endpoint.budget)
    {
        outbox.send(Message::Response {
            id: id.clone(),
            outcome: Err(error),
        });
        return Box::pin(async {});
    }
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

async fn initialize(
    endpoint: &Endpoint,
    headers: &HeaderMap,
    message: Message,
) -> Result<Response, Refusal> {
    if let Some(why) = endpoint.relay.health.outage() {
        return Err(Refusal::unavailable(Error::unavailable(format!(
            "The gateway takes no new clients now: {why}"
        ))));
    }
    let sessions = endpoint.relay.sessions.clone();
    sessions
        .make_room(&endpoint.budget)
        .map_err(Refusal::too_many)?;
    let principal = &endpoint.principal;
    let session = sessions.create(
        broker_mcp::nonce(),
        &principal.user,
        &principal.holder,
        &endpoint.target,
    );
    let session_header = [(headers::SESSION, session.id.clone())];
    let last = Arc::new(LastMessage::default());
    let work = endpoint.revocable(message, last.clone(), &|message| {
        session
            .mcp
            .handle(message, endpoint.service(), last.clone())
    });
    // Gives the response, and whether the session was kept.
    let mut opening = Box::pin(async move {
        work.await;
        let kept = sessions.add(&session).await;
        let response = last.0.lock().take();
        (response, kept)
    });
    let text = |response: Option<Message>| {
        let pieces = response.map(|response| response.to_text().into_pieces());
        pieces.unwrap_or_default()
    };

    if let Ok((response, kept)) = tokio::time::timeout(KEEP_ALIVE, &mut opening).await {
        let response = reply::json(StatusCode::OK, text(response));
        return Ok((kept?.then_some(session_header), response).into_response());
    }
    // The server is still starting. The headers can't wait for it, so they name a session that may
    // never come to be.
    let late = async move {
        let (mut response, kept) = opening.await;
        if let (Some(Message::Response { outcome, .. }), Err(error)) = (&mut response, kept) {
            *outcome = Err(reply::database_down(error));
        }
        text(response)
    };
    let response = if accepts(headers, EVENTS) {
        reply::late_event(late)
    } else {
        reply::late_json(late)
    };
    Ok((session_header, response).into_response())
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
    let settings = session.mcp.settings();
    endpoint.relay.sessions.end(&session.id).await?;
    if let Some(settings) = settings {
        endpoint.stop_instances_of_session(settings.client).await;
    }
    Ok(StatusCode::OK.into_response())
}
