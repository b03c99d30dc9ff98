//! JSON-RPC messages as the bodies of HTTP requests and responses.

use broker_mcp::{ByteString, Json, Method, Object};
use bytes::Bytes;
use http::header::ACCEPT;
use url::Url;

use crate::web::Request;

pub const EVENT_STREAM: &str = "text/event-stream";

/// A JSON-RPC request on its way to the server.
pub struct Call {
    pub id: Json,
    pub method: Method,
    pub params: Object,
    /// The whole request as JSON text.
    pub body: Bytes,
}

pub fn post(url: &Url, body: &Bytes) -> Request {
    Request::post(url.clone(), body.clone()).with(ACCEPT, "application/json, text/event-stream")
}

/// A body or an event's data as text, without a byte order mark or surrounding white space. Bytes
/// that are not UTF-8 are replaced, so that one bad character doesn't cost a call its answer.
pub fn decode(bytes: Vec<u8>) -> ByteString {
    let text = match String::from_utf8(bytes) {
        Ok(text) => text,
        Err(error) => String::from_utf8_lossy(error.as_bytes()).into_owned(),
    };
    let text = ByteString::from(text);
    text.slice_ref(text.trim_start_matches('\u{feff}').trim())
}
