//! Talking to a server of 2026, which keeps no session and wants parts of each request in its
//! headers.

use broker_mcp::{Error, Json, List, Method, Object, Revision, code};
use bytes::Bytes;

use super::answer;
use super::failure::Failure;
use super::messages::{Call, post};
use super::state::Remote;
use crate::web::Request;

/// `version` is the revision that the request names in its `_meta`.
pub async fn call(remote: &Remote, call: &Call, version: &str) -> Result<(), Error> {
    let build = || request(remote, version, &call.method, &call.params, &call.body);
    let mut outcome = remote.send(build()).await;
    if let Err(Failure::Refused { error, .. }) = &outcome
        && prepare_retry(remote, call, version, error).await
    {
        outcome = remote.send(build()).await;
    }
    if call.method == Method::Listen && outcome.as_ref().is_err_and(Failure::is_unauthorized) {
        // A listen is sent again as soon as it ends, and each new attempt could open a browser tab.
        // So its failure is held back until the user has logged in for some other call.
        remote.next_accepted_request().await;
    }
    answer::read(remote, call, outcome?, None).await
}

/// Sends a notification, or a response if there is no `method`.
pub async fn send_one_way(
    remote: &Remote,
    method: Option<&Method>,
    params: &Object,
    body: &Bytes,
) -> Result<(), Error> {
    let no_method = Method::from("");
    let method = method.unwrap_or(&no_method);
    let request = request(remote, Revision::MODERN.as_str(), method, params, body);
    remote.send(request).await?;
    Ok(())
}

fn request(
    remote: &Remote,
    version: &str,
    method: &Method,
    params: &Object,
    body: &Bytes,
) -> Request {
    let tool_headers = &remote.shared.tool_headers;
    let mut request = post(remote.url(), body);
    request
        .headers
        .extend(tool_headers.for_request(version, method, params));
    request
}

/// Whether a second attempt could succeed, after fetching what it needs. A server gives both of
/// these refusals before it runs a call, so the call is not run twice.
async fn prepare_retry(remote: &Remote, call: &Call, version: &str, error: &Error) -> bool {
    match error.code() {
        // The tool's definition has changed, or the client called it without listing the tools
        // first.
        code::HEADER_MISMATCH if call.method == Method::CallTool => match remote.inbox.upstream() {
            Some(upstream) => List::Tools.fetch(&*upstream).await.is_ok(),
            None => false,
        },
        // During an upgrade, one replica may refuse a revision that the server lists as supported.
        code::VERSION_UNSUPPORTED => {
            let data = error.0.child("data");
            let supported = data.get("supported").and_then(Json::read::<Vec<String>>);
            supported.is_some_and(|supported| supported.iter().any(|known| known == version))
        }
        _ => false,
    }
}
