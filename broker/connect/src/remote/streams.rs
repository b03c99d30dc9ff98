//! Event streams: a call's own, a session's, and the single one of the transport of 2024.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use broker_mcp::{Error, Json, code};
use broker_schema::limit;
use http::header::ACCEPT;
use http::{HeaderValue, Method};
use reqwest::Response;
use tokio::time::{sleep, timeout};

use super::Remote;
use super::call::{EVENTS, Refusal, unknown_outcome};
use super::legacy::is_lost;
use super::link::Link;
use super::modern::is_unauthorized;
use crate::error::say;
use crate::sse::{Event, Parser, TooLarge};
use crate::web::{self, Request};

/// Attempts in a row to resume a call's stream.
const MAX_RESUMES: u32 = 4;

/// One logical stream, which may span many connections.
struct Events {
    parser: Parser,
    ready: VecDeque<Result<Event, TooLarge>>,
}

impl Events {
    fn new() -> Self {
        Self {
            parser: Parser::new(limit::FRAME),
            ready: VecDeque::new(),
        }
    }

    /// `None` when the connection has ended, cleanly or not.
    async fn next(
        &mut self,
        remote: &Remote,
        response: &mut Response,
    ) -> Option<Result<Event, TooLarge>> {
        while self.ready.is_empty() {
            remote.inbox.room().await;
            let Ok(Some(chunk)) = web::chunk(response).await else {
                self.parser.reconnect();
                return None;
            };
            self.ready.extend(self.parser.feed(&chunk));
        }
        self.ready.pop_front()
    }

    /// Waits as long as the server asked, and longer after each failure.
    async fn pause(&self, failures: u32) {
        let asked = self
            .parser
            .retry()
            .unwrap_or(Duration::from_millis(500))
            .max(Duration::from_millis(50));
        sleep(asked.max(Duration::from_millis(250 << failures.min(7)) * failures.min(1))).await;
    }
}

impl Remote {
    /// Reads a call's stream until the call has its answer.
    pub(super) async fn follow(
        &self,
        mut response: Response,
        id: &Json,
        link: Option<&Link>,
    ) -> Result<(), Error> {
        let mut events = Events::new();
        loop {
            while let Some(event) = events.next(self, &mut response).await {
                self.take(
                    event.map_err(|large| Error::new(code::OVER_LIMIT, large.to_string()))?,
                    Some(id),
                );
            }
            if !self.is_unanswered(id) {
                return Ok(());
            }
            let link = link.filter(|_| events.parser.last_id().is_some());
            let link =
                link.ok_or_else(|| unknown_outcome("The server's stream ended before its answer"))?;
            response = Box::pin(self.resume(link, &events)).await?;
        }
    }

    async fn resume(&self, link: &Link, events: &Events) -> Result<Response, Error> {
        let mut cause = String::new();
        for failures in 0..MAX_RESUMES {
            events.pause(failures).await;
            let outcome = self.get(link, events).await;
            let is_final = is_unauthorized(&outcome)
                || matches!(&outcome, Ok(Err(refusal)) if !is_passing(refusal));
            cause = match outcome {
                Ok(Ok(response)) => return Ok(response),
                Ok(Err(refusal)) => refusal.error.to_string(),
                Err(error) => error.to_string(),
            };
            if is_final {
                break;
            }
        }
        Err(unknown_outcome(format_args!(
            "The server's stream broke, and can't be resumed ({cause})"
        )))
    }

    /// Keeps the session's stream open, for what belongs to no call, as long as the session lasts.
    pub(super) async fn listen(self, link: Arc<Link>) {
        let keep_open = async {
            let (mut events, mut failures, mut has_worked) = (Events::new(), 0, false);
            loop {
                let outcome = self.get(&link, &events).await;
                link.confirm();
                match outcome {
                    Ok(Ok(mut response)) => {
                        (failures, has_worked) = (0, true);
                        while let Some(event) = events.next(&self, &mut response).await {
                            event.map_or_else(
                                |large| say(format_args!("ignored: {large}")),
                                |event| self.take(event, None),
                            );
                        }
                    }
                    // The user isn't asked again until a call of theirs has got through.
                    outcome if is_unauthorized(&outcome) => self.shared.accepted.notified().await,
                    // A server without such a stream may say 404 too, but it does so from the start.
                    Ok(Err(refusal)) if has_worked && is_lost(&link, &refusal) => {
                        return self.renew(&link);
                    }
                    Ok(Err(refusal)) if !is_passing(&refusal) => match events.parser.last_id() {
                        // It may only have forgotten that event.
                        Some(_) => events = Events::new(),
                        None => return,
                    },
                    _ => failures += 1,
                }
                events.pause(failures).await;
            }
        };
        tokio::select! {
            () = keep_open => {}
            _ = link.ended.wait() => {}
        }
    }

    /// Opens a session of the transport of 2024, or returns `None` if the server doesn't speak that.
    pub(super) async fn open_2024(&self) -> Result<Option<Arc<Link>>, Error> {
        let mut events = Events::new();
        let Ok(mut response) = self.get(&Link::default(), &events).await? else {
            return Ok(None);
        };
        let first = timeout(Duration::from_secs(5), events.next(self, &mut response)).await;
        let Some(event) = first
            .ok()
            .flatten()
            .and_then(Result::ok)
            .filter(|event| event.name == "endpoint")
        else {
            return Ok(None);
        };
        // `Client` refuses to post to another origin.
        let endpoint = response.url().join(&String::from_utf8_lossy(&event.data));
        let endpoint = endpoint.map_err(|error| {
            Error::unavailable(format!("The server named a bad endpoint: {error}"))
        })?;
        let link = self.adopt(Link::of_2024(endpoint));
        tokio::spawn(self.clone().read_2024(link.clone(), events, response));
        Ok(Some(link))
    }

    /// The stream is the session. An event that is too large ends it too, as its call can't be told.
    async fn read_2024(self, link: Arc<Link>, mut events: Events, mut response: Response) {
        let read = async {
            while let Some(Ok(event)) = events.next(&self, &mut response).await {
                self.take(event, None);
            }
        };
        tokio::select! {
            () = read => {}
            _ = link.ended.wait() => return,
        }
        let was_open = link.confirmed.initialized();
        link.end();
        drop(response);
        if was_open {
            events.pause(2).await;
            self.renew(&link);
        }
    }

    async fn get(&self, link: &Link, events: &Events) -> crate::Result<Result<Response, Refusal>> {
        let mut request = link
            .mark(Request::new(Method::GET, self.shared.client.url().clone()).with(ACCEPT, EVENTS));
        if let Some(id) = events
            .parser
            .last_id()
            .and_then(|id| HeaderValue::from_bytes(id).ok())
        {
            request.headers.insert("last-event-id", id);
        }
        Ok(self
            .send(request)
            .await?
            .and_then(|response| match web::has_type(&response, EVENTS) {
                true => Ok(response),
                false => Err(Refusal {
                    status: 405,
                    error: Error::unavailable("the server offers no event stream"),
                }),
            }))
    }

    fn take(&self, event: Event, related: Option<&Json>) {
        if event.name == "message" {
            self.deliver(event.data, related);
        }
    }
}

/// 409 is a server that hasn't yet noticed the end of the last connection.
fn is_passing(refusal: &Refusal) -> bool {
    matches!(refusal.status, 408 | 409 | 429 | 500 | 502..)
}
