//! One request, and the HTTP answer to it, in either era.

use broker_mcp::{ByteString, Error, Json, Message, Method, Object, code};
use broker_schema::limit;
use bytes::Bytes;
use http::header::ACCEPT;
use reqwest::Response;
use url::Url;

use super::Remote;
use super::link::Link;
use crate::web::{self, Request};

pub const EVENTS: &str = "text/event-stream";

pub struct Call {
    pub id: Json,
    pub method: Method,
    pub params: Object,
    pub body: Bytes,
}

/// An HTTP status that is not a success.
pub struct Refusal {
    pub status: u16,
    pub error: Error,
}

impl Remote {
    /// `version` is the one that a modern request claims.
    pub(super) async fn perform(&self, call: &Call, version: Option<String>) -> Result<(), Error> {
        if call.body.len() > limit::FRAME {
            return Err(Error::new(
                code::OVER_LIMIT,
                "The request is larger than 64 MiB, so it was not sent",
            ));
        }
        match version {
            Some(version) => self.call_modern(call, &version).await,
            None if call.method == Method::Initialize => Box::pin(self.initialize(call)).await,
            None => self.call_legacy(call).await,
        }
    }

    pub(super) async fn send(&self, request: Request) -> crate::Result<Result<Response, Refusal>> {
        let response = self.shared.client.send(request).await?;
        if !response.status().is_success() {
            return Ok(Err(Refusal::of(response, self.link().is_some()).await));
        }
        self.shared.accepted.notify_waiters();
        Ok(Ok(response))
    }

    /// Reads what the server sends in answer to `call`. With a `link`, a broken stream can be resumed.
    pub(super) async fn read_answer(
        &self,
        call: &Call,
        response: Response,
        link: Option<&Link>,
    ) -> Result<(), Error> {
        if web::has_type(&response, EVENTS) {
            return self.follow(response, &call.id, link).await;
        }
        if web::has_type(&response, "text/html") {
            let (place, advice) = (web::origin(response.url()), endpoint_advice(response.url()));
            return Err(Error::new(
                code::INTERNAL,
                format!("{place} sent a web page. {advice}"),
            ));
        }
        self.inbox.room().await;
        let body = web::body(response, limit::FRAME)
            .await
            .map_err(|error| match error {
                crate::Error::Invalid(why) => Error::new(code::OVER_LIMIT, why),
                broken => broken.into(),
            })?;
        self.deliver(body, Some(&call.id));
        Ok(())
    }
}

impl Refusal {
    async fn of(response: Response, in_session: bool) -> Self {
        let url = response.url().clone();
        let head = format!("{} answered {}", web::origin(&url), response.status());
        let (status, body) = (
            response.status().as_u16(),
            web::small_body(response).await.unwrap_or_default(),
        );
        let mut said = format!("{head}{}", web::reason(&body));
        if !in_session
            && (matches!(status, 301..=303 | 404 | 405) || status < 500 && url.path() == "/")
        {
            said += &format!(". {}", endpoint_advice(&url));
        }
        let error = match (status, Message::parse(text(body))) {
            (401 | 403, _) => Error::unavailable(format!("authorization failed: {said}")),
            (
                _,
                Ok(Message::Response {
                    outcome: Err(error),
                    ..
                }),
            ) if error.0.get("code").is_some() => error,
            (500.., _) => Error::new(code::INTERNAL, format!("{said}. {UNKNOWN}")),
            _ => Error::new(code::INTERNAL, said),
        };
        Self { status, error }
    }
}

fn endpoint_advice(url: &Url) -> String {
    match url.path() {
        "/" => format!(
            "The URL has no path: try {}/mcp, or /sse for an older server",
            web::origin(url)
        ),
        _ => "Check that the URL is the server's MCP endpoint".into(),
    }
}

const UNKNOWN: &str = "The call's outcome is unknown, and it was not sent again";

pub fn unknown_outcome(cause: impl std::fmt::Display) -> Error {
    Error::unavailable(format!("{cause}. {UNKNOWN}"))
}

impl From<crate::Error> for Error {
    fn from(error: crate::Error) -> Self {
        match error {
            crate::Error::Broken(..) => unknown_outcome(error),
            _ => Self::unavailable(error.to_string()),
        }
    }
}

pub fn post(url: &Url, body: &Bytes) -> Request {
    Request::post(url.clone(), body.clone()).with(ACCEPT, "application/json, text/event-stream")
}

pub fn text(bytes: Vec<u8>) -> ByteString {
    let text = String::from_utf8(bytes)
        .unwrap_or_else(|bad| String::from_utf8_lossy(bad.as_bytes()).into());
    let text = ByteString::from(text);
    text.slice_ref(text.trim_start_matches('\u{feff}').trim())
}
