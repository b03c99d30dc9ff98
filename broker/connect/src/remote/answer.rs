//! Reading the HTTP response to a call, which is either one JSON body or an event stream.

use broker_mcp::{Error, code};
use broker_schema::limit;
use reqwest::Response;

use super::failure::endpoint_advice;
use super::messages::{Call, EVENT_STREAM};
use super::session::HttpSession;
use super::state::Remote;
use super::streams;
use crate::error::Error as ClientError;
use crate::web;

/// Passes on all that the server sends in answer to `call`. Only in a `session` can a broken stream
/// be resumed.
pub async fn read(
    remote: &Remote,
    call: &Call,
    response: Response,
    session: Option<&HttpSession>,
) -> Result<(), Error> {
    if web::has_type(&response, EVENT_STREAM) {
        return streams::read_call_stream(remote, response, &call.id, session).await;
    }
    if web::has_type(&response, "text/html") {
        let origin = web::origin(response.url());
        let advice = endpoint_advice(response.url());
        let message = format!("{origin} sent a web page. {advice}");
        return Err(Error::new(code::INTERNAL, message));
    }
    remote.inbox.room().await;
    match web::body(response, limit::FRAME).await {
        Ok(body) => {
            remote.receive(body, Some(&call.id));
            Ok(())
        }
        Err(ClientError::Invalid(too_large)) => Err(Error::new(code::OVER_LIMIT, too_large)),
        Err(broken) => Err(broken.into()),
    }
}
