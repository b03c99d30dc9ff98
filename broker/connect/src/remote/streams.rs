//! Event streams: a call's own, a session's, and the single one of the HTTP+SSE transport of 2024.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use broker_mcp::{Error, Json, code};
use broker_schema::limit;
use http::header::ACCEPT;
use http::{HeaderValue, Method};
use reqwest::Response;
use tokio::time::{sleep, timeout};

use super::failure::{Failure, unknown_outcome};
use super::messages::EVENT_STREAM;
use super::session::HttpSession;
use super::state::Remote;
use crate::error::say;
use crate::sse::{Event, Parser, TooLarge};
use crate::web::{self, Request};

/// Attempts in a row to resume a call's stream.
const MAX_RESUMES: u32 = 4;
/// The wait before reconnecting, unless the server's `retry` field names another.
const DEFAULT_RETRY: Duration = Duration::from_millis(500);
/// Keeps a server that asks for no wait at all from making us spin.
const MIN_RETRY: Duration = Duration::from_millis(50);
/// How long an HTTP+SSE server may take to name its endpoint.
const ENDPOINT_TIMEOUT: Duration = Duration::from_secs(5);

/// One logical stream, which may span many connections.
struct EventStream {
    parser: Parser,
    parsed: VecDeque<Result<Event, TooLarge>>,
}

impl EventStream {
    fn new() -> Self {
        Self {
            parser: Parser::new(limit::FRAME),
            parsed: VecDeque::new(),
        }
    }

    /// Opens a connection for this stream, asking for what followed its last event.
    async fn connect(&self, remote: &Remote, session: &HttpSession) -> Result<Response, Failure> {
        let request = Request::new(Method::GET, remote.url().clone()).with(ACCEPT, EVENT_STREAM);
        let mut request = session.add_headers(request);
        if let Some(id) = self.parser.last_id()
            && let Ok(id) = HeaderValue::from_bytes(id)
        {
            request.headers.insert("last-event-id", id);
        }
        let response = remote.send(request).await?;
        if !web::has_type(&response, EVENT_STREAM) {
            // 405 is what the specification has a server say when it offers no stream.
            return Err(Failure::Refused {
                status: 405,
                error: Error::unavailable("the server offers no event stream"),
            });
        }
        Ok(response)
    }

    /// `None` when the connection has ended, cleanly or not.
    async fn next(
        &mut self,
        remote: &Remote,
        response: &mut Response,
    ) -> Option<Result<Event, TooLarge>> {
        while self.parsed.is_empty() {
            remote.inbox.room().await;
            let Ok(Some(chunk)) = web::chunk(response).await else {
                self.parser.reconnect();
                return None;
            };
            self.parsed.extend(self.parser.feed(&chunk));
        }
        self.parsed.pop_front()
    }

    /// Waits as long as the server asked. After failures the wait is at least 0.5 s, doubling up to
    /// 32 s.
    async fn wait_to_reconnect(&self, failures: u32) {
        let mut wait = self.parser.retry().unwrap_or(DEFAULT_RETRY).max(MIN_RETRY);
        if failures > 0 {
            wait = wait.max(Duration::from_millis(250 << failures.min(7)));
        }
        sleep(wait).await;
    }
}

/// Reads a call's stream until the call has its answer. The error is `METHOD_NOT_FOUND` just when
/// the stream turns out to be that of an HTTP+SSE server, which has not read the call.
pub async fn read_call_stream(
    remote: &Remote,
    mut response: Response,
    id: &Json,
    session: Option<&HttpSession>,
) -> Result<(), Error> {
    let mut stream = EventStream::new();
    loop {
        while let Some(event) = stream.next(remote, &mut response).await {
            match event {
                // Some servers of the HTTP+SSE transport open their stream for a POST as for a GET.
                Ok(event) if event.name == "endpoint" => {
                    let why = "The server speaks only the HTTP+SSE transport of 2024";
                    return Err(Error::new(code::METHOD_NOT_FOUND, why));
                }
                Ok(event) => receive(remote, event, Some(id)),
                Err(too_large) => return Err(Error::new(code::OVER_LIMIT, too_large.to_string())),
            }
        }
        if !remote.is_unanswered(id) {
            return Ok(());
        }
        match session {
            // Boxed so that this rare future doesn't add to the size of every call's task.
            Some(session) if stream.parser.last_id().is_some() => {
                response = Box::pin(resume(remote, session, &stream)).await?;
            }
            _ => {
                return Err(unknown_outcome(
                    "The server's stream ended before its answer",
                ));
            }
        }
    }
}

