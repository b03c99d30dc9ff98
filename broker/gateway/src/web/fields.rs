//! Small request bodies, and the fields of forms and queries.

use std::time::Duration;

use axum::body::to_bytes;
use axum::extract::{FromRequest, Request};
use axum::middleware::Next;
use axum::response::Response;
use bytes::Bytes;
use http::{Method, StatusCode};
use url::form_urlencoded;

use super::Problem;

const LARGEST: usize = 256 << 10;
const MOST_FIELDS: usize = 5000;
const SLOWEST: Duration = Duration::from_secs(30);

/// Reads the whole body first, so that no route behind this waits for one or holds a large one.
pub async fn bound_body(request: Request, next: Next) -> Result<Response, Problem> {
    let (parts, body) = request.into_parts();
    let Ok(Ok(body)) = tokio::time::timeout(SLOWEST, to_bytes(body, LARGEST)).await else {
        let why = "The request must be at most 256 KiB, and arrive within 30 s.";
        return Err(Problem::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            "invalid_request",
            why,
        ));
    };
    Ok(next.run(Request::from_parts(parts, body.into())).await)
}

/// A POST's form, or any other request's query.
#[derive(Default)]
pub struct Fields(Vec<(String, String)>);

impl Fields {
    pub fn parse(encoded: &[u8]) -> Result<Self, Problem> {
        let pairs: Vec<(String, String)> = form_urlencoded::parse(encoded).into_owned().collect();
        if pairs.len() > MOST_FIELDS {
            return Err(Problem::invalid("The form has too many fields."));
        }
        if pairs.iter().any(|(_, value)| value.contains('\0')) {
            return Err(Problem::invalid("A field holds a NUL character."));
        }
        Ok(Self(pairs))
    }

    /// Empty if it is absent, which OAuth treats alike.
    pub fn get(&self, name: &str) -> &str {
        self.0
            .iter()
            .find(|(key, _)| key == name)
            .map_or("", |(_, value)| value)
    }

    pub fn given(&self, name: &str) -> Option<&str> {
        Some(self.get(name)).filter(|value| !value.is_empty())
    }

    pub fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0
            .iter()
            .filter(move |(key, _)| key == name)
            .map(|(_, value)| value.as_str())
    }
}

impl<S: Send + Sync> FromRequest<S> for Fields {
    type Rejection = Problem;

    async fn from_request(request: Request, state: &S) -> Result<Self, Problem> {
        if request.method() != Method::POST {
            return Self::parse(request.uri().query().unwrap_or_default().as_bytes());
        }
        let body = Bytes::from_request(request, state).await;
        Self::parse(&body.map_err(|rejection| Problem::invalid(rejection.body_text()))?)
    }
}

/// `path` with these fields as its query, leaving out the empty ones.
pub fn with_query(path: &str, fields: &[(&str, &str)]) -> String {
    let mut query = form_urlencoded::Serializer::new(String::new());
    match query
        .extend_pairs(fields.iter().filter(|(_, value)| !value.is_empty()))
        .finish()
    {
        query if query.is_empty() => path.into(),
        query => format!("{path}?{query}"),
    }
}
