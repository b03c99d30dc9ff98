//! What the transport's tasks share: the HTTP client, the legacy session, and the unanswered calls.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use broker_mcp::{Era, Error, Invalid, Json, Message, Method, Object, code};
use reqwest::Response;
use tokio::sync::{Notify, oneshot};
use url::Url;

use super::failure::Failure;
use super::messages::{Call, decode};
use super::session::HttpSession;
use super::tool_headers::ToolHeaders;
use crate::bridge::Inbox;
use crate::client::Client;
use crate::error::say;
use crate::web::Request;

pub struct Shared {
    pub client: Arc<Client>,
    pub tool_headers: ToolHeaders,
    session: Mutex<Option<Arc<HttpSession>>>,
    /// By the JSON text of their ids.
    unanswered: Mutex<HashMap<String, UnansweredCall>>,
    /// Notified each time that the server accepts a request.
    accepted: Notify,
}

pub struct UnansweredCall {
    /// Tells the call's task that the answer has come. Dropping it unused ends that task at once.
    answered: oneshot::Sender<()>,
    method: Method,
    pub is_modern: bool,
}

impl Shared {
    pub fn new(client: Arc<Client>) -> Self {
        Self {
            client,
            tool_headers: ToolHeaders::default(),
            session: Mutex::default(),
            unanswered: Mutex::default(),
            accepted: Notify::new(),
        }
    }

    pub fn take_session(&self) -> Option<Arc<HttpSession>> {
        self.session.lock().unwrap().take()
    }
}

/// One task's handle on the server: the shared state, and where to put what the server sends.
#[derive(Clone)]
pub struct Remote {
    pub shared: Arc<Shared>,
    pub inbox: Inbox,
}

impl Remote {
    pub fn new(shared: Arc<Shared>, inbox: Inbox) -> Self {
        Self { shared, inbox }
    }

    pub fn url(&self) -> &Url {
        self.shared.client.url()
    }

    /// Sends `request`, after whatever login it takes. Only a 2xx status is a success.
    pub async fn send(&self, request: Request) -> Result<Response, Failure> {
        let response = self.shared.client.send(request).await?;
        if !response.status().is_success() {
            return Err(Failure::from_response(response, self.session().is_some()).await);
        }
        self.shared.accepted.notify_waiters();
        Ok(response)
    }

    /// Waits until the server next accepts a request, which shows that the credentials work again.
    pub async fn next_accepted_request(&self) {
        self.shared.accepted.notified().await;
    }

    /// Whether the handshake has found a modern server.
    pub fn is_modern(&self) -> bool {
        self.inbox
            .upstream()
            .and_then(|upstream| upstream.handshake())
            .is_some_and(|handshake| handshake.era() == Era::Modern)
    }

    pub fn session(&self) -> Option<Arc<HttpSession>> {
        self.shared.session.lock().unwrap().clone()
    }

    /// Makes `session` the current one, and ends any other.
    pub fn replace_session(&self, session: HttpSession) -> Arc<HttpSession> {
        let session = Arc::new(session);
        if let Some(old) = self.shared.session.lock().unwrap().replace(session.clone()) {
            old.end();
        }
        session
    }

    /// Ends a session that the server has forgotten, and starts a new handshake. Many calls may
    /// find the same session lost, and only the first of them starts one.
    pub fn renew_session(&self, lost: &Arc<HttpSession>) {
        lost.end();
        let mut current = self.shared.session.lock().unwrap();
        let was_current = current.take_if(|it| Arc::ptr_eq(it, lost)).is_some();
        drop(current);
        if was_current && let Some(upstream) = self.inbox.upstream() {
            upstream.reopen();
        }
    }

    /// The receiver gets `Ok` when the call is answered, and an error when it is cancelled.
    pub fn add_call(&self, call: &Call, is_modern: bool) -> oneshot::Receiver<()> {
        let (answered, receiver) = oneshot::channel();
        let entry = UnansweredCall {
            answered,
            method: call.method.clone(),
            is_modern,
        };
        let mut unanswered = self.shared.unanswered.lock().unwrap();
        unanswered.insert(call.id.text().into(), entry);
        receiver
    }

    pub fn remove_call(&self, id: &Json) -> Option<UnansweredCall> {
        self.shared.unanswered.lock().unwrap().remove(&*id.text())
    }

    pub fn is_unanswered(&self, id: &Json) -> bool {
        let unanswered = self.shared.unanswered.lock().unwrap();
        unanswered.contains_key(&*id.text())
    }

    pub fn fail_if_unanswered(&self, id: &Json, error: Error) {
        if self.is_unanswered(id) {
            let response = Message::Response {
                id: id.clone(),
                outcome: Err(error),
            };
            self.forward(response, None);
        }
    }

    /// Takes a body or an event from the server. `related` is the request on whose stream it came.
    pub fn receive(&self, bytes: Vec<u8>, related: Option<&Json>) {
        let text = decode(bytes);
        if let Some(batch) = Message::parse_batch(&text) {
            for message in batch {
                self.receive_message(message, related);
            }
        } else if !text.is_empty() {
            self.receive_message(Message::parse(text), related);
        }
    }

    fn receive_message(&self, message: Result<Message, Invalid>, related: Option<&Json>) {
        match (message, related) {
            // A server that couldn't read a request doesn't know its id, and answers with a null
            // one.
            (
                Ok(Message::Response {
                    id,
                    outcome: Err(error),
                }),
                Some(related),
            ) if id.text() == "null" => self.fail_if_unanswered(related, error),
            (Ok(message), _) => self.forward(message, related),
            (Err(invalid), _) if invalid.is_response => {
                let error = Error::new(code::INTERNAL, "The server's answer is not valid JSON-RPC");
                self.fail_if_unanswered(&invalid.id, error);
            }
            (Err(_), _) => say("ignoring something from the server that is not JSON-RPC"),
        }
    }

    /// Passes a message on towards the client.
    fn forward(&self, mut message: Message, related: Option<&Json>) {
        if let Message::Response { id, outcome } = &mut message
            && let Some(call) = self.remove_call(id)
        {
            if let Ok(result) = outcome {
                self.learn_from_result(&call, result);
            }
            let _ = call.answered.send(());
        }
        if let Some(upstream) = self.inbox.upstream() {
            upstream.take(message, related);
        }
    }

    /// A few results change how later requests must be sent.
    fn learn_from_result(&self, call: &UnansweredCall, result: &mut Object) {
        match call.method {
            Method::Initialize => {
                if let Some(session) = self.session() {
                    session.record_version(result);
                }
            }
            // Only a modern server answers this, and such a server keeps no session.
            Method::Discover => {
                if let Some(session) = self.shared.take_session() {
                    session.end();
                }
            }
            Method::ListTools if call.is_modern => {
                self.shared.tool_headers.learn_and_filter(result);
            }
            _ => {}
        }
    }
}
