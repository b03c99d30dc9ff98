//! Reading a POST, and telling which era it is of.

use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::response::Response;
use broker_mcp::{ByteString, Error, Json, Message, Revision, code, headers, one_line, revision};
use broker_schema::limit;
use http::request::Parts;
use http::{HeaderMap, StatusCode, header};

use super::endpoint::Endpoint;
use super::legacy;
use super::reply::{EVENTS, JSON, Refusal};
use crate::outbox::budget;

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

async fn read_body(
    endpoint: &Endpoint,
    headers: &HeaderMap,
    body: Body,
) -> Result<ByteString, Refusal> {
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
    let too_large = || {
        Refusal::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            Error::new(code::OVER_LIMIT, "The body is over the limit of 64 MiB"),
        )
    };
    let announced = body
        .size_hint()
        .lower()
        .try_into()
        .ok()
        .filter(|size| *size <= limit::FRAME)
        .ok_or_else(too_large)?;
    let charge = |size| {
        let charge = endpoint
            .relay
            .budgets
            .charge(&endpoint.principal.holder, size);
        charge.ok_or_else(|| {
            Refusal::new(
                StatusCode::TOO_MANY_REQUESTS,
                budget::spent("The call was not sent"),
            )
        })
    };
    let early = charge(announced)?;
    let bytes = axum::body::to_bytes(body, limit::FRAME)
        .await
        .map_err(|_| too_large())?;
    if !endpoint.principal.is_current() {
        return Err(Refusal::invalid(
            StatusCode::UNAUTHORIZED,
            "The token ended while the body was being sent",
        ));
    }
    let charge = if bytes.len() > announced {
        charge(bytes.len())?
    } else {
        early
    };
    let not_text = |_| Refusal::bad(Error::new(code::PARSE, "Parse error: not UTF-8"));
    // Line breaks are removed first, because that makes a copy. The charge lasts as long as the
    // bytes that it is attached to, so it must be attached to the copy that is kept.
    let bytes = match memchr::memchr2(b'\n', b'\r', &bytes) {
        Some(_) => one_line(bytes.clone().try_into().map_err(not_text)?)
            .map_or(bytes, ByteString::into_bytes),
        None => bytes,
    };
    charge.attach(bytes).try_into().map_err(not_text)
}

pub async fn post(endpoint: Endpoint, request: Request) -> Result<Response, Refusal> {
    let (Parts { headers, .. }, body) = request.into_parts();
    let text = read_body(&endpoint, &headers, body).await?;
    let invalid = |invalid: broker_mcp::Invalid| Refusal {
        id: invalid.id,
        ..Refusal::bad(invalid.error)
    };
    if let Some(batch) = Message::parse_batch(&text) {
        let batch = batch
            .into_iter()
            .collect::<Result<_, _>>()
            .map_err(invalid)?;
        return legacy::post(endpoint, &headers, batch, true).await;
    }
    let mut message = Message::parse(text).map_err(invalid)?;
    let (id, claim) = match &mut message {
        Message::Request { id, params, .. } => {
            // Parses `_meta` now and keeps it parsed, since several later steps read it.
            params.meta(|_| ());
            (id.clone(), revision::claimed(params))
        }
        _ => (Json::NULL, None),
    };
    let reply = if claim.is_some() || is_modern(&headers) {
        endpoint.post_modern(&headers, message, claim).await
    } else {
        legacy::post(endpoint, &headers, vec![message], false).await
    };
    reply.map_err(|refusal| Refusal { id, ..refusal })
}

pub fn is_modern(headers: &HeaderMap) -> bool {
    headers
        .get(headers::VERSION)
        .is_some_and(|version| version == Revision::MODERN.as_str())
}
