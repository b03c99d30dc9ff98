//! A legacy session's event streams, and resuming them on any replica.
//!
//! An event's id is `REPLICA.STREAM.NUMBER`. A request's stream is named `SERIAL-ID`, with the request's
//! id in base64, so that whoever finds the stream gone can still end the request with an error.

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
use super::outbox::Outbox;
use super::reply::{self, Refusal};
use super::sessions::Held;
use crate::cluster::Notice;

/// How many of a session's finished streams can still be resumed.
const FINISHED: usize = 16;
const MAX_ID: usize = 256;

/// The start of a stream, which from 2025-11-25 is an event that gives the client a place to resume at.
fn opening(held: &Held, place: &str) -> impl Stream<Item = Bytes> + use<> {
    let primed = held.version() >= Some(Revision::V2025_11_25);
    stream::iter([if primed {
        format!("id: {place}\nretry: 1000\ndata: \n\n").into()
    } else {
        Bytes::from_static(b": open\n\n")
    }])
}

pub fn open_for_request(
    held: &Held,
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
    let streams = &mut held.state.lock().streams;
    let finished: Vec<_> = streams
        .iter()
        .filter(|(_, outbox)| outbox.is_finished())
        .map(|(serial, _)| *serial)
        .collect();
    finished
        .iter()
        .rev()
        .skip(FINISHED)
        .for_each(|serial| drop(streams.remove(serial)));
    streams.insert(serial, outbox.clone());
    opening(held, &format!("{name}.0")).chain(reply::events(reader, Some(name)))
}

/// The rest of a stream that this replica has, after the event `place`.
pub fn resume(held: &Held, place: &str) -> Option<BoxStream<'static, Bytes>> {
    let (name, after) = place.rsplit_once('.')?;
    let (outbox, after) = match name
        .strip_prefix(instance())?
        .strip_prefix('.')?
        .split_once('-')
    {
        Some((serial, _)) => (
            held.state
                .lock()
                .streams
                .get(&serial.parse().ok()?)?
                .clone(),
            after.parse().ok()?,
        ),
        None => (
            name.ends_with(&held.copy)
                .then(|| held.background.clone())?,
            after.parse().ok()?,
        ),
    };
    let reader = Some(outbox.read(Some(after))).filter(|reader| !reader.lost_its_end)?;
    Some(reply::events(reader, Some(name.into())).boxed())
}

pub async fn get(
    endpoint: &Endpoint,
    held: Arc<Held>,
    place: Option<&str>,
) -> Result<Response, Refusal> {
    let Some(place) = place else {
        return Ok(open_background(endpoint, &held, false));
    };
    let unknown = || {
        Refusal::invalid(
            StatusCode::BAD_REQUEST,
            "Last-Event-ID is not the id of an event",
        )
    };
    let [replica, name, _] = place
        .split('.')
        .collect::<Vec<_>>()
        .try_into()
        .map_err(|_| unknown())?;
    let request = name.split_once('-').map(|(_, id)| {
        Json::parse(String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(id).ok()?).ok()?)
    });
    let request = request.map(|id| id.ok_or_else(unknown)).transpose()?;
    let rest = match &endpoint.app.relay.cluster {
        Some(_) if replica != instance() => {
            crate::cluster::resume(&endpoint.app, replica, &held.id, place).await
        }
        _ => resume(&held, place),
    };
    let Some(request) = request else {
        return Ok(match rest {
            Some(rest) => {
                held.state
                    .lock()
                    .listening
                    .iter_mut()
                    .for_each(|service| listen(endpoint, &held, service));
                reply::event_stream(opening(&held, place).chain(rest), endpoint.end(true))
            }
            None => open_background(endpoint, &held, true),
        });
    };
    let Some(mut rest) = rest.map(|rest| Box::pin(rest.peekable())) else {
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
    // A client would come back for ever to a stream that ends without a response, as a cancelled one does.
    if let Ok(None) =
        tokio::time::timeout(std::time::Duration::from_millis(100), rest.as_mut().peek()).await
    {
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    Ok(reply::event_stream(
        opening(&held, place).chain(rest),
        endpoint.end(false),
    ))
}

/// Listens as the present credential, which may be a successor of the one that listened before.
fn listen(endpoint: &Endpoint, held: &Held, service: &mut Arc<dyn broker_mcp::Service>) {
    *service = endpoint.service();
    held.session.listen(service);
}

fn open_background(endpoint: &Endpoint, held: &Held, missed: bool) -> Response {
    let reader = held.background.read(None);
    listen(
        endpoint,
        held,
        held.state
            .lock()
            .listening
            .get_or_insert_with(|| endpoint.service()),
    );
    if let Some(cluster) = &endpoint.app.relay.cluster {
        cluster.announce(Notice::Streaming {
            session: held.id.clone(),
        });
    }
    let lists = Filter {
        tools: missed,
        prompts: missed,
        resources: missed,
        ..Filter::default()
    };
    lists.changes().for_each(|method| {
        held.background.send(Message::Notification {
            method,
            params: Object::new(),
        })
    });
    let name = format!("{}.{}", instance(), held.copy);
    let opening = opening(held, &format!("{name}.{}", reader.starts_after));
    reply::event_stream(
        opening.chain(reply::events(reader, Some(name))),
        endpoint.end(true),
    )
}
