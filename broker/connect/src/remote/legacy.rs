//! Talking to a server from before 2026: the handshake, and doing it again when a session is lost.

use std::sync::Arc;
use std::time::Duration;

use broker_mcp::{Era, Error, Method, code, headers};
use bytes::Bytes;
use reqwest::Response;

use super::failure::{Failure, unknown_outcome};
use super::messages::{Call, post};
use super::session::HttpSession;
use super::state::Remote;
use super::{answer, streams};
use crate::web::{self, Request};

/// How long calls wait for the session's stream to open. The wait needs a limit because some
/// servers send a stream's headers only with its first event.
const STREAM_OPEN_TIMEOUT: Duration = Duration::from_secs(1);

/// Tries Streamable HTTP, and then HTTP+SSE if the refusal is one that a server of 2024 gives to a
/// POST.
pub async fn initialize(remote: &Remote, call: &Call) -> Result<(), Error> {
    let failure = match remote.send(post(remote.url(), &call.body)).await {
        Ok(response) => {
            let id = response.headers().get(headers::SESSION).cloned();
            let session = remote.replace_session(HttpSession::streamable(id));
            match answer::read(remote, call, response, Some(&session)).await {
                Err(error) if error.code() == code::METHOD_NOT_FOUND => {
                    Failure::Refused { status: 405, error }
                }
                outcome => return outcome,
            }
        }
        Err(failure) => failure,
    };
    if let Failure::Refused { status, error } = &failure
        && matches!(status, 400 | 404 | 405)
        && error.code() != code::VERSION_UNSUPPORTED
        && let Some(session) = streams::open_sse_session(remote).await?
    {
        return call_in(remote, &session, call).await;
    }
    Err(failure.into())
}

/// Sends `call`. If the server has forgotten the session, it has not run the call, which is then
/// sent once more in a new session.
pub async fn call(remote: &Remote, call: &Call) -> Result<(), Error> {
    let session = ready_session(remote).await;
    if !session.has_ended() {
        match remote.send(post_in(remote, &session, &call.body)).await {
            Ok(response) => return await_answer(remote, &session, call, response).await,
            Err(failure) if session.is_lost_by(&failure) => {}
            Err(failure) => {
                // Boxed so that this rare future doesn't add to the size of every call's task.
                if !Box::pin(refuses_every_request(remote, &session, &failure)).await {
                    return Err(failure.into());
                }
            }
        }
    }
    remote.renew_session(&session);
    let Some(upstream) = remote.inbox.upstream() else {
        return Err(Error::unavailable("The bridge is closed"));
    };
    if upstream.ready().await?.era() != Era::Legacy {
        return Err(Error::unavailable(
            "The server has moved to another revision. The call was not run",
        ));
    }
    let session = ready_session(remote).await;
    call_in(remote, &session, call).await
}

/// Whether a call's 400 was about its session and not about the call. Servers word that in many ways,
/// or not at all. It is so if a ping gets the very same refusal.
async fn refuses_every_request(remote: &Remote, session: &HttpSession, failure: &Failure) -> bool {
    const PING: &str = r#"{"jsonrpc":"2.0","id":"is-the-session-known","method":"ping"}"#;
    let has_session = session.has_id() || session.sse_endpoint.is_some();
    if !has_session || !matches!(failure, Failure::Refused { status: 400, .. }) {
        return false;
    }
    let ping = post_in(remote, session, &Bytes::from_static(PING.as_bytes()));
    match remote.send(ping.within(web::SHORT_TIMEOUT)).await {
        Err(second @ Failure::Refused { status: 400, .. }) => {
            second.to_string() == failure.to_string()
        }
        _ => false,
    }
}

/// Sends a notification, or a response if there is no `method`.
pub async fn send_one_way(
    remote: &Remote,
    session: Arc<HttpSession>,
    method: Option<&Method>,
    body: &Bytes,
) -> Result<(), Error> {
    let request = post_in(remote, &session, body);
    if method == Some(&Method::Cancelled) {
        // A cancellation is not worth asking the user to log in.
        remote.shared.client.send_as_is(request).await?;
        return Ok(());
    }
    let outcome = remote.send(request).await;
    if method == Some(&Method::Initialized) {
        // Servers drop what they have for the session's stream until it is open, so calls wait for
        // it.
        if session.sse_endpoint.is_none() {
            tokio::spawn(streams::keep_session_stream(
                remote.clone(),
                session.clone(),
            ));
            let _ = tokio::time::timeout(STREAM_OPEN_TIMEOUT, session.ready()).await;
        }
        session.set_ready();
    }
    outcome?;
    Ok(())
}

/// The current session, once calls may be sent in it. There is none if it was lost just after the
/// call was made. The caller then gets one that has ended, and so waits for the next handshake.
async fn ready_session(remote: &Remote) -> Arc<HttpSession> {
    let Some(session) = remote.session() else {
        let lost = HttpSession::default();
        lost.end();
        return Arc::new(lost);
    };
    session.ready().await;
    session
}

async fn call_in(remote: &Remote, session: &HttpSession, call: &Call) -> Result<(), Error> {
    let response = remote.send(post_in(remote, session, &call.body)).await?;
    await_answer(remote, session, call, response).await
}

async fn await_answer(
    remote: &Remote,
    session: &HttpSession,
    call: &Call,
    response: Response,
) -> Result<(), Error> {
    if session.sse_endpoint.is_none() {
        return answer::read(remote, call, response, Some(session)).await;
    }
    // In HTTP+SSE this body says nothing. It is read so that the connection can be used again.
    let _ = web::small_body(response).await;
    // The answer comes on the session's stream, and this task is dropped once it has.
    session.ended().await;
    Err(unknown_outcome("The server's event stream ended"))
}

fn post_in(remote: &Remote, session: &HttpSession, body: &Bytes) -> Request {
    let url = session.sse_endpoint.as_ref().unwrap_or(remote.url());
    session.add_headers(post(url, body))
}
