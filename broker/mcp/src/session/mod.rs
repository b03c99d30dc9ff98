//! One client, of any revision: its messages become calls on a [`Service`].

mod fit;
mod legacy;
mod modern;

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use bytestring::ByteString;
use futures_util::future::{AbortHandle, Abortable, BoxFuture};
pub use legacy::Settings;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::message::id_key;
use crate::upstream::Task;
use crate::{Client, Error, Json, Message, Object, Outcome, Peer, Request, Service, revision};

/// A way to the client.
pub trait Outlet: Send + Sync {
    /// Queues the message without waiting, and without calling back into the [`Session`].
    fn send(&self, message: Message);
}

pub struct Session {
    id: String,
    holder: String,
    /// Takes what belongs to no request.
    background: Arc<dyn Outlet>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// A legacy client, once it has sent `initialize`.
    client: Option<Arc<Client>>,
    serial: u64,
    /// Keyed by a serial, since a client may use one id for two requests.
    in_flight: HashMap<u64, (Json, AbortHandle)>,
    /// Our requests to the client, by their ids.
    asks: HashMap<String, oneshot::Sender<Outcome>>,
    /// A legacy client's listen for changed lists and logs.
    feed: Option<Task>,
    /// A legacy client's resources, each with its listen if that is running.
    subscriptions: HashMap<String, Option<Task>>,
}

impl Session {
    /// `id` and `holder` are as in [`Client`].
    pub fn new(id: String, holder: String, background: Arc<dyn Outlet>) -> Arc<Self> {
        Arc::new(Self { id, holder, background, state: Mutex::default() })
    }

    /// Takes one message from the client. The future does the work and sends what belongs to a request,
    /// its response last, to `outlet`. Dropping it cancels the request; it ends without a response if the
    /// client cancels it.
    pub fn handle(
        self: &Arc<Self>,
        message: Message,
        service: Arc<dyn Service>,
        outlet: Arc<dyn Outlet>,
    ) -> BoxFuture<'static, ()> {
        let (id, method, params) = match message {
            Message::Request { id, method, params } => (id, method, params),
            Message::Notification { method, params } if method != "notifications/cancelled" => {
                return self.notified(method, params, service);
            }
            other => {
                self.settle(&other);
                return Box::pin(async {});
            }
        };
        let (abort, aborted) = AbortHandle::new_pair();
        let mut state = self.state.lock();
        state.serial += 1;
        let flight = Flight(self.clone(), state.serial);
        state.in_flight.insert(flight.1, (id.clone(), abort));
        Box::pin(async move {
            let answer = async {
                let session = &flight.0;
                match revision::claimed(&params) {
                    Some(_) => session.answer_modern(&id, method, params, &*service, &outlet).await,
                    None => session.answer_legacy(method, params, &service, &outlet).await,
                }
            };
            if let Ok(outcome) = Abortable::new(answer, aborted).await {
                outlet.send(Message::Response { id, outcome });
            }
        })
    }

    /// Applies a response or a cancellation. Returns whether it was for anything in this session.
    pub fn settle(&self, message: &Message) -> bool {
        let mut state = self.state.lock();
        match message {
            Message::Response { id, outcome } => id
                .as_str()
                .and_then(|id| state.asks.remove(&*id))
                .is_some_and(|ask| ask.send(outcome.clone()).is_ok()),
            Message::Notification { params, .. } => {
                let key = params.get("requestId").map(id_key);
                let named = state.in_flight.values().filter(|(id, _)| Some(id_key(id)) == key);
                named.inspect(|(_, request)| request.abort()).count() > 0
            }
            Message::Request { .. } => false,
        }
    }

    fn notified(
        self: &Arc<Self>,
        method: ByteString,
        params: Object,
        service: Arc<dyn Service>,
    ) -> BoxFuture<'static, ()> {
        // The server has had its own handshake, and a lax one would run a request that has lost its id.
        let ours = matches!(&*method, "initialize" | "notifications/initialized" | "notifications/progress");
        let request = ["tools/", "prompts/", "resources/", "logging/", "subscriptions/"];
        let passes = !ours && !request.iter().any(|prefix| method.starts_with(prefix));
        let client = self.client().unwrap_or_else(|| Arc::new(Client::own(revision::MODERN)));
        Box::pin(async move {
            if passes {
                let _ = service
                    .call(Request { method, params, client, one_way: true }, Arc::new(crate::Nobody))
                    .await;
            }
        })
    }

    fn client(&self) -> Option<Arc<Client>> {
        self.state.lock().client.clone()
    }

    /// Whether any request is unanswered.
    pub fn is_busy(&self) -> bool {
        !self.state.lock().in_flight.is_empty()
    }

    /// Cancels every request and subscription.
    pub fn close(&self) {
        let state = std::mem::take(&mut *self.state.lock());
        state.in_flight.values().for_each(|(_, request)| request.abort());
    }
}

struct Flight(Arc<Session>, u64);

impl Drop for Flight {
    fn drop(&mut self) {
        self.0.state.lock().in_flight.remove(&self.1);
    }
}

/// A legacy client, reached through one of its streams.
struct Stream {
    session: Weak<Session>,
    outlet: Arc<dyn Outlet>,
}

impl Peer for Stream {
    fn notify(&self, method: ByteString, params: Object) {
        self.outlet.send(Message::Notification { method, params });
    }

    fn ask(&self, method: ByteString, params: Object) -> BoxFuture<'static, Outcome> {
        let (reply, answer) = oneshot::channel();
        let asking =
            Asking { session: self.session.clone(), outlet: self.outlet.clone(), id: crate::nonce() };
        if let Some(session) = self.session.upgrade() {
            session.state.lock().asks.insert(asking.id.clone(), reply);
            self.outlet.send(Message::Request { id: asking.id.as_str().into(), method, params });
        }
        Box::pin(async move {
            let _asking = asking;
            answer.await.unwrap_or_else(|_| Err(Error::unavailable("The client has gone")))
        })
    }
}

/// Withdraws a request from the client if it is dropped unanswered.
struct Asking {
    session: Weak<Session>,
    outlet: Arc<dyn Outlet>,
    id: String,
}

impl Drop for Asking {
    fn drop(&mut self) {
        if self.session.upgrade().is_some_and(|session| session.state.lock().asks.remove(&self.id).is_some())
        {
            self.outlet.send(Message::cancellation(self.id.as_str().into()));
        }
    }
}
