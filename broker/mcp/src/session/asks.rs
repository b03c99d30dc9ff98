//! Requests that we put to a client, and their answers.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::Outlet;
use crate::{Error, Json, Message, Method, Object, Outcome, Peer};

/// The requests that one client has yet to answer, by their ids.
#[derive(Default)]
pub struct Asks(Mutex<HashMap<String, oneshot::Sender<Outcome>>>);

impl Asks {
    /// The client as a [`Peer`] whose messages go to `outlet`. Its answers may come by any way.
    pub fn through(self: &Arc<Self>, outlet: Arc<dyn Outlet>) -> Stream {
        Stream {
            asks: self.clone(),
            outlet,
        }
    }

    /// Returns whether anything waited for this answer.
    pub fn answer(&self, id: &Json, outcome: Outcome) -> bool {
        let waiting = id.as_str().and_then(|id| self.0.lock().remove(&*id));
        waiting.is_some_and(|reply| reply.send(outcome).is_ok())
    }

    /// The [`crate::instance`] that sent the request with this id. In a cluster, the client's answer
    /// may reach another replica, which passes it there.
    pub fn origin(id: &Json) -> Option<String> {
        Some(id.as_str()?.split_once('-')?.0.into())
    }
}

/// A client that takes requests, reached through one outlet.
#[derive(Clone)]
pub struct Stream {
    asks: Arc<Asks>,
    outlet: Arc<dyn Outlet>,
}

impl Peer for Stream {
    fn notify(&self, method: Method, params: Object) {
        self.outlet.send(Message::Notification { method, params });
    }

    fn ask(&self, method: Method, params: Object) -> BoxFuture<'static, Outcome> {
        let (reply, answer) = oneshot::channel();
        let ask = OpenAsk {
            stream: self.clone(),
            id: format!("{}-{}", crate::instance(), crate::nonce()),
        };
        self.asks.0.lock().insert(ask.id.clone(), reply);
        self.outlet.send(Message::Request {
            id: ask.id.as_str().into(),
            method,
            params,
        });
        Box::pin(async move {
            // Moved in, so that dropping this future withdraws the request.
            let _ask = ask;
            answer.await.unwrap_or_else(|_| Err(Error::client_gone()))
        })
    }
}

/// Withdraws a request from the client if it is dropped unanswered.
struct OpenAsk {
    stream: Stream,
    id: String,
}

impl Drop for OpenAsk {
    fn drop(&mut self) {
        if self.stream.asks.0.lock().remove(&self.id).is_some() {
            self.stream
                .outlet
                .send(Message::cancellation(self.id.as_str().into()));
        }
    }
}
