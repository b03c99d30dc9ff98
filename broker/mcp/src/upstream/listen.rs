//! Serving a client's listen, and fanning the server's notifications out to the listeners.

use std::sync::Arc;

use super::calls::Caller;
use super::listeners::{ListenerId, Listeners};
use super::{Sharing, Upstream};
use crate::{Era, Error, Filter, Json, List, Message, Method, Object, Outcome, Peer, Request};

/// Keeps a listener among the [`Listeners`] until it is dropped.
struct Registration<'a> {
    upstream: &'a Upstream,
    id: ListenerId,
    watches_items: bool,
}

impl<'a> Registration<'a> {
    fn new(upstream: &'a Upstream, caller: Caller, filter: Filter) -> Self {
        let state = &mut *upstream.state.lock();
        let watches_items = filter.watches_items();
        if watches_items {
            state.calls.add_caller(&caller.client.holder);
        }
        let listeners = &mut state.listeners;
        upstream.listener_changed(watches_items, listeners);
        Self {
            upstream,
            id: listeners.add(caller, filter),
            watches_items,
        }
    }
}

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        let upstream = self.upstream;
        let listeners = &mut upstream.state.lock().listeners;
        listeners.remove(self.id);
        upstream.listener_changed(self.watches_items, listeners);
    }
}

impl Upstream {
    /// Lasts through restarts of the server, and ends only when the [`Upstream`] is closed.
    pub(super) async fn listen(&self, request: Request, peer: Arc<dyn Peer>) -> Outcome {
        let client = request.client;
        let mut filter = Filter::of(&request.params)?;
        filter.rest &= client.era() == Era::Legacy;
        let mut changes = self.subscriptions_changed.subscribe();
        let caller = Caller {
            client: client.clone(),
            peer: peer.clone(),
        };
        let registration = Registration::new(self, caller, filter);
        if self.sharing.is_opened_by_its_client() {
            self.ready_for(&client).await?;
        }
        while !self.acknowledge(registration.id, &*peer)? {
            let _ = changes.changed().await;
        }
        let _ = self.closed.subscribe().wait_for(Option::is_some).await;
        self.require_open().map(|()| Object::new())
    }

    /// A listener has come or gone beside the `others`. That is signalled only if it can matter to
    /// anyone, so that one more client costs the same however many there are.
    fn listener_changed(&self, watches_items: bool, others: &Listeners) {
        let changes_what_is_wanted = watches_items || others.is_empty();
        if changes_what_is_wanted || self.sharing.asks_the_listener() {
            self.subscriptions_changed.send_replace(());
        }
    }

    fn require_open(&self) -> Result<(), Error> {
        self.closed.borrow().clone().map_or(Ok(()), Err)
    }

    /// Tells a new listener what was accepted. False until the server has answered for all of it.
    fn acknowledge(&self, id: ListenerId, peer: &dyn Peer) -> Result<bool, Error> {
        self.require_open()?;
        let state = &mut *self.state.lock();
        let subscriptions = &state.opening.subscriptions;
        let accepted = state
            .listeners
            .acknowledge(id, subscriptions, self.is_on_demand)?;
        let Some(accepted) = accepted else {
            return Ok(false);
        };
        // Sent with the state locked, so that no change can overtake it.
        peer.notify(Method::Acknowledged, accepted.params());
        Ok(true)
    }

    /// Waits for a listener that takes whatever belongs to no call.
    pub(super) async fn catch_all_listener(&self) -> Caller {
        let mut changes = self.subscriptions_changed.subscribe();
        loop {
            if let Some(caller) = self.state.lock().listeners.catch_all() {
                return caller;
            }
            let _ = changes.changed().await;
        }
    }

    /// Takes a notification that a modern server sent for our listen with the id `listen`.
    pub(super) fn notified_under(&self, listen: Json, method: Method, params: Object) {
        let mut state = self.state.lock();
        let call = state.calls.parse_id(&listen);
        if !call.is_some_and(|call| state.calls.is_open(call)) {
            // It was left by an earlier connection to the same process.
            let _ = self.wire.send(Message::cancellation(listen));
            return;
        }
        let subscriptions = &mut state.opening.subscriptions;
        if method == Method::Acknowledged {
            subscriptions.current_listen = call;
            if let Some(subscriber) = subscriptions.acknowledgement.take() {
                let _ = subscriber.send(params);
            }
        } else if call == subscriptions.current_listen {
            drop(state);
            self.broadcast(method, params);
        }
    }

    /// Tells the listeners that these lists may have changed.
    pub fn announce(&self, lists: &[List]) {
        for list in lists {
            self.broadcast(list.changed(), Object::new());
        }
    }

    /// Sends a notification to each listener that wants it, and may have it.
    pub(super) fn broadcast(&self, method: Method, mut params: Object) {
        if method.is_list_change() && self.sharing == Sharing::Shared {
            params = Object::new();
        }
        let state = self.state.lock();
        let is_theirs = |holder: &str| state.calls.serves_only(holder);
        let recipients = state.listeners.recipients(&method, &params, is_theirs);
        drop(state);
        for peer in recipients {
            peer.notify(method.clone(), params.clone());
        }
    }
}
