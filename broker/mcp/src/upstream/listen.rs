//! Clients' listens, and fanning the server's notifications out to them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use tokio::sync::oneshot;

use super::Upstream;
use super::inbound::wants_log;
use crate::{Client, Era, Error, Filter, Json, Message, Method, Object, Outcome, Peer, Request};

#[derive(Default)]
pub(super) struct Listening {
    pub listeners: HashMap<u64, Listener>,
    /// The process's answer for each resource that it has been asked to watch.
    pub verdicts: BTreeMap<String, Result<(), Error>>,
    /// Whether the process has been asked for changes to its lists.
    pub lists: bool,
    /// Our listen on a modern server. What comes under any other id is stale.
    current: Option<u64>,
    pub acknowledgement: Option<oneshot::Sender<Object>>,
}

pub(super) struct Listener {
    pub filter: Filter,
    client: Arc<Client>,
    peer: Arc<dyn Peer>,
    acknowledged: bool,
}

impl Listening {
    pub fn forget(&mut self) {
        (self.verdicts, self.lists, self.current) = Default::default();
    }
}

impl Listener {
    fn wants(&self, method: &Method, params: &Object) -> bool {
        match method {
            _ if !self.acknowledged => false,
            Method::ResourceUpdated => params.str("uri").is_some_and(|uri| {
                let covers = |watched: &String| {
                    let rest = uri.strip_prefix(watched.as_str());
                    rest.is_some_and(|rest| {
                        rest.is_empty()
                            || watched.ends_with('/')
                            || rest.starts_with(['/', '?', '#'])
                    })
                };
                self.filter.uris.iter().any(covers)
            }),
            Method::Log => self.filter.rest && wants_log(&self.client, params),
            _ if method.is_list_change() => self.filter.changes().any(|change| change == *method),
            _ => self.filter.rest,
        }
    }
}

/// A listener's entry. Its coming and going is announced only if that can change what the server is asked
/// for, so that one more client costs the same however many there are.
struct Registration<'a> {
    upstream: &'a Upstream,
    serial: u64,
    watches_resources: bool,
}

impl<'a> Registration<'a> {
    fn new(upstream: &'a Upstream, listener: Listener) -> Self {
        let mut state = upstream.state.lock();
        state.serial += 1;
        let this = Self {
            upstream,
            serial: state.serial,
            watches_resources: !listener.filter.uris.is_empty(),
        };
        this.announce(&state.listening);
        state.listening.listeners.insert(this.serial, listener);
        this
    }

    fn announce(&self, others: &Listening) {
        // A server that isn't shared may be waiting for a listener to put a request to.
        if self.watches_resources || others.listeners.is_empty() || !self.upstream.options.shared {
            self.upstream.interest.send_replace(());
        }
    }
}

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        let _dropped_unlocked = {
            let listening = &mut self.upstream.state.lock().listening;
            let listener = listening.listeners.remove(&self.serial);
            self.announce(listening);
            listener
        };
    }
}

impl Upstream {
    /// Lasts through restarts of the server, which announce that every list has changed.
    pub(super) async fn listen(&self, request: Request, peer: Arc<dyn Peer>) -> Outcome {
        let mut filter = Filter::of(&request.params)?;
        filter.rest &= request.client.era() == Era::Legacy;
        let (mut interest, client) = (self.interest.subscribe(), request.client);
        let listener = Listener {
            filter,
            client: client.clone(),
            peer,
            acknowledged: false,
        };
        let registration = Registration::new(self, listener);
        if !self.options.shared {
            self.ready_for(&client).await?;
        }
        let mut closed = self.closed.subscribe();
        while !self.acknowledge(registration.serial)? {
            let _ = interest.changed().await;
        }
        let _ = closed.wait_for(Option::is_some).await;
        self.is_open().map(|()| Object::new())
    }

    fn is_open(&self) -> Result<(), Error> {
        self.closed.borrow().clone().map_or(Ok(()), Err)
    }

    /// Tells a new listener what was accepted. False until the server has answered for all that it asked.
    fn acknowledge(&self, serial: u64) -> Result<bool, Error> {
        self.is_open()?;
        let mut state = self.state.lock();
        let Listening {
            listeners,
            verdicts,
            lists,
            ..
        } = &mut state.listening;
        let listener = listeners
            .get_mut(&serial)
            .expect("only its registration removes it");
        if !*lists
            || !listener
                .filter
                .uris
                .iter()
                .all(|uri| verdicts.contains_key(uri))
        {
            return Ok(false);
        }
        if listener.client.era() == Era::Legacy {
            listener
                .filter
                .uris
                .iter()
                .try_for_each(|uri| verdicts[uri].clone())?;
        }
        listener.filter.uris.retain(|uri| verdicts[uri].is_ok());
        listener.acknowledged = true;
        // With the lock held, so that no change overtakes it.
        listener
            .peer
            .notify(Method::Acknowledged, listener.filter.params());
        Ok(true)
    }

    pub(super) async fn listener_for_the_rest(&self) -> (Arc<Client>, Arc<dyn Peer>) {
        let mut interest = self.interest.subscribe();
        loop {
            if let Some(found) = self
                .state
                .lock()
                .listening
                .listeners
                .values()
                .find(|listener| listener.filter.rest)
            {
                return (found.client.clone(), found.peer.clone());
            }
            let _ = interest.changed().await;
        }
    }

    pub(super) fn broadcast(&self, method: Method, params: Object, subscription: Option<Json>) {
        let mut state = self.state.lock();
        if let Some(id) = subscription {
            let serial = state.serial_of(&id);
            if !serial.is_some_and(|serial| state.pending.contains_key(&serial)) {
                // Left by an earlier connection to the same process.
                return drop(self.wire.send(Message::cancellation(id)));
            }
            if method == Method::Acknowledged {
                state.listening.current = serial;
                return drop(
                    state
                        .listening
                        .acknowledgement
                        .take()
                        .map(|waiter| waiter.send(params)),
                );
            }
            if serial != state.listening.current {
                return;
            }
        }
        let listeners = state
            .listening
            .listeners
            .values()
            .filter(|listener| listener.wants(&method, &params));
        let peers: Vec<_> = listeners.map(|listener| listener.peer.clone()).collect();
        drop(state);
        peers
            .iter()
            .for_each(|peer| peer.notify(method.clone(), params.clone()));
    }
}
