//! A legacy session's event streams, and resuming them on any replica.
//!
//! An event's id is `REPLICA.STREAM.NUMBER`. A request's stream is named `SERIAL-ID`, with the
//! request's id in base64, so that whoever finds the stream gone can still end the request with an
//! error.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use broker_mcp::{Error, Filter, Json, Message, Object, Outlet, Revision, instance};
use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use http::StatusCode;

use super::endpoint::Endpoint;
use super::replicas::Notice;
use super::reply::{self, Refusal};
use super::sessions::LegacySession;
use crate::outbox::Outbox;

/// How many of a session's finished streams can still be resumed.
const FINISHED: usize = 16;
/// A longer request id is left out of its stream's name, which is repeated in every event.
const MAX_ID: usize = 256;

/// The start of a stream, which from 2025-11-25 is an event that gives the client an id to resume
/// from.
fn opening(session: &LegacySession, last_event: &str) -> impl Stream<Item = Bytes> + use<> {
    let primed = session.version() >= Some(Revision::V2025_11_25);
    stream::iter([if primed {
        format!("id: {last_event}\nretry: 1000\ndata: \n\n").into()
    } else {
        Bytes::from_static(b": open\n\n")
    }])
}

pub fn open_for_request(
    session: &LegacySession,
    request: &Json,
    outbox: &Arc<Outbox>,
) -> impl Stream<Item = Bytes> + use<> {
    static SERIAL: AtomicU64 = AtomicU64::new(0);
    let serial = SERIAL.fetch_add(1, Ordering::Relaxed);
    let id = Some(request.text())
        .filter(|id| id.len() <= MAX_ID)
        .unwrap_or("null".into());
    let name = format!(
        "{}.{serial}-{}",
        instance(),
        BASE64_URL_SAFE_NO_PAD.encode(&*id)
    );
    let reader = outbox.read(None);
    let streams = &mut session.state.lock().streams;
    let finished: Vec<_> = streams
        .iter()
        .filter(|(_, outbox)| outbox.is_finished())
        .map(|(serial, _)| *serial)
        .collect();
    for serial in finished.iter().rev().skip(FINISHED) {
        streams.remove(serial);
    }
    streams.insert(serial, outbox.clone());
    opening(session, &format!("{name}.0")).chain(reply::events(reader, Some(name)))
}

impl LegacySession {
    /// For a client that has missed events, any of which may have announced a change.
    fn announce_every_change(&self) {
        let lists = Filter {
            tools: true,
            prompts: true,
            resources: true,
            ..Filter::default()
        };
        for method in lists.changes() {
            self.background
                .send(Message::notification(method, Object::new()));
        }
    }

    /// The rest of a stream that this replica has, after the event with the id `last_event`.
    pub fn resume(&self, last_event: &str) -> Option<BoxStream<'static, Bytes>> {
        let (name, number) = last_event.rsplit_once('.')?;
        let stream = name.strip_prefix(instance())?.strip_prefix('.')?;
        let outbox = match stream.split_once('-') {
            Some((serial, _)) => self
                .state
                .lock()
                .streams
                .get(&serial.parse().ok()?)?
                .clone(),
            None if stream.ends_with(&self.copy) => self.background.clone(),
            None => return None,
        };
        let reader = outbox.read(Some(number.parse().ok()?));
        if reader.lost_its_end {
            return None;
        }
        if reader.missed && Arc::ptr_eq(&outbox, &self.background) {
            self.announce_every_change();
        }
        Some(reply::events(reader, Some(name.into())).boxed())
    }
}

pub async fn get(
    endpoint: &Endpoint,
    session: Arc<LegacySession>,
    last_event: Option<&str>,
) -> Result<Response, Refusal> {
    let Some(last_event) = last_event else {
        return Ok(open_background(endpoint, &session, false));
    };
    let unknown = || {
        Refusal::invalid(
            StatusCode::BAD_REQUEST,
            "Last-Event-ID is not the id of an event",
        )
    };
    let [replica, name, _] = last_event
        .split('.')
        .collect::<Vec<_>>()
        .try_into()
        .map_err(|_| unknown())?;
    let request = name.split_once('-').map(|(_, id)| {
        Json::parse(String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(id).ok()?).ok()?)
    });
    let request = request.map(|id| id.ok_or_else(unknown)).transpose()?;
    let rest = endpoint
        .relay
        .sessions
        .resume(&session, replica, last_event)
        .await;
    let Some(request) = request else {
        return Ok(match rest {
            Some(rest) => {
                if let Some(service) = &mut session.state.lock().listening {
                    listen(endpoint, &session, service);
                }
                reply::event_stream(
                    opening(&session, last_event).chain(rest),
                    end_of_background(endpoint, &session),
                )
            }
            None => open_background(endpoint, &session, true),
        });
    };
    let Some(mut rest) = rest.map(StreamExt::peekable) else {
        let why =
            "The gateway no longer has this call, whose outcome is unknown. It was not repeated";
        let outbox = Arc::new(Outbox::default());
        outbox.send(Message::Response {
            id: request,
            outcome: Err(Error::unavailable(why)),
        });
        outbox.finish();
        return Ok(reply::event_stream(
            reply::events(outbox.read(None), None),
            endpoint.end(false),
        ));
    };
    // A cancelled request's stream ends without a response, and a client would keep reconnecting
    // for that response. Status 204 tells it to stop.
    if let Ok(None) = tokio::time::timeout(
        std::time::Duration::from_millis(100),
        Pin::new(&mut rest).peek(),
    )
    .await
    {
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    Ok(reply::event_stream(
        opening(&session, last_event).chain(rest),
        endpoint.end(false),
    ))
}

/// Listens as the present credential, which may be a successor of the one that listened before.
fn listen(
    endpoint: &Endpoint,
    session: &LegacySession,
    service: &mut Arc<dyn broker_mcp::Service>,
) {
    *service = endpoint.service();
    session.mcp.listen(service);
}

/// When the GET stream must end. The stream owns this, so for as long as it is open, the client's
/// instances don't count as idle.
fn end_of_background(
    endpoint: &Endpoint,
    session: &LegacySession,
) -> impl Future<Output = ()> + Send + use<> {
    let shown = session.mcp.show_stream(&endpoint.service());
    let end = endpoint.end(true);
    async move {
        end.await;
        drop(shown);
    }
}

/// Opens the GET stream. If the client has `missed` events, it is told that every list has changed.
fn open_background(endpoint: &Endpoint, session: &LegacySession, missed: bool) -> Response {
    let reader = session.background.read(None);
    listen(
        endpoint,
        session,
        session
            .state
            .lock()
            .listening
            .get_or_insert_with(|| endpoint.service()),
    );
    endpoint.relay.sessions.announce(Notice::Streaming {
        session: session.id.clone(),
    });
    if missed || reader.missed {
        session.announce_every_change();
    }
    let name = format!("{}.{}", instance(), session.copy);
    let opening = opening(session, &format!("{name}.{}", reader.starts_after));
    reply::event_stream(
        opening.chain(reply::events(reader, Some(name))),
        end_of_background(endpoint, session),
    )
}
