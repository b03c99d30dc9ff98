//! HTTP replies: refusals, JSON bodies and event streams.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use broker_mcp::{Error, Json, Object};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use http::{HeaderValue, StatusCode, header};

use crate::outbox::{Event, Reader};
use crate::store::StoreError;

pub const JSON: &str = "application/json";
pub const EVENTS: &str = "text/event-stream";
/// No reply is silent for longer, since proxies end one that is. Envoy's limit is 15 s.
pub const KEEP_ALIVE: Duration = Duration::from_secs(10);
const COMMENT: &[u8] = b": keep-alive\n\n";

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

    pub fn too_many(error: Error) -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, error)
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
        let mut response = Object::new().with("jsonrpc", "2.0");
        // JSON-RPC has `null` for an id that isn't known, but MCP's schemas want it left out.
        if self.id.text() != "null" {
            response.set("id", self.id);
        }
        let text = Json::from(response.with("error", self.error.0))
            .text()
            .into_owned();
        json(self.status, vec![text.into()])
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

/// `filler` now, and again after each [`KEEP_ALIVE`], until `text` is ready.
fn filled(
    filler: &'static [u8],
    text: impl Future<Output = Vec<Bytes>> + Send + 'static,
) -> impl Stream<Item = Bytes> + Send {
    let filler = move || vec![Bytes::from_static(filler)];
    let rest = stream::unfold(Some(Box::pin(text)), move |text| async move {
        let mut text = text?;
        Some(match tokio::time::timeout(KEEP_ALIVE, &mut text).await {
            Ok(pieces) => (pieces, None),
            Err(_) => (filler(), Some(text)),
        })
    });
    stream::iter([filler()]).chain(rest).flat_map(stream::iter)
}

/// A JSON reply that is not ready yet. White space before a value is part of JSON.
pub fn late_json(text: impl Future<Output = Vec<Bytes>> + Send + 'static) -> Response {
    let headers = [("content-type", JSON), ("x-accel-buffering", "no")];
    let body = Body::from_stream(filled(b"\n", text).map(Ok::<_, Infallible>));
    (headers, body).into_response()
}

/// An event stream of one message that is not ready yet.
pub fn late_event(text: impl Future<Output = Vec<Bytes>> + Send + 'static) -> Response {
    let event = async { framed(String::new(), text.await).collect() };
    event_stream(filled(COMMENT, event), std::future::pending())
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
            Err(_) => vec![Bytes::from_static(COMMENT)],
        };
        Some((stream::iter(text), (reader, name)))
    });
    batches.flatten()
}

fn frame(event: Event, name: Option<&str>) -> impl Iterator<Item = Bytes> + use<> {
    let id = name
        .map(|name| format!("id: {name}.{}\n", event.number))
        .unwrap_or_default();
    framed(id, event.pieces)
}

fn framed(id: String, pieces: Vec<Bytes>) -> impl Iterator<Item = Bytes> {
    let start = Bytes::from(id + "event: message\ndata: ");
    [start]
        .into_iter()
        .chain(pieces)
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
