//! One client, of any revision: its messages become calls on a [`Service`].

mod asks;
mod fit;
mod legacy;
mod modern;

use std::collections::HashMap;
use std::sync::Arc;

pub use asks::{Asks, Stream};

use futures_util::future::{AbortHandle, Abortable, BoxFuture};
pub use legacy::Settings;
use parking_lot::Mutex;

use crate::Task;
use crate::message::IdKey;
use crate::{Client, Json, Level, Message, Method, Object, Request, Revision, Service, revision};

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
    asks: Arc<Asks>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// A legacy client, once it has sent `initialize`.
    client: Option<Arc<Client>>,
    serial: u64,
    /// Keyed by a serial, since a client may use one id for two requests.
    in_flight: HashMap<u64, (Json, AbortHandle)>,

    /// A legacy client's listen for changed lists and logs.
    feed: Option<Task>,
    /// The log level that `feed` was started with.
    feed_level: Option<Level>,
    /// A legacy client's resources, each with its listen if that is running.
    subscriptions: HashMap<String, Option<Task>>,
}

impl Session {
    /// `id` and `holder` are as in [`Client`].
    pub fn new(id: String, holder: String, background: Arc<dyn Outlet>) -> Arc<Self> {
        Arc::new(Self {
            id,
            holder,
            background,
            asks: Arc::default(),
            state: Mutex::default(),
        })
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
            Message::Notification { method, params } if method != Method::Cancelled => {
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
                    Some(_) => {
                        session
                            .answer_modern(&id, method, params, &*service, &outlet)
                            .await
                    }
                    None => {
                        session
                            .answer_legacy(method, params, &service, &outlet)
                            .await
                    }
                }
            };
            if let Ok(outcome) = Abortable::new(answer, aborted).await {
                outlet.send(Message::Response { id, outcome });
            }
        })
    }

    /// Applies a response or a cancellation. Returns whether it was for anything in this session.
    pub fn settle(&self, message: &Message) -> bool {
        let state = self.state.lock();
        match message {
            Message::Response { id, outcome } => self.asks.answer(id, outcome.clone()),
            Message::Notification { params, .. } => {
                let key = params.get("requestId").map(IdKey::of);
                let named = state
                    .in_flight
                    .values()
                    .filter(|(id, _)| Some(IdKey::of(id)) == key);
                named.inspect(|(_, request)| request.abort()).count() > 0
            }
            Message::Request { .. } => false,
        }
    }

    fn notified(
        self: &Arc<Self>,
        method: Method,
        params: Object,
        service: Arc<dyn Service>,
    ) -> BoxFuture<'static, ()> {
        // The server has had its own handshake, and a lax one would run a request that has lost its id.
        let ours = matches!(
            &method,
            Method::Initialize | Method::Initialized | Method::Progress
        );
        let passes = !ours && !method.is_in_request_namespace();
        let client = self
            .client()
            .unwrap_or_else(|| Arc::new(Client::own(Revision::MODERN)));
        Box::pin(async move {
            if passes {
                let _ = service
                    .call(
                        Request {
                            method,
                            params,
                            client,
                            one_way: true,
                        },
                        Arc::new(crate::Nobody),
                    )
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
        state
            .in_flight
            .values()
            .for_each(|(_, request)| request.abort());
    }
}

struct Flight(Arc<Session>, u64);

impl Drop for Flight {
    fn drop(&mut self) {
        self.0.state.lock().in_flight.remove(&self.1);
    }
}
