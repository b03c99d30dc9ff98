//! The clients that listen to a server, and what the server has agreed to report. No I/O.
//!
//! Listeners outlast the server's processes. Each process has one set of [`Subscriptions`] for all of
//! them together.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use tokio::sync::oneshot;

use super::calls::{CallId, Caller};
use crate::{Client, Era, Error, Filter, Method, Object, Peer};

/// For each resource that a process was asked to watch, whether it agreed.
pub type Verdicts = BTreeMap<String, Result<(), Error>>;

/// What one process has been asked to report.
#[derive(Default)]
pub struct Subscriptions {
    /// Whether it has been asked for the changes to its lists.
    pub lists: bool,
    pub resources: Verdicts,
    /// For each task that it was asked to watch, whether it agreed.
    pub tasks: BTreeMap<String, bool>,
    /// The last of our listens that a modern server acknowledged. An older one is being replaced.
    pub current_listen: Option<CallId>,
    /// Takes the params of the acknowledgement that the subscriber is waiting for.
    pub acknowledgement: Option<oneshot::Sender<Object>>,
}

/// What all listeners together want of the server.
#[derive(PartialEq)]
pub struct Wanted {
    pub lists: bool,
    pub resources: BTreeSet<String>,
    pub tasks: BTreeSet<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ListenerId(u64);

struct Listener {
    caller: Caller,
    filter: Filter,
    /// Nothing may reach a listener before its acknowledgement.
    is_acknowledged: bool,
}

#[derive(Default)]
pub struct Listeners {
    last_serial: u64,
    all: HashMap<ListenerId, Listener>,
}

impl Listeners {
    pub fn add(&mut self, caller: Caller, filter: Filter) -> ListenerId {
        self.last_serial += 1;
        let id = ListenerId(self.last_serial);
        let listener = Listener {
            caller,
            filter,
            is_acknowledged: false,
        };
        self.all.insert(id, listener);
        id
    }

