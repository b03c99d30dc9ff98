//! One client, of any revision: its messages become calls on a [`Service`].

mod asks;
mod downgrade;
mod legacy;
mod modern;
mod subscriptions;

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::{AbortHandle, Abortable, BoxFuture};
use parking_lot::Mutex;

pub use self::asks::{Asks, Stream};
pub use self::legacy::Settings;
use self::subscriptions::Listens;
use crate::message::IdKey;
use crate::{
    Client, Json, Message, Method, Nobody, Object, Outcome, Request, Revision, Service, revision,
};

/// A client's description is kept, and stored, for as long as its session or its process lasts.
const MAX_CLIENT_DESCRIPTION: usize = 64 << 10;

/// A way to the client.
pub trait Outlet: Send + Sync {
    /// Queues the message without waiting, and without calling back into the [`Session`].
    fn send(&self, message: Message);
}

/// One client's requests in flight, and all that a legacy client has set up.
///
/// Each request is taken in the era that it shows, so a session needn't know its client's in advance.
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
    listens: Listens,
    last_serial: u64,
    /// Each request's id, and the way to cancel it. The key is a serial, since a client may use one id
    /// for two requests.
    in_flight: HashMap<u64, (Json, AbortHandle)>,
}

/// Keeps a request in `State::in_flight` until it is dropped.
struct InFlight {
    session: Arc<Session>,
    serial: u64,
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.session.state.lock().in_flight.remove(&self.serial);
    }
}

impl Session {
    /// `id` and `holder` are as in [`Client`]. `background` takes what belongs to no request.
    pub fn new(id: String, holder: String, background: Arc<dyn Outlet>) -> Arc<Self> {
        Arc::new(Self {
            id,
            holder,
            background,
            asks: Arc::default(),
            state: Mutex::default(),
        })
    }

    /// Takes one message from the client. The future does the work, and sends all that belongs to a
    /// request to `outlet`, the response last. Dropping the future cancels the request. If the client
    /// cancels it, the future ends without a response.
    pub fn handle(
        self: &Arc<Self>,
        message: Message,
        service: Arc<dyn Service>,
        outlet: Arc<dyn Outlet>,
    ) -> BoxFuture<'static, ()> {
        match message {
            Message::Request { id, method, params } => {
                // Entered before the future is polled, so that a cancellation right behind finds it.
                let (abort, aborted) = AbortHandle::new_pair();
                let request = self.enter(id.clone(), abort);
                Box::pin(async move {
                    let session = &request.session;
                    let answer = session.answer(&id, method, params, &service, &outlet);
                    if let Ok(outcome) = Abortable::new(answer, aborted).await {
                        outlet.send(Message::Response { id, outcome });
                    }
                })
            }
            Message::Notification { method, params } if method != Method::Cancelled => {
                self.notified(method, params, service)
            }
            Message::Notification { .. } | Message::Response { .. } => {
                self.settle(&message);
                Box::pin(async {})
            }
        }
    }

    fn enter(self: &Arc<Self>, id: Json, abort: AbortHandle) -> InFlight {
        let mut state = self.state.lock();
        state.last_serial += 1;
        let serial = state.last_serial;
        state.in_flight.insert(serial, (id, abort));
        InFlight {
            session: self.clone(),
            serial,
        }
    }

    async fn answer(
        &self,
        id: &Json,
        method: Method,
        params: Object,
        service: &Arc<dyn Service>,
        outlet: &Arc<dyn Outlet>,
    ) -> Outcome {
        if revision::claimed(&params).is_some() {
            self.answer_modern(id, method, params, &**service, outlet)
                .await
        } else {
            self.answer_legacy(method, params, service, outlet).await
        }
    }

    /// Applies a response or a cancellation. Returns whether it was for anything in this session.
    pub fn settle(&self, message: &Message) -> bool {
        match message {
            Message::Response { id, outcome } => self.asks.answer(id, outcome.clone()),
            Message::Notification { params, .. } => {
                params.get("requestId").is_some_and(|id| self.cancel(id))
            }
            Message::Request { .. } => false,
        }
    }

    /// Cancels each request that has this id. Returns whether there was any.
    fn cancel(&self, id: &Json) -> bool {
        let cancelled = IdKey::of(id);
        let mut found = false;
        for (id, request) in self.state.lock().in_flight.values() {
            if IdKey::of(id) == cancelled {
                request.abort();
                found = true;
            }
        }
        found
    }

    fn notified(
        &self,
        method: Method,
        params: Object,
        service: Arc<dyn Service>,
    ) -> BoxFuture<'static, ()> {
        if !is_passed_on(&method) {
            return Box::pin(async {});
        }
        let unknown = || Arc::new(Client::own(Revision::MODERN));
        let request = Request {
            method,
            params,
            client: self.client().unwrap_or_else(unknown),
            one_way: true,
        };
        Box::pin(async move {
            let _ = service.call(request, Arc::new(Nobody)).await;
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
        for (_, request) in state.in_flight.values() {
            request.abort();
        }
    }
}

/// Whether a client's notification goes to the server.
fn is_passed_on(method: &Method) -> bool {
    match method {
        // The server has had a handshake of its own.
        Method::Initialize | Method::Initialized => false,
        // It is about a server's request, and its token doesn't say which server's.
        Method::Progress => false,
        // A lax server would run a request that has lost its id.
        _ => !method.is_in_request_namespace(),
    }
}
