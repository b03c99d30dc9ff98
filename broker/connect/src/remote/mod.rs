//! MCP over HTTP: Streamable HTTP of every revision, and the HTTP+SSE transport of 2024.
//!
//! A request is posted again only after an answer that says it was not run: a challenge, a lost
//! session, or a refusal of its headers.
//!
//! This module starts a task for each message. `legacy` and `modern` send it as their era demands,
//! `answer` and `streams` read what comes back, and `state` holds what those tasks share.

mod answer;
mod failure;
mod legacy;
mod messages;
mod modern;
mod session;
mod state;
mod streams;
mod tool_headers;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use broker_mcp::{Error, Message, Method, Object, code, revision};
use broker_schema::limit;
use bytes::Bytes;
use tokio::sync::RwLock;

use self::failure::unknown_outcome;
use self::messages::Call;
use self::state::{Remote, Shared};
use crate::bridge::{Inbox, Transport};
use crate::client::Client;
use crate::error::say;
use crate::web::Request;

/// How long a stream may stay open after its answer. Its connection can be used again only if the
/// stream is read to its end.
const LINGER: Duration = Duration::from_secs(1);

/// The [`Transport`] to a remote server.
pub struct HttpTransport {
    shared: Arc<Shared>,
    /// Each notification or response holds a read lock while it is being sent. `close` takes the
    /// write lock, so that it doesn't end the session under them.
    one_way_messages: Arc<RwLock<()>>,
}

/// A message that gets no answer.
enum OneWay {
    Notification { method: Method, params: Object },
    Response,
}

impl HttpTransport {
    pub fn new(client: impl Into<Arc<Client>>) -> Self {
        Self {
            shared: Arc::new(Shared::new(client.into())),
            one_way_messages: Arc::default(),
        }
    }

    fn start_one_way(&self, remote: Remote, message: OneWay, body: Bytes) {
        let sending = self.one_way_messages.clone().try_read_owned();
        let session = remote.session();
        tokio::spawn(async move {
            let _sending = sending;
            let (method, params) = match message {
                OneWay::Notification { method, params } => (Some(method), params),
                OneWay::Response => (None, Object::new()),
            };
            let method = method.as_ref();
            let outcome = match session {
                Some(session) => legacy::send_one_way(&remote, session, method, &body).await,
                None if remote.is_modern() => {
                    modern::send_one_way(&remote, method, &params, &body).await
                }
                // The message belonged to a legacy session that has ended since.
                None => Ok(()),
            };
            if let Err(error) = outcome {
                let name = method.map_or("a response", Method::as_str);
                say(format_args!("{name} was not delivered: {error}"));
            }
        });
    }
}

impl Transport for HttpTransport {
    fn send(&self, message: Message, inbox: &Inbox) {
        let remote = Remote::new(self.shared.clone(), inbox.clone());
        let body = Bytes::from(message.to_text().into_string());
        match message {
            Message::Request { id, method, params } => {
                let call = Call {
                    id,
                    method,
                    params,
                    body,
                };
                start_call(remote, call);
            }
            Message::Notification { method, params } => {
                if method == Method::Cancelled
                    && let Some(id) = params.get("requestId")
                {
                    // This closes the request's stream, which is all the cancellation that a modern
                    // server needs. Nor is there anything to send if the answer has come already.
                    let call = remote.remove_call(id);
                    if call.is_none_or(|call| call.is_modern) {
                        return;
                    }
                }
                self.start_one_way(remote, OneWay::Notification { method, params }, body);
            }
            Message::Response { .. } => self.start_one_way(remote, OneWay::Response, body),
        }
    }

    async fn close(&self) {
        let _all_sent = self.one_way_messages.write().await;
        let Some(session) = self.shared.take_session() else {
            return;
        };
        let was_open = !session.has_ended();
        session.end();
        if was_open && session.has_id() {
            let client = &self.shared.client;
            let request = Request::new(http::Method::DELETE, client.url().clone());
            // A server that misses this expires the session itself.
            let _ = client.send_as_is(session.add_headers(request)).await;
        }
    }
}

/// Starts the task that sends `call`, and sees to it that the call is answered unless it is
/// cancelled.
fn start_call(remote: Remote, call: Call) {
    let modern_version = revision::claimed(&call.params);
    let answered = remote.add_call(&call, modern_version.is_some());
    tokio::spawn(async move {
        let mut work = pin!(perform(&remote, &call, modern_version));
        tokio::select! {
            biased;
            answered = answered => {
                // An error means that the call was cancelled. Dropping `work` then closes its
                // stream.
                if answered.is_ok() {
                    let _ = tokio::time::timeout(LINGER, work).await;
                }
            }
            outcome = &mut work => {
                let error = match outcome {
                    Ok(()) => unknown_outcome("The server sent no answer"),
                    Err(error) => error,
                };
                remote.fail_if_unanswered(&call.id, error);
            }
        }
    });
}

async fn perform(
    remote: &Remote,
    call: &Call,
    modern_version: Option<String>,
) -> Result<(), Error> {
    if call.body.len() > limit::FRAME {
        return Err(Error::new(
            code::OVER_LIMIT,
            "The request is larger than 64 MiB, so it was not sent",
        ));
    }
    match modern_version {
        Some(version) => modern::call(remote, call, &version).await,
        // Boxed so that this rare future doesn't add to the size of every call's task.
        None if call.method == Method::Initialize => {
            Box::pin(legacy::initialize(remote, call)).await
        }
        None => legacy::call(remote, call).await,
    }
}
