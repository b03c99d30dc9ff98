//! Reading a POST, and telling which era it is of.

use axum::extract::Request;
use axum::response::Response;
use broker_mcp::{Json, Message, Method, Revision, headers, revision};
use http::request::Parts;
use http::{HeaderMap, StatusCode, header};

use super::body::{self, Messages};
use super::endpoint::{Endpoint, UNREAD};
use super::reply::{EVENTS, JSON, Refusal};
use super::{legacy, record};
use crate::metrics::Outcome;

pub fn accepts(headers: &HeaderMap, kind: &str) -> bool {
    let mut lists = headers
        .get_all(header::ACCEPT)
        .iter()
        .filter_map(|list| list.to_str().ok())
        .peekable();
    lists.peek().is_none()
        || lists
            .flat_map(|list| list.split(','))
            .any(|range| is_type(range, kind) || is_type(range, "*/*"))
}

fn is_type(value: &str, kind: &str) -> bool {
    value
        .split(';')
        .next()
        .is_some_and(|value| value.trim().eq_ignore_ascii_case(kind))
}

fn check_types(headers: &HeaderMap) -> Result<(), Refusal> {
    if !headers
        .get(header::CONTENT_TYPE)
        .is_some_and(|value| value.to_str().is_ok_and(|value| is_type(value, JSON)))
    {
        return Err(Refusal::invalid(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "Content-Type must be application/json",
        ));
    }
    if !accepts(headers, JSON) && !accepts(headers, EVENTS) {
        return Err(Refusal::invalid(
            StatusCode::NOT_ACCEPTABLE,
            "Accept must list application/json and text/event-stream",
        ));
    }
    Ok(())
}

/// What has been learned of a request, in case it is refused.
#[derive(Default)]
struct Seen {
    bytes: usize,
    /// Of a request that is not in a batch.
    id: Option<Json>,
    method: Option<Method>,
    name: Option<Json>,
}

pub async fn post(endpoint: Endpoint, request: Request) -> Result<Response, Refusal> {
    let mut seen = Seen::default();
    let mut refusal = match answer(&endpoint, request, &mut seen).await {
        Ok(response) => return Ok(response),
        Err(refusal) => refusal,
    };
    let outcome = if refusal.status.is_client_error() {
        endpoint.budget.pace.count_refusal(seen.bytes);
        Outcome::Denied
    } else {
        Outcome::Unavailable
    };
    let method = seen.method.unwrap_or_else(|| UNREAD.into());
    if record::is_audited(&method) {
        let name = record::name_of(&method, seen.name.as_ref());
        endpoint.audit_refusal(&method, name, outcome);
    }
    refusal.id = seen.id.unwrap_or(refusal.id);
    Err(refusal)
}

async fn answer(
    endpoint: &Endpoint,
    request: Request,
    seen: &mut Seen,
) -> Result<Response, Refusal> {
    let (Parts { headers, .. }, body) = request.into_parts();
    check_types(&headers)?;
    let (messages, charge) = body::read(&endpoint.budget, body, &mut seen.bytes).await?;
    *endpoint.charge.lock() = Some(charge);
    if !endpoint.principal.is_current() {
        let why = "The token ended while the body was being sent";
        return Err(Refusal::invalid(StatusCode::UNAUTHORIZED, why));
    }
    if !endpoint.relay.health.knows_revocations().await {
        let why = "The gateway's database is unavailable, so the token can't be checked";
        return Err(Refusal::unavailable(broker_mcp::Error::unavailable(why)));
    }
    let message = match messages {
        Messages::Batch(batch) => return legacy::post(endpoint, &headers, batch, true).await,
        Messages::One(message) => message,
    };
    let mut claim = None;
    if let Message::Request { id, method, params } = &message {
        seen.id = Some(id.clone());
        seen.method = Some(method.clone());
        seen.name = params.get("name").cloned();
        claim = revision::claimed(params);
    }
    if claim.is_some() || is_modern(&headers) {
        endpoint.post_modern(&headers, message, claim).await
    } else {
        legacy::post(endpoint, &headers, vec![message], false).await
    }
}

pub fn is_modern(headers: &HeaderMap) -> bool {
    headers
        .get(headers::VERSION)
        .is_some_and(|version| version == Revision::MODERN.as_str())
}
