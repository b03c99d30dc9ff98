//! HTTP replies: refusals, JSON bodies and event streams.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use broker_mcp::{Error, Json, Message};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use http::{HeaderValue, StatusCode, header};

use crate::outbox::{Event, Reader};
use crate::store::StoreError;

pub const JSON: &str = "application/json";
pub const EVENTS: &str = "text/event-stream";
const KEEP_ALIVE: Duration = Duration::from_secs(15);

/// A JSON-RPC error with an HTTP status.
pub struct Refusal {
    pub status: StatusCode,
    pub id: Json,
    pub error: Error,
}

impl Refusal {
    pub fn new(status: StatusCode, error: Error) -> Self {
        Self {
            status,
            id: Json::NULL,
            error,
        }
    }

    pub fn invalid(status: StatusCode, why: impl AsRef<str>) -> Self {
        Self::new(status, Error::new(broker_mcp::code::INVALID_REQUEST, why))
    }

    pub fn bad(error: Error) -> Self {
        Self::new(StatusCode::BAD_REQUEST, error)
    }

    pub fn unavailable(error: Error) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, error)
    }
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        Self::unavailable(database_down(error))
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        json(
            self.status,
            Message::Response {
                id: self.id,
                outcome: Err(self.error),
            }
            .to_text()
            .into_pieces(),
        )
    }
}

pub fn database_down(error: StoreError) -> Error {
    tracing::warn!("{error}");
    Error::unavailable("The gateway's database is unavailable")
}

pub fn json(status: StatusCode, mut pieces: Vec<Bytes>) -> Response {
    let length = pieces.iter().map(Bytes::len).sum::<usize>();
    let body = match pieces.len() {
        1 => pieces.remove(0).into(),
        _ => Body::from_stream(stream::iter(pieces).map(Ok::<_, Infallible>)),
    };
    (
        status,
        [
            (header::CONTENT_TYPE, HeaderValue::from_static(JSON)),
            (header::CONTENT_LENGTH, length.into()),
        ],
        body,
    )
        .into_response()
}

/// The events of `reader` as SSE. With a `name`, each has the id `NAME.NUMBER` and is kept for
/// resuming.
pub fn events(reader: Reader, name: Option<String>) -> impl Stream<Item = Bytes> + Send {
    let batches = stream::unfold((reader, name), async |(mut reader, name)| {
        let text = match tokio::time::timeout(KEEP_ALIVE, reader.next(name.is_some())).await {
            Ok(events) => events?
                .into_iter()
                .flat_map(|event| frame(event, name.as_deref()))
                .collect(),
            Err(_) => vec![Bytes::from_static(b": keep-alive\n\n")],
        };
        Some((stream::iter(text), (reader, name)))
    });
    batches.flatten()
}

fn frame(event: Event, name: Option<&str>) -> impl Iterator<Item = Bytes> + use<> {
    let id = name
        .map(|name| format!("id: {name}.{}\n", event.number))
        .unwrap_or_default();
    let start = Bytes::from(id + "event: message\ndata: ");
    [start]
        .into_iter()
        .chain(event.pieces)
        .chain([Bytes::from_static(b"\n\n")])
}

/// An event stream that also ends when `end` does.
pub fn event_stream(
    text: impl Stream<Item = Bytes> + Send + 'static,
    end: impl Future<Output = ()> + Send + 'static,
) -> Response {
    let headers = [
        ("content-type", EVENTS),
        ("cache-control", "no-store"),
        ("x-accel-buffering", "no"),
    ];
    (
        headers,
        Body::from_stream(text.take_until(end).map(Ok::<_, Infallible>)),
    )
        .into_response()
}