    pub fn remove(&mut self, id: ListenerId) {
        self.all.remove(&id);
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn wanted(&self) -> Wanted {
        let filters = || self.all.values().map(|listener| &listener.filter);
        Wanted {
            lists: !self.is_empty(),
            resources: filters().flat_map(|filter| &filter.uris).cloned().collect(),
            tasks: filters()
                .flat_map(|filter| &filter.tasks)
                .cloned()
                .collect(),
        }
    }

    /// The part of a new listener's filter that the server accepted, with which the listener must be
    /// acknowledged. `None` until the server has answered for all of the filter.
    ///
    /// With `is_on_demand`, one that watches no item doesn't wait for a process.
    ///
    /// A legacy client can't be told that a part was refused, so for it that is an error.
    pub fn acknowledge(
        &mut self,
        id: ListenerId,
        subscriptions: &Subscriptions,
        is_on_demand: bool,
    ) -> Result<Option<&Filter>, Error> {
        let listener = self.all.get_mut(&id).expect("it is still listening");
        let verdicts = &subscriptions.resources;
        let has_lists = subscriptions.lists || (is_on_demand && !listener.filter.watches_items());
        let uris = &mut listener.filter.uris;
        if !has_lists || !uris.iter().all(|uri| verdicts.contains_key(uri)) {
            return Ok(None);
        }
        let tasks = &mut listener.filter.tasks;
        if !tasks.iter().all(|id| subscriptions.tasks.contains_key(id)) {
            return Ok(None);
        }
        tasks.retain(|id| subscriptions.tasks[id]);
        if listener.caller.client.era() == Era::Legacy {
            uris.iter().try_for_each(|uri| verdicts[uri].clone())?;
        }
        uris.retain(|uri| verdicts[uri].is_ok());
        listener.is_acknowledged = true;
        Ok(Some(&listener.filter))
    }

    /// Those that want this notification. One that names no list or item goes only to the holders for
    /// which `is_theirs`.
    pub fn recipients(
        &self,
        method: &Method,
        params: &Object,
        is_theirs: impl Fn(&str) -> bool,
    ) -> Vec<Arc<dyn Peer>> {
        let is_for_any = method.is_list_change()
            || matches!(method, Method::ResourceUpdated | Method::TaskChanged);
        self.all
            .values()
            .filter(|listener| listener.is_acknowledged && listener.wants(method, params))
            .filter(|listener| is_for_any || is_theirs(&listener.caller.client.holder))
            .map(|listener| listener.caller.peer.clone())
            .collect()
    }

    /// The holders whose items a new process is asked to watch.
    pub fn subscribers(&self) -> impl Iterator<Item = &str> {
        let watching = self.all.values().filter(|it| it.filter.watches_items());
        watching.map(|listener| &*listener.caller.client.holder)
    }

    /// The newest of those that take whatever belongs to no call.
    pub fn catch_all(&self) -> Option<Caller> {
        self.newest_catch_all(|_| true)
    }

    /// The same in the session of `client`, or else among its holder's.
    pub fn catch_all_of(&self, client: &Client) -> Option<Caller> {
        let has_holder = |other: &Client| other.holder == client.holder;
        self.newest_catch_all(|other| has_holder(other) && other.id == client.id)
            .or_else(|| self.newest_catch_all(has_holder))
    }

    fn newest_catch_all(&self, is_chosen: impl Fn(&Client) -> bool) -> Option<Caller> {
        let all = self.all.iter();
        let chosen = all.filter(|(_, it)| it.filter.rest && is_chosen(&it.caller.client));
        let (_, newest) = chosen.max_by_key(|(id, _)| **id)?;
        Some(newest.caller.clone())
    }
}

impl Listener {
    fn wants(&self, method: &Method, params: &Object) -> bool {
        let filter = &self.filter;
        match method {
            Method::ResourceUpdated => params
                .str("uri")
                .is_some_and(|uri| filter.uris.iter().any(|watched| covers(watched, &uri))),
            Method::TaskChanged => params
                .str("taskId")
                .is_some_and(|id| filter.tasks.contains(&*id)),
            Method::Log => filter.rest && self.caller.client.wants_log(params),
            _ if method.is_list_change() => filter.changes().any(|change| change == *method),
            _ => filter.rest,
        }
    }
}

/// Whether `uri` is the resource `watched` or a part of it, for which a server may report a change.
fn covers(watched: &str, uri: &str) -> bool {
    uri.strip_prefix(watched).is_some_and(|rest| {
        rest.is_empty() || watched.ends_with('/') || rest.starts_with(['/', '?', '#'])
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Nobody, Revision};

    fn watch(listeners: &mut Listeners, revision: Revision, uris: &[&str]) -> ListenerId {
        let caller = Caller {
            client: Arc::new(Client::own(revision)),
            peer: Arc::new(Nobody),
        };
        let filter = Filter {
            uris: uris.iter().map(|uri| uri.to_string()).collect(),
            ..Filter::default()
        };
        listeners.add(caller, filter)
    }

    #[test]
    fn a_listener_hears_nothing_until_the_server_has_answered_for_its_whole_filter() {
        let mut listeners = Listeners::default();
        let modern = watch(&mut listeners, Revision::MODERN, &["x:good", "x:bad"]);
        let legacy = watch(&mut listeners, Revision::LATEST_LEGACY, &["x:bad"]);
        let hearing = |listeners: &Listeners, uri: &str| {
            let params = Object::new().with("uri", uri);
            listeners
                .recipients(&Method::ResourceUpdated, &params, |_| false)
                .len()
        };
        let mut subscriptions = Subscriptions {
            lists: true,
            resources: [("x:good".into(), Ok(()))].into(),
            ..Subscriptions::default()
        };
        assert!(matches!(
            listeners.acknowledge(modern, &subscriptions, true),
            Ok(None)
        ));
        assert_eq!(hearing(&listeners, "x:good"), 0);

        let refusal = Err(Error::new(7, "no"));
        subscriptions.resources.insert("x:bad".into(), refusal);
        let accepted = listeners.acknowledge(modern, &subscriptions, true).unwrap();
        assert_eq!(accepted.unwrap().uris, ["x:good".into()].into());
        let refused = listeners.acknowledge(legacy, &subscriptions, true).err();
        assert_eq!(refused.unwrap().code(), 7);
        assert_eq!(hearing(&listeners, "x:good"), 1);
        assert_eq!(hearing(&listeners, "x:bad"), 0);
    }

    #[test]
    fn a_resource_covers_its_parts_but_not_a_longer_name() {
        for uri in ["x:/a", "x:/a/b", "x:/a?b", "x:/a#b"] {
            assert!(covers("x:/a", uri), "{uri}");
        }
        assert!(covers("x:/a/", "x:/a/b"));
        assert!(!covers("x:/a", "x:/ab") && !covers("x:/a/b", "x:/a"));
    }
}