async fn resume(
    remote: &Remote,
    session: &HttpSession,
    stream: &EventStream,
) -> Result<Response, Error> {
    let mut failures = 0;
    loop {
        stream.wait_to_reconnect(failures).await;
        let failure = match stream.connect(remote, session).await {
            Ok(response) => return Ok(response),
            Err(failure) => failure,
        };
        failures += 1;
        if failures == MAX_RESUMES || !failure.is_temporary() {
            return Err(unknown_outcome(format_args!(
                "The server's stream broke, and can't be resumed ({failure})"
            )));
        }
    }
}

/// Keeps the stream for messages that belong to no call open, as long as the session lasts.
pub async fn keep_session_stream(remote: Remote, session: Arc<HttpSession>) {
    tokio::select! {
        () = read_and_reconnect(&remote, &session) => {}
        () = session.ended() => {}
    }
}

/// Returns if the server offers no such stream, or has forgotten the session.
async fn read_and_reconnect(remote: &Remote, session: &Arc<HttpSession>) {
    let mut stream = EventStream::new();
    let mut failures = 0;
    let mut has_worked = false;
    loop {
        let outcome = stream.connect(remote, session).await;
        session.set_ready();
        match outcome {
            Ok(mut response) => {
                failures = 0;
                has_worked = true;
                while let Some(event) = stream.next(remote, &mut response).await {
                    match event {
                        Ok(event) => receive(remote, event, None),
                        Err(too_large) => say(format_args!("ignored: {too_large}")),
                    }
                }
            }
            // Each attempt could open a browser tab, so the next waits until the user has logged in
            // for a call of their own.
            Err(failure) if failure.is_unauthorized() => remote.next_accepted_request().await,
            // A server without such a stream may say 404 too, but it does so from the start.
            Err(failure) if has_worked && session.is_lost_by(&failure) => {
                remote.renew_session(session);
                return;
            }
            Err(failure) if failure.is_temporary() => failures += 1,
            // The server may only have forgotten the event that we asked to resume from.
            Err(_) if stream.parser.last_id().is_some() => stream = EventStream::new(),
            Err(_) => return,
        }
        stream.wait_to_reconnect(failures).await;
    }
}

/// Opens a session of the HTTP+SSE transport, or returns `None` if the server doesn't speak that.
pub async fn open_sse_session(remote: &Remote) -> Result<Option<Arc<HttpSession>>, Error> {
    let mut stream = EventStream::new();
    let mut response = match stream.connect(remote, &HttpSession::default()).await {
        Ok(response) => response,
        Err(Failure::Refused { .. }) => return Ok(None),
        Err(failure) => return Err(failure.into()),
    };
    let event = match timeout(ENDPOINT_TIMEOUT, stream.next(remote, &mut response)).await {
        Ok(Some(Ok(event))) if event.name == "endpoint" => event,
        _ => return Ok(None),
    };
    // The endpoint's origin needs no check here, because `Client` refuses to post to another
    // origin.
    let endpoint = response
        .url()
        .join(&String::from_utf8_lossy(&event.data))
        .map_err(|error| Error::unavailable(format!("The server named a bad endpoint: {error}")))?;
    let session = remote.replace_session(HttpSession::sse(endpoint));
    tokio::spawn(read_sse_session(
        remote.clone(),
        session.clone(),
        stream,
        response,
    ));
    Ok(Some(session))
}

/// An HTTP+SSE session lasts as long as its stream. An event that is too large ends it too: we
/// can't tell which call that event answered, and ending the session keeps the call from waiting
/// for ever.
async fn read_sse_session(
    remote: Remote,
    session: Arc<HttpSession>,
    mut stream: EventStream,
    mut response: Response,
) {
    let read = async {
        while let Some(Ok(event)) = stream.next(&remote, &mut response).await {
            receive(&remote, event, None);
        }
    };
    tokio::select! {
        () = read => {}
        () = session.ended() => return,
    }
    let was_ready = session.is_ready();
    session.end();
    drop(response);
    // A stream that ends during the handshake fails that handshake, and isn't tried again from
    // here.
    if was_ready {
        stream.wait_to_reconnect(2).await;
        remote.renew_session(&session);
    }
}

fn receive(remote: &Remote, event: Event, related: Option<&Json>) {
    if event.name == "message" {
        remote.receive(event.data, related);
    }
}
