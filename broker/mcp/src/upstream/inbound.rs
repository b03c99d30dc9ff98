//! What a server sends, and whom it is for.

use std::time::Duration;

use bytestring::ByteString;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::calls::Caller;
use super::{ASK_LIMIT, Upstream, now};
use crate::revision::key;
use crate::{Error, Json, Message, Method, Object, Outcome, code};

/// A server may ask as soon as it is opened, which is just before its client listens.
const LISTENER_LIMIT: Duration = Duration::from_secs(5);

/// Dropping it withdraws a server's request from the client.
pub type AskGuard = oneshot::Sender<()>;

impl Upstream {
    /// Takes one line or event from the server. A malformed response fails the call that it answers,
    /// and anything else that isn't a message is dropped.
    ///
    /// `related` is the id of the request on whose response stream it came, on a wire that has those.
    pub fn receive(&self, text: ByteString, related: Option<&Json>) {
        for message in Message::parse_all(text.clone()) {
            match message {
                Ok(message) => self.take(message, related),
                Err(invalid) if invalid.is_response => {
                    let why = "The server's answer was not valid JSON-RPC";
                    self.fail(&invalid.id, Error::new(code::INTERNAL, why));
                }
                // A device passes a large reply on unchecked, and its call would wait in vain.
                Err(_) => match broker_schema::id_of_large_reply(text.as_bytes()) {
                    Some(id) => {
                        let why = "The server's answer was not valid JSON";
                        self.fail(&Json::of(&id), Error::new(code::INTERNAL, why));
                    }
                    None => tracing::debug!("dropped something from a server that is not JSON-RPC"),
                },
            }
        }
    }

    /// As [`Self::receive`], for a message that has been parsed.
    pub fn take(&self, message: Message, related: Option<&Json>) {
        self.silence.heard();
        match message {
            Message::Response { id, outcome } => {
                self.finish(&id, outcome);
            }
            Message::Request { id, method, params } => match method {
                Method::Ping => self.reply(id, Ok(Object::new())),
                _ => self.asked(id.detached(), method, params, related),
            },
            Message::Notification { method, params } => match method {
                Method::Progress => self.progressed(params),
                Method::Cancelled => self.cancelled(&params),
                _ => self.notified(method, params, related),
            },
        }
    }

    /// Answers a server's request. If the wire refuses the answer, say for its size, that refusal is
    /// sent instead, so that the server isn't left waiting.
    fn reply(&self, id: Json, outcome: Outcome) {
        let send = |outcome| {
            let id = id.clone();
            self.wire.send(Message::Response { id, outcome })
        };
        if let Err(error) = send(outcome) {
            let _ = send(Err(error));
        }
    }

    fn progressed(&self, params: Object) {
        let Some(token) = params.get(key::PROGRESS) else {
            return;
        };
        let recipient = self.state.lock().calls.progressed(token, now());
        if let Some((peer, clients_token)) = recipient {
            peer.notify(Method::Progress, params.with(key::PROGRESS, clients_token));
        }
    }

    /// A legacy server cancels a request of its own in this way, and a modern one ends our listen.
    fn cancelled(&self, params: &Object) {
        let Some(id) = params.get("requestId") else {
            return;
        };
        let was_an_ask = self.state.lock().calls.ask_withdrawn(id, now());
        if !was_an_ask {
            self.fail(id, Error::unavailable("The server cancelled the call"));
        }
    }

    /// Changes go to the listeners. Anything else goes to the client whose call caused it, and if that
    /// is unclear, to the listeners whose business it surely is.
    fn notified(&self, method: Method, mut params: Object, related: Option<&Json>) {
        if let Some(listen) = params.meta(|meta| meta.remove(key::SUBSCRIPTION)) {
            return self.notified_under(listen, method, params);
        }
        if method.is_list_change()
            || matches!(method, Method::ResourceUpdated | Method::TaskChanged)
        {
            return self.broadcast(method, params);
        }
        let mut state = self.state.lock();
        if method == Method::ElicitationComplete
            && let Some(client) = state.calls.elicitations.complete(&params)
        {
            let in_call = state.calls.call_by(&client).cloned();
            let caller = in_call.or_else(|| state.listeners.catch_all_of(&client));
            drop(state);
            if let Some(caller) = caller {
                caller.peer.notify(method, params);
            }
            return;
        }
        let cause = state.calls.cause(related);
        let caller = cause.map(|(_, caller)| caller.clone());
        drop(state);
        match caller {
            Some(Caller { client, .. }) if method == Method::Log && !client.wants_log(&params) => {}
            Some(Caller { peer, .. }) => peer.notify(method, params),
            None => self.broadcast(method, params),
        }
    }

    /// Starts a task that puts the server's request to a client, and sends back the answer.
    fn asked(&self, id: Json, method: Method, params: Object, related: Option<&Json>) {
        let (guard, withdrawn) = oneshot::channel();
        let opened = self
            .state
            .lock()
            .calls
            .ask_opened(&id, related, guard, now());
        let (ask, caller) = match opened {
            Ok(opened) => opened,
            Err(error) => return self.reply(id, Err(error)),
        };
        let this = self.arc();
        tokio::spawn(async move {
            let outcome = tokio::select! {
                biased;
                _ = withdrawn => return,
                outcome = timeout(ASK_LIMIT, this.ask_client(caller, method, params)) => outcome,
            };
            let outcome = outcome.unwrap_or_else(|_| Err(Error::unanswered_by_client()));
            // Sent with the state locked, so that the answer can't reach a later process.
            let mut state = this.state.lock();
            if state.calls.ask_answered(ask, now()) {
                this.reply(id, outcome);
            }
        });
    }

    async fn ask_client(&self, caller: Option<Caller>, method: Method, params: Object) -> Outcome {
        if method == Method::ListRoots && !self.sharing.offers_roots() {
            return Err(Error::method_not_found(method.as_str()));
        }
        let caller = match caller {
            None if self.sharing.asks_the_listener() => {
                timeout(LISTENER_LIMIT, self.catch_all_listener())
                    .await
                    .ok()
            }
            caller => caller,
        };
        let Some(Caller { client, peer }) = caller else {
            return Err(Error::new(
                code::INTERNAL,
                "It is not certain which client this is for, so none was asked",
            ));
        };
        if client.missing_capability(&method, &params).is_some() {
            return Err(Error::new(
                code::METHOD_NOT_FOUND,
                format!("The client does not support {method}"),
            ));
        }
        self.state.lock().calls.elicitations.begun(&params, &client);
        peer.ask(method, params).await
    }
}
