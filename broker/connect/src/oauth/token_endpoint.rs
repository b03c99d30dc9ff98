//! HTTP for the `oauth2` crate, which takes only answers that follow the RFC to the letter.

use std::pin::Pin;

use http::StatusCode;
use oauth2::{AsyncHttpClient, HttpRequest, HttpResponse};
use serde_json::{Map, Value};

use crate::error::{Error, Result, invalid};
use crate::web::{self, Request, SHORT_TIMEOUT, Web};

impl<'c> AsyncHttpClient<'c> for Web {
    type Error = Error;
    type Future = Pin<Box<dyn Future<Output = Result<HttpResponse>> + Send + 'c>>;

    /// A web page or an unexpected status comes from an outage or a proxy, and not from the token
    /// endpoint. It is returned as an error of the request, so that it isn't taken for a refusal of
    /// the token.
    fn call(&'c self, request: HttpRequest) -> Self::Future {
        Box::pin(async move {
            let (head, body) = request.into_parts();
            let url = head
                .uri
                .to_string()
                .parse()
                .map_err(|error| invalid!("bad token endpoint: {error}"))?;
            let request = Request {
                headers: head.headers,
                body: Some(body.into()),
                ..Request::new(head.method, url)
            };
            let response = self.send(request.within(SHORT_TIMEOUT)).await?;
            let status = response.status();
            let is_verdict = match status.as_u16() {
                200 | 201 | 400 | 401 | 403 | 410 | 422 => !web::has_type(&response, "text/html"),
                // Some providers say this of a client that they have forgotten.
                404 => web::has_type(&response, "application/json"),
                _ => false,
            };
            if !is_verdict {
                return Err(web::refusal(response).await);
            }
            let body = web::small_body(response).await?;
            if status.is_success() {
                return Ok(HttpResponse::new(normalized(body)));
            }
            let mut refusal = HttpResponse::new(body);
            *refusal.status_mut() = StatusCode::BAD_REQUEST;
            Ok(refusal)
        })
    }
}

/// A token response with each member in the type that RFC 6749 gives it.
fn normalized(body: Vec<u8>) -> Vec<u8> {
    let Ok(mut members) = serde_json::from_slice::<Map<String, Value>>(&body) else {
        return body;
    };
    members.retain(|_, value| !value.is_null() && value != "");
    members.entry("token_type").or_insert("Bearer".into());
    let seconds = match members.remove("expires_in") {
        Some(Value::String(text)) => text.trim().parse().ok(),
        other => other.and_then(|number| number.as_f64()),
    };
    // A negative lifetime stands for a token that doesn't expire.
    if let Some(seconds) = seconds.filter(|seconds| *seconds >= 0.0) {
        members.insert("expires_in".into(), (seconds as u64).into());
    }
    if let Some(Value::Array(scopes)) = members.get("scope") {
        let list = Vec::from_iter(scopes.iter().filter_map(Value::as_str)).join(" ");
        members.insert("scope".into(), list.into());
    }
    Value::Object(members).to_string().into_bytes()
}
