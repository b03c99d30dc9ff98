//! Small request bodies, and the fields of forms and queries.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::body::to_bytes;
use axum::extract::{FromRequest, Request};
use axum::middleware::Next;
use axum::response::Response;
use bytes::Bytes;
use http::{Method, StatusCode};
use serde::de::{DeserializeOwned, IntoDeserializer, value};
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
pub struct FormData(Bytes);

impl FormData {
    fn new(encoded: Bytes) -> Result<Self, Problem> {
        let form = Self(encoded);
        if form.pairs().count() > MOST_FIELDS {
            return Err(Problem::invalid("The form has too many fields."));
        }
        // PostgreSQL can't store one, and would fail the query.
        if form.pairs().any(|(_, value)| value.contains('\0')) {
            return Err(Problem::invalid("A field holds a NUL character."));
        }
        Ok(form)
    }

    /// Fields that `T` doesn't have are ignored, so several types can read one form. Of a field
    /// that is repeated, as OAuth's `resource` may be, the first counts.
    ///
    /// Our types take `#[serde(default)]`: OAuth treats an absent field like an empty one, and a
    /// page has a better error for an empty field than the parser has for a missing one.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        let mut fields = BTreeMap::new();
        for (name, value) in self.pairs() {
            fields.entry(name).or_insert(value);
        }
        T::deserialize(fields.into_deserializer()).map_err(|error: value::Error| {
            Problem::invalid(format!("The form can't be read: {error}."))
        })
    }

    /// Every value of a field that may repeat.
    pub fn all(&self, field: &str) -> impl Iterator<Item = String> {
        let named = self.pairs().filter(move |(name, _)| name == field);
        named.map(|(_, value)| value.into_owned())
    }

    /// As it was sent.
    pub fn encoded(&self) -> &[u8] {
        &self.0
    }

    /// For fields that repeat, or whose names are not known in advance.
    pub fn pairs(&self) -> form_urlencoded::Parse<'_> {
        form_urlencoded::parse(&self.0)
    }
}

impl<S: Send + Sync> FromRequest<S> for FormData {
    type Rejection = Problem;

    async fn from_request(request: Request, state: &S) -> Result<Self, Problem> {
        if request.method() != Method::POST {
            let query = request.uri().query().unwrap_or_default();
            return Self::new(query.to_owned().into());
        }
        let body = Bytes::from_request(request, state).await;
        Self::new(body.map_err(|rejection| Problem::invalid(rejection.body_text()))?)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Default, serde::Deserialize)]
    #[serde(default)]
    struct Example {
        repeated: String,
        absent: String,
    }

    #[test]
    fn the_first_of_a_repeated_field_counts_and_a_nul_is_refused() {
        let form = FormData::new("other=1&repeated=a+%26&repeated=b".into());
        let example: Example = form.and_then(|form| form.parse()).ok().unwrap();
        assert_eq!(example.repeated, "a &");
        assert_eq!(example.absent, "");
        assert!(FormData::new("other=%00".into()).is_err());
    }
}
