//! Why a request failed, in OAuth's shape, which the device calls share. The dashboard makes a page
//! of it.

use axum::extract::rejection::JsonRejection;
use axum::response::{AppendHeaders, IntoResponse, Response};
use axum::{Extension, Json};
use http::{StatusCode, header};
use serde_json::json;

use crate::edits::EditError;
use crate::rate_limit::RetryAfter;
use crate::store::StoreError;

#[derive(Clone)]
pub struct Problem {
    pub status: StatusCode,
    pub code: &'static str,
    pub text: String,
    pub retry_after: Option<u64>,
    /// The field of a form that it is about.
    pub field: Option<&'static str>,
}

impl Problem {
    pub fn new(status: StatusCode, code: &'static str, text: impl Into<String>) -> Self {
        Self {
            status,
            code,
            text: text.into(),
            retry_after: None,
            field: None,
        }
    }

    pub fn bad(code: &'static str, text: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, code, text)
    }

    pub fn invalid(text: impl Into<String>) -> Self {
        Self::bad("invalid_request", text)
    }

    pub fn forbidden(text: impl Into<String>) -> Self {
        Self::new(StatusCode::FORBIDDEN, "forbidden", text)
    }

    pub fn not_found(text: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, "not_found", text)
    }

    /// Has the form show this beside `field`, if the problem is with what was entered.
    pub fn in_field(self, field: &'static str) -> Self {
        let is_input = matches!(self.status, StatusCode::BAD_REQUEST | StatusCode::FORBIDDEN);
        Self {
            field: is_input.then_some(field),
            ..self
        }
    }

    /// For what doesn't exist and for what is someone else's alike, so that ids can't be probed.
    pub fn missing() -> Self {
        Self::not_found("There is nothing here. It may have been removed.")
    }

    /// The problem for a failed edit, with `text` to say what was not found.
    pub fn of_edit(error: EditError, text: &str) -> Self {
        match error {
            EditError::NotFound => Self::not_found(text),
            other => other.into(),
        }
    }
}

impl From<EditError> for Problem {
    fn from(error: EditError) -> Self {
        match error {
            EditError::NotFound => Self::missing(),
            EditError::AdminsOnly => Self::forbidden(error.to_string()),
            EditError::RequestChanged => {
                Self::invalid("The device has changed its request since you saw it. Look again.")
            }
            EditError::TooMany(retry) => retry.into(),
            EditError::Invalid(why) => Self::invalid(why),
            EditError::Store(error) => error.into(),
        }
    }
}

impl From<StoreError> for Problem {
    fn from(error: StoreError) -> Self {
        if let StoreError::Refused(why) = error {
            return Self::invalid(why);
        }
        tracing::warn!("{error}");
        let text = "The gateway's database is unavailable. Try again in a moment.";
        Self::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "temporarily_unavailable",
            text,
        )
    }
}

impl From<RetryAfter> for Problem {
    fn from(RetryAfter(seconds): RetryAfter) -> Self {
        let text = format!("Too many tries. Try again in {seconds} s.");
        Self {
            retry_after: Some(seconds),
            ..Self::new(StatusCode::TOO_MANY_REQUESTS, "slow_down", text)
        }
    }
}

impl From<JsonRejection> for Problem {
    fn from(rejection: JsonRejection) -> Self {
        Self::invalid(rejection.body_text())
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let retry = AppendHeaders(
            self.retry_after
                .map(|seconds| (header::RETRY_AFTER, seconds)),
        );
        let body = Json(json!({"error": self.code, "error_description": self.text}));
        (self.status, retry, Extension(self), body).into_response()
    }
}
