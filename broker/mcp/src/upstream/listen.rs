//! Clients' listens, and fanning the server's notifications out to them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use bytestring::ByteString;
use tokio::sync::oneshot;

use super::Upstream;
use super::inbound::wants_log;
use crate::{ACKNOWLEDGED, Client, Era, Error, Filter, Json, Message, Object, Outcome, Peer, Request};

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
    pub closed: Option<Error>,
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
    fn wants(&self, method: &str, params: &Object) -> bool {
        match method {
            _ if !self.acknowledged => false,
            "notifications/resources/updated" => params.str("uri").is_some_and(|uri| {
                let covers = |watched: &String| {
                    let rest = uri.strip_prefix(watched.as_str());
                    rest.is_some_and(|rest| {
                        rest.is_empty() || watched.ends_with('/') || rest.starts_with(['/', '?', '#'])
                    })
                };
                self.filter.uris.iter().any(covers)
            }),
            "notifications/message" => self.filter.rest && wants_log(&self.client, params),
            _ if method.ends_with("/list_changed") => self.filter.changes().any(|change| change == method),
            _ => self.filter.rest,
        }
    }
}

struct Registration<'a>(&'a Upstream, u64);

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        let _dropped_unlocked = self.0.state.lock().listening.listeners.remove(&self.1);
        self.0.interest.send_replace(());
    }
}

impl Upstream {
    /// Lasts through restarts of the server, which announce that every list has changed.
    pub(super) async fn listen(&self, request: Request, peer: Arc<dyn Peer>) -> Outcome {
        let mut filter = Filter::of(&request.params)?;
        filter.rest &= request.client.era() == Era::Legacy;
        let (mut interest, client) = (self.interest.subscribe(), request.client);
        let registration = {
            let mut state = self.state.lock();
            state.serial += 1;
            let listener =
                Listener { filter, client: client.clone(), peer: peer.clone(), acknowledged: false };
            let serial = state.serial;
            state.listening.listeners.insert(serial, listener);
            Registration(self, serial)
        };
        self.interest.send_replace(());
        if !self.options.shared {
            self.ready_for(&client).await?;
        }
        loop {
            self.acknowledge(registration.1)?;
            let _ = interest.changed().await;
        }
    }

    /// Tells a new listener what was accepted, once the server has answered for all that it asked.
    fn acknowledge(&self, serial: u64) -> Result<(), Error> {
        let mut state = self.state.lock();
        let Listening { listeners, verdicts, lists, closed, .. } = &mut state.listening;
        closed.clone().map_or(Ok(()), Err)?;
        let Some(listener) = listeners.get_mut(&serial).filter(|listener| !listener.acknowledged) else {
            return Ok(());
        };
        if !*lists || !listener.filter.uris.iter().all(|uri| verdicts.contains_key(uri)) {
            return Ok(());
        }
        if listener.client.era() == Era::Legacy {
            listener.filter.uris.iter().try_for_each(|uri| verdicts[uri].clone())?;
        }
        listener.filter.uris.retain(|uri| verdicts[uri].is_ok());
        listener.acknowledged = true;
        // With the lock held, so that no change overtakes it.
        listener.peer.notify(ByteString::from_static(ACKNOWLEDGED), listener.filter.params());
        Ok(())
    }

    pub(super) async fn listener_for_the_rest(&self) -> (Arc<Client>, Arc<dyn Peer>) {
        let mut interest = self.interest.subscribe();
        loop {
            if let Some(found) =
                self.state.lock().listening.listeners.values().find(|listener| listener.filter.rest)
            {
                return (found.client.clone(), found.peer.clone());
            }
            let _ = interest.changed().await;
        }
    }

    pub(super) fn broadcast(&self, method: ByteString, params: Object, subscription: Option<Json>) {
        let mut state = self.state.lock();
        if let Some(id) = subscription {
            let serial = state.serial_of(&id);
            if !serial.is_some_and(|serial| state.pending.contains_key(&serial)) {
                // Left by an earlier connection to the same process.
                return drop(self.wire.send(Message::cancellation(id)));
            }
            if method == ACKNOWLEDGED {
                state.listening.current = serial;
                return drop(state.listening.acknowledgement.take().map(|waiter| waiter.send(params)));
            }
            if serial != state.listening.current {
                return;
            }
        }
        let listeners =
            state.listening.listeners.values().filter(|listener| listener.wants(&method, &params));
        let peers: Vec<_> = listeners.map(|listener| listener.peer.clone()).collect();
        drop(state);
        peers.iter().for_each(|peer| peer.notify(method.clone(), params.clone()));
    }
}
