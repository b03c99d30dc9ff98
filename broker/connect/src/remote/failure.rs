//! How an HTTP request fails, and the JSON-RPC error that the client then gets.

use std::fmt::Display;

use broker_mcp::{Error, Message, code};
use reqwest::Response;
use url::Url;

use super::messages::decode;
use crate::error::Error as ClientError;
use crate::web;

const UNKNOWN_OUTCOME: &str = "The call's outcome is unknown, and it was not sent again";

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// The server answered with an HTTP status that is not a success.
    #[error("{error}")]
    Refused { status: u16, error: Error },
    /// There is no answer to look at: the network, a login or a setting failed.
    #[error(transparent)]
    Client(#[from] ClientError),
}

impl Failure {
    /// Reads the server's own JSON-RPC error from `response`, or else describes the status.
    pub async fn from_response(response: Response, in_session: bool) -> Self {
        let url = response.url().clone();
        let status = response.status().as_u16();
        let mut description = format!("{} answered {}", web::origin(&url), response.status());
        let body = web::small_body(response).await.unwrap_or_default();
        description += &web::reason(&body);
        let may_be_wrong_url =
            matches!(status, 301..=303 | 404 | 405) || (status < 500 && url.path() == "/");
        // A server that has opened a session is known to be at this URL.
        if may_be_wrong_url && !in_session {
            description += &format!(". {}", endpoint_advice(&url));
        }
        let error = if matches!(status, 401 | 403) {
            Error::unavailable(format!("authorization failed: {description}"))
        } else if let Some(error) = json_rpc_error(body) {
            error
        } else if status >= 500 {
            Error::new(code::INTERNAL, format!("{description}. {UNKNOWN_OUTCOME}"))
        } else {
            Error::new(code::INTERNAL, description)
        };
        Self::Refused { status, error }
    }

    pub fn is_unauthorized(&self) -> bool {
        match self {
            Self::Refused { status, .. } => matches!(status, 401 | 403),
            Self::Client(error) => matches!(error, ClientError::Authorization(_)),
        }
    }

    /// Whether the same request may succeed a little later.
    pub fn is_temporary(&self) -> bool {
        match self {
            // A server says 409 to a new stream until it has noticed the end of the last one.
            Self::Refused { status, .. } => matches!(status, 408 | 409 | 429 | 500 | 502..),
            Self::Client(_) => !self.is_unauthorized(),
        }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Refused { error, .. } => error,
            Failure::Client(error) => error.into(),
        }
    }
}

impl From<ClientError> for Error {
    fn from(error: ClientError) -> Self {
        match error {
            ClientError::Broken(..) => unknown_outcome(error),
            _ => Self::unavailable(error.to_string()),
        }
    }
}

/// The error for a call that the server may have run.
pub fn unknown_outcome(cause: impl Display) -> Error {
    Error::unavailable(format!("{cause}. {UNKNOWN_OUTCOME}"))
}

/// What to tell a user whose URL doesn't seem to be an MCP endpoint.
pub fn endpoint_advice(url: &Url) -> String {
    match url.path() {
        "/" => format!(
            "The URL has no path: try {}/mcp, or /sse for an older server",
            web::origin(url)
        ),
        _ => "Check that the URL is the server's MCP endpoint".into(),
    }
}

fn json_rpc_error(body: Vec<u8>) -> Option<Error> {
    match Message::parse(decode(body)) {
        Ok(Message::Response {
            outcome: Err(error),
            ..
        }) if error.0.get("code").is_some() => Some(error),
        _ => None,
    }
}
