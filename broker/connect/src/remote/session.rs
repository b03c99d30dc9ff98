//! One session with a legacy server, from its `initialize` until the server forgets it.

use std::sync::OnceLock;

use broker_mcp::{Object, code, headers};
use http::HeaderValue;
use tokio::sync::SetOnce;
use url::Url;

use super::failure::Failure;
use crate::web::Request;

/// The code that the SDKs' example servers give to a request with an unknown session id.
const SDK_SERVER_ERROR: i64 = -32000;

#[derive(Default)]
pub struct HttpSession {
    /// The value of `Mcp-Session-Id`. A stateless server gives none.
    id: Option<HeaderValue>,
    /// Where messages are posted in the HTTP+SSE transport of 2024, whose answers all come on one
    /// stream. `None` in Streamable HTTP.
    pub sse_endpoint: Option<Url>,
    version: OnceLock<HeaderValue>,
    /// Set once the server has had `notifications/initialized`, which no request may overtake, and
    /// the session's stream has been tried. It is also set when the session ends, so that no call
    /// waits for ever.
    ready: SetOnce<()>,
    ended: SetOnce<()>,
}

impl HttpSession {
    pub fn streamable(mut id: Option<HeaderValue>) -> Self {
        if let Some(id) = &mut id {
            id.set_sensitive(true);
        }
        Self {
            id,
            ..Self::default()
        }
    }

    pub fn sse(endpoint: Url) -> Self {
        Self {
            sse_endpoint: Some(endpoint),
            ..Self::default()
        }
    }

    pub fn has_id(&self) -> bool {
        self.id.is_some()
    }

    /// Takes the negotiated revision from the result of `initialize`.
    pub fn record_version(&self, result: &Object) {
        if let Some(version) = result.str("protocolVersion") {
            self.version.get_or_init(|| headers::encode(&version));
        }
    }

    /// Makes `request` part of this session.
    pub fn add_headers(&self, mut request: Request) -> Request {
        if let Some(id) = &self.id {
            request.headers.insert(headers::SESSION, id.clone());
        }
        if let Some(version) = self.version.get() {
            request.headers.insert(headers::VERSION, version.clone());
        }
        request
    }

    /// Whether `failure` says that the server has forgotten this session. The specification has it
    /// answer 404. Servers written after the SDKs' examples answer 400, and name the cause only in
    /// prose.
    pub fn is_lost_by(&self, failure: &Failure) -> bool {
        if self.id.is_none() && self.sse_endpoint.is_none() {
            return false;
        }
        match failure {
            Failure::Refused { status: 404, .. } => true,
            Failure::Refused { status: 400, error } => {
                matches!(error.code(), SDK_SERVER_ERROR | code::INVALID_REQUEST)
                    && error.to_string().to_lowercase().contains("session id")
            }
            _ => false,
        }
    }

    pub fn set_ready(&self) {
        let _ = self.ready.set(());
    }

    pub fn is_ready(&self) -> bool {
        self.ready.initialized()
    }

    pub async fn ready(&self) {
        self.ready.wait().await;
    }

    /// Closes the session's streams, and wakes the calls that wait on it.
    pub fn end(&self) {
        self.set_ready();
        let _ = self.ended.set(());
    }

    pub fn has_ended(&self) -> bool {
        self.ended.initialized()
    }

    pub async fn ended(&self) {
        self.ended.wait().await;
    }
}
