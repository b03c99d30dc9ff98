//! What a server sends, and whom it is for.

use std::time::Duration;

use bytestring::ByteString;
use tokio::time::{Instant, timeout};

use super::exchange::{AFTERMATH, Caller};
use super::{State, Task, Upstream};
use crate::message::id_key;
use crate::revision::key;
use crate::{Client, Error, Json, Level, Message, Method, Object, Outcome, code};

/// How long a person has to answer a server's request.
pub(super) const ASK_LIMIT: Duration = Duration::from_secs(900);
/// A server may ask as soon as it is opened, which is just before its client listens.
const LISTENER_LIMIT: Duration = Duration::from_secs(5);
const MAX_ASKS: usize = 64;

impl State {
    /// The call that the server is working for: `related` if the wire knows it, else the newest, provided
    /// that all in flight are one client's. stdio doesn't say, and a guess would show one client
    /// another's business.
    fn working_for(&self, related: Option<&Json>) -> Option<(u64, Caller)> {
        if let Some(serial) = related.and_then(|id| self.serial_of(id)) {
            return Some((serial, self.pending.get(&serial)?.caller.clone()?));
        }
        let callers = self
            .pending
            .iter()
            .filter_map(|(serial, call)| Some((*serial, call.caller.as_ref()?)));
        let mut callers = callers.filter(|(_, caller)| !caller.listing);
        let newest = callers.clone().max_by_key(|(serial, _)| *serial)?;
        let stranger = self
            .abandoned
            .iter()
            .any(|(holder, at)| *holder != newest.1.client.holder && at.elapsed() < AFTERMATH);
        (!stranger && callers.all(|(_, caller)| caller.client.id == newest.1.client.id))
            .then(|| (newest.0, newest.1.clone()))
    }
}

pub(super) fn wants_log(client: &Client, params: &Object) -> bool {
    let level = params
        .get("level")
        .and_then(Json::read)
        .unwrap_or(Level::Info);
    client.least_level().is_some_and(|least| level >= least)
}

impl Upstream {
    /// Takes one line or event from the server. What isn't a message costs only the call it answers.
    ///
    /// `related` is the id of the request on whose response stream it came, on a wire that has those.
    pub fn receive(&self, text: ByteString, related: Option<&Json>) {
        let batch = Message::parse_batch(&text);
        let single = batch.is_none().then(|| Message::parse(text));
        for message in batch.into_iter().flatten().chain(single) {
            match message {
                Ok(message) => self.take(message, related),
                Err(invalid) if invalid.is_response => {
                    self.fail(
                        &invalid.id,
                        Error::new(code::INTERNAL, "The server's answer was not valid JSON-RPC"),
                    );
                }
                Err(_) => tracing::debug!("dropped something from a server that is not JSON-RPC"),
            }
        }
    }

    /// As [`Self::receive`], for a message that has been parsed.
    pub fn take(&self, message: Message, related: Option<&Json>) {
        match message {
            Message::Response { id, outcome } => drop(self.finish(&id, outcome)),
            Message::Request {
                id,
                method: Method::Ping,
                ..
            } => self.reply(id, Ok(Object::new())),
            Message::Request { id, method, params } => {
                self.asked(id.detached(), method, params, related)
            }
            Message::Notification { method, params } => match &method {
                Method::Progress => self.progressed(method, params),
                Method::Cancelled => self.withdrawn(&params),
                _ => self.notified(method, params, related),
            },
        }
    }

    fn reply(&self, id: Json, outcome: Outcome) {
        if let Err(error) = self.wire.send(Message::Response {
            id: id.clone(),
            outcome,
        }) {
            let _ = self.wire.send(Message::Response {
                id,
                outcome: Err(error),
            });
        }
    }

    fn progressed(&self, method: Method, params: Object) {
        let mut state = self.state.lock();
        let serial = params
            .get(key::PROGRESS)
            .and_then(|token| state.serial_of(token));
        let Some(call) = serial.and_then(|serial| state.pending.get_mut(&serial)) else {
            return;
        };
        call.alive = call.alive.max(Instant::now());
        if let Some(Caller {
            peer,
            progress: Some(token),
            ..
        }) = call.caller.clone()
        {
            drop(state);
            peer.notify(method, params.with(key::PROGRESS, token));
        }
    }

    /// A legacy server cancels its own request; a modern one ends our listen.
    fn withdrawn(&self, params: &Object) {
        let Some(id) = params.get("requestId") else {
            return;
        };
        if self.state.lock().asks.remove(&id_key(id)).is_none() {
            self.fail(id, Error::unavailable("The server cancelled the call"));
        }
    }

    fn notified(&self, method: Method, mut params: Object, related: Option<&Json>) {
        let subscription = params.meta(|meta| meta.remove(key::SUBSCRIPTION));
        if subscription.is_some() || method.is_list_change() || method == Method::ResourceUpdated {
            return self.broadcast(method, params, subscription);
        }
        let caller = self.state.lock().working_for(related);
        match caller {
            Some((_, caller)) if method != Method::Log || wants_log(&caller.client, &params) => {
                caller.peer.notify(method, params);
            }
            Some(_) => {}
            None => self.broadcast(method, params, None),
        }
    }

    fn asked(&self, id: Json, method: Method, params: Object, related: Option<&Json>) {
        let mut state = self.state.lock();
        if state.asks.len() >= MAX_ASKS {
            return self.reply(
                id,
                Err(Error::new(
                    code::OVER_LIMIT,
                    "Too many requests are waiting for clients",
                )),
            );
        }
        let caller = state.working_for(related);

        let (this, key) = (self.arc(), id_key(&id));
        let task = Task::spawn(async move {
            let _hold = caller.as_ref().map(|(serial, _)| Hold::new(&this, *serial));
            let outcome = timeout(
                ASK_LIMIT,
                this.ask(caller.map(|(_, caller)| caller), method, params),
            )
            .await;
            let _this_task = this.state.lock().asks.remove(&id_key(&id));
            this.reply(
                id,
                outcome.unwrap_or_else(|_| {
                    Err(Error::new(code::TIMED_OUT, "The client did not answer"))
                }),
            );
        });
        state.asks.insert(key, task);
    }

    async fn ask(&self, caller: Option<Caller>, method: Method, params: Object) -> Outcome {
        if self.options.shared && method == Method::ListRoots {
            return Err(Error::method_not_found(&method));
        }
        let target = match caller {
            Some(caller) => Some((caller.client, caller.peer)),
            None if self.options.shared => None,
            None => timeout(LISTENER_LIMIT, self.listener_for_the_rest())
                .await
                .ok(),
        };
        let unclear = "No single client has a call in flight, so it is not clear whom to ask";
        let (client, peer) = target.ok_or_else(|| Error::new(code::INTERNAL, unclear))?;
        if client.lacks(&method, &params).is_some() {
            return Err(Error::new(
                code::METHOD_NOT_FOUND,
                format!("The client does not support {method}"),
            ));
        }
        peer.ask(method, params).await
    }
}

/// Stops a call's clock while its client is being asked something.
struct Hold<'a>(&'a Upstream, u64);

impl<'a> Hold<'a> {
    fn new(upstream: &'a Upstream, serial: u64) -> Self {
        upstream
            .state
            .lock()
            .pending
            .entry(serial)
            .and_modify(|call| call.alive = Instant::now() + ASK_LIMIT);
        Self(upstream, serial)
    }
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        self.0
            .state
            .lock()
            .pending
            .entry(self.1)
            .and_modify(|call| call.alive = Instant::now());
    }
}
