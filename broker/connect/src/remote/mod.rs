//! MCP over HTTP: Streamable HTTP of every revision, and the HTTP+SSE transport of 2024.
//!
//! A request is posted again only after an answer that says it was not run: a challenge, a lost session,
//! or a refusal of its headers.

mod call;
mod legacy;
mod link;
mod modern;
mod streams;

use std::collections::HashMap;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use broker_mcp::{Era, Error, Json, Message, Method, Object, code, revision};
use tokio::sync::{Notify, RwLock, oneshot};

use self::call::Call;
use self::link::Link;
use self::modern::Tools;
use crate::error::say;
use crate::{Client, Inbox, Request, Transport};

/// How long a stream may stay open after its answer. Reading it to its end keeps the connection.
const LINGER: Duration = Duration::from_secs(1);

/// The [`Transport`] to a remote server.
pub struct HttpTransport(Arc<Shared>);

struct Shared {
    client: Client,
    /// The session with a legacy server.
    link: Mutex<Option<Arc<Link>>>,
    /// Unanswered requests, by the text of their ids.
    flights: Mutex<HashMap<String, Flight>>,
    tools: Tools,
    /// Woken when the server accepts a request: the time to retry what failed for want of a login.
    accepted: Notify,
    /// Read-locked by each notification or response on its way.
    one_way: Arc<RwLock<()>>,
}

struct Flight {
    /// Dropping it ends the request's task at once.
    answered: oneshot::Sender<()>,
    method: Method,
    is_modern: bool,
}

/// What each of the transport's tasks works with.
#[derive(Clone)]
struct Remote {
    shared: Arc<Shared>,
    inbox: Inbox,
}

impl HttpTransport {
    pub fn new(client: Client) -> Self {
        Self(Arc::new(Shared {
            client,
            link: Mutex::default(),
            flights: Mutex::default(),
            tools: Tools::default(),
            accepted: Notify::new(),
            one_way: Arc::default(),
        }))
    }
}

impl Transport for HttpTransport {
    fn send(&self, message: Message, inbox: &Inbox) {
        let remote = Remote {
            shared: self.0.clone(),
            inbox: inbox.clone(),
        };
        let body = message.to_text().into_string().into();
        match message {
            Message::Request { id, method, params } => remote.start(Call {
                id,
                method,
                params,
                body,
            }),
            Message::Notification { method, params } => {
                // To a modern server, closing the request's stream is the cancellation.
                let cancelled = params
                    .get("requestId")
                    .filter(|_| method == Method::Cancelled);
                if cancelled
                    .is_none_or(|id| remote.land(id).is_some_and(|flight| !flight.is_modern))
                {
                    remote.tell(method, params, body);
                }
            }
            Message::Response { .. } => remote.tell("".into(), Object::new(), body),
        }
    }

    async fn close(&self) {
        let _nothing_on_its_way = self.0.one_way.write().await;
        let link = self.0.link.lock().unwrap().take();
        if let Some(link) = link.filter(|link| link.end() && link.has_session()) {
            // A server that misses this expires the session itself.
            let _ = self
                .0
                .client
                .send_as_is(link.mark(Request::new(
                    http::Method::DELETE,
                    self.0.client.url().clone(),
                )))
                .await;
        }
    }
}

impl Remote {
    fn start(self, call: Call) {
        let (answered, landing) = oneshot::channel();
        let version = revision::claimed(&call.params);
        let flight = Flight {
            answered,
            method: call.method.clone(),
            is_modern: version.is_some(),
        };
        self.shared
            .flights
            .lock()
            .unwrap()
            .insert(call.id.text().into(), flight);
        tokio::spawn(async move {
            let mut work = pin!(self.perform(&call, version));
            tokio::select! {
                biased;
                landed = landing => if landed.is_ok() {
                    let _ = tokio::time::timeout(LINGER, work).await;
                },
                outcome = &mut work => {
                    let silence = || call::unknown_outcome("The server sent no answer");
                    self.fail(&call.id, outcome.err().unwrap_or_else(silence));
                }
            }
        });
    }

    /// Sends what has no answer: a notification, or with no `method` a response.
    fn tell(self, method: Method, params: Object, body: bytes::Bytes) {
        let on_its_way = self.shared.one_way.clone().try_read_owned();
        let link = self.link();
        tokio::spawn(async move {
            let _on_its_way = on_its_way;
            let outcome = match link {
                Some(link) => self.tell_legacy(link, &method, body).await,
                None if self.is_modern() => self.tell_modern(&method, &params, body).await,
                // It was about a session that is gone.
                None => Ok(()),
            };
            if let Err(error) = outcome {
                say(format_args!(
                    "{} was not delivered: {error}",
                    if method.is_empty() {
                        "a response"
                    } else {
                        &method
                    }
                ));
            }
        });
    }

    fn is_modern(&self) -> bool {
        let handshake = self
            .inbox
            .upstream()
            .and_then(|upstream| upstream.handshake());
        handshake.is_some_and(|handshake| handshake.era() == Era::Modern)
    }

    fn link(&self) -> Option<Arc<Link>> {
        self.shared.link.lock().unwrap().clone()
    }

    fn land(&self, id: &Json) -> Option<Flight> {
        self.shared.flights.lock().unwrap().remove(&*id.text())
    }

    fn is_unanswered(&self, id: &Json) -> bool {
        self.shared
            .flights
            .lock()
            .unwrap()
            .contains_key(&*id.text())
    }

    /// Does nothing to a request that has had its answer.
    fn fail(&self, id: &Json, error: Error) {
        if self.is_unanswered(id) {
            self.pass(
                Message::Response {
                    id: id.clone(),
                    outcome: Err(error),
                },
                None,
            );
        }
    }

    /// Takes a body or an event from the server. `related` is the request on whose stream it came.
    fn deliver(&self, bytes: Vec<u8>, related: Option<&Json>) {
        let text = call::text(bytes);
        let batch = Message::parse_batch(&text);
        let single = (batch.is_none() && !text.is_empty()).then(|| Message::parse(text));
        for message in batch.into_iter().flatten().chain(single) {
            match (message, related) {
                // A server that couldn't read a request doesn't know its id.
                (
                    Ok(Message::Response {
                        id,
                        outcome: Err(error),
                    }),
                    Some(related),
                ) if id.text() == "null" => {
                    self.fail(related, error);
                }
                (Ok(message), _) => self.pass(message, related),
                (Err(invalid), _) if invalid.is_response => {
                    self.fail(
                        &invalid.id,
                        Error::new(code::INTERNAL, "The server's answer is not valid JSON-RPC"),
                    );
                }
                (Err(_), _) => say("ignoring something from the server that is not JSON-RPC"),
            }
        }
    }

    fn pass(&self, mut message: Message, related: Option<&Json>) {
        if let Message::Response { id, outcome } = &mut message
            && let Some(flight) = self.land(id)
        {
            match (&flight.method, outcome) {
                (Method::Initialize, Ok(result)) => {
                    self.link().iter().for_each(|link| link.agree(result))
                }
                (Method::Discover, Ok(_)) => {
                    self.shared
                        .link
                        .lock()
                        .unwrap()
                        .take()
                        .inspect(|link| _ = link.end());
                }
                (Method::ListTools, Ok(result)) if flight.is_modern => {
                    self.shared.tools.screen(result)
                }
                _ => {}
            }
            let _ = flight.answered.send(());
        }
        if let Some(upstream) = self.inbox.upstream() {
            upstream.take(message, related);
        }
    }
}
