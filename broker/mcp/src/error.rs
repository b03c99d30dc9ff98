//! JSON-RPC errors.

use std::fmt;

use crate::{Json, Object};

/// The codes of JSON-RPC, of MCP, and of broker itself.
pub mod code {
    pub const PARSE: i64 = -32700;
    pub const INVALID_REQUEST: i64 = -32600;
    pub const METHOD_NOT_FOUND: i64 = -32601;
    pub const INVALID_PARAMS: i64 = -32602;
    pub const INTERNAL: i64 = -32603;
    /// Legacy only.
    pub const RESOURCE_NOT_FOUND: i64 = -32002;
    /// Legacy only.
    pub const URL_ELICITATION_REQUIRED: i64 = -32042;
    pub const HEADER_MISMATCH: i64 = -32020;
    pub const CAPABILITY_MISSING: i64 = -32021;
    pub const VERSION_UNSUPPORTED: i64 = -32022;
    /// broker's own: the server can't be reached, or was lost during the call.
    pub const UNAVAILABLE: i64 = -31001;
    /// broker's own: the server, or the client that it asked, took too long.
    pub const TIMED_OUT: i64 = -31002;
    /// broker's own: a size or count is past its limit.
    pub const OVER_LIMIT: i64 = -31003;
}

/// The `error` member of a response, with whatever its sender put there.
#[derive(Clone, Debug)]
pub struct Error(pub Object);

impl Error {
    pub fn new(code: i64, message: impl AsRef<str>) -> Self {
        Self(
            Object::new()
                .with("code", Json::of(&code))
                .with("message", message.as_ref()),
        )
    }

    pub fn unavailable(message: impl AsRef<str>) -> Self {
        Self::new(code::UNAVAILABLE, message)
    }

    pub fn invalid_params(message: impl AsRef<str>) -> Self {
        Self::new(code::INVALID_PARAMS, message)
    }

    pub fn method_not_found(method: &str) -> Self {
        Self::new(
            code::METHOD_NOT_FOUND,
            format!("Method not found: {method:.200}"),
        )
    }

    /// For a server's request that the client can't answer any more.
    pub(crate) fn client_gone() -> Self {
        Self::unavailable("The client has gone")
    }

    pub(crate) fn unconfirmed_subscription() -> Self {
        Self::new(
            code::TIMED_OUT,
            "The server did not confirm the subscription",
        )
    }

    pub(crate) fn unanswered_by_client() -> Self {
        Self::new(code::TIMED_OUT, "The client did not answer")
    }

    pub(crate) fn with_code(self, code: i64) -> Self {
        Self(self.0.with("code", Json::of(&code)))
    }

    pub fn with_data(self, data: impl Into<Json>) -> Self {
        Self(self.0.with("data", data))
    }

    /// An error without a usable code counts as internal.
    pub fn code(&self) -> i64 {
        self.0
            .get("code")
            .and_then(Json::read)
            .unwrap_or(code::INTERNAL)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let message = self.0.str("message");
        out.write_str(message.as_deref().unwrap_or("an error without a message"))
    }
}

impl std::error::Error for Error {}
