//! Servers' prompts and resources: fetched when a client lists them, and kept to route by.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use broker_mcp::{Client, Error, Json, List};
use broker_schema::Instances;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::{broadcast, watch};
use tokio::time::{Instant, timeout_at};

use super::Merged;
use crate::devices::{ServerStatus, Tool, instance_key};
use crate::ids::Slug;

/// A server slower than this is listed as it last answered, and its answer is announced when it
/// comes.
const SLOW_LIST: Duration = Duration::from_secs(1);
/// In place of that, for a server that has to be started and has never answered this client.
const SLOW_START: Duration = Duration::from_secs(10);
/// For one user. Clients name themselves, so there is no other bound on how many there are.
const MAX_CACHED: usize = 4096;

/// Each item with its name or URI.
pub type Items = Arc<Vec<(String, Json)>>;

/// One list of one server's instance. What one client's instance lists is shown to no other.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ListKey {
    slug: Slug,
    instance: String,
    list: List,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Wanted {
    Fresh,
    /// A list is fetched only if none is cached.
    Cached,
    /// The same, but a server that would have to be started for that is left out.
    WithoutStarting,
}

pub struct Lists {
    slots: Mutex<HashMap<ListKey, watch::Sender<CachedList>>>,
    /// Each server's tools as they were when it was last seen ready.
    pub last_tools: Mutex<BTreeMap<Slug, Arc<Vec<Tool>>>>,
    /// Says which list of which server has changed after a client stopped waiting for it.
    pub late: broadcast::Sender<(Slug, List)>,
}

impl Default for Lists {
    fn default() -> Self {
        Self {
            slots: Mutex::default(),
            last_tools: Mutex::default(),
            late: broadcast::Sender::new(16),
        }
    }
}

impl Lists {
    fn slot(&self, key: &ListKey) -> watch::Sender<CachedList> {
        let mut slots = self.slots.lock();
        if slots.len() >= MAX_CACHED {
            slots.retain(|_, slot| slot.borrow().fetching_since.is_some());
        }
        slots.entry(key.clone()).or_default().clone()
    }

    fn cached(&self, key: &ListKey) -> Option<Items> {
        self.slots.lock().get(key)?.borrow().items.clone()
    }

    /// The key of the instance that `client` had, of a server that is down and so doesn't say how its
    /// instances are shared.
    fn last_instance(&self, slug: &Slug, client: &Client) -> String {
        let ways = [Instances::Session, Instances::Client, Instances::Shared];
        let keys = ways.map(|sharing| instance_key(client, sharing));
        let slots = self.slots.lock();
        let is_known = |instance: &String| {
            let mut known = slots.keys();
            known.any(|key| key.slug == *slug && key.instance == *instance)
        };
        let known = keys.iter().find(|instance| is_known(instance));
        known.unwrap_or(&keys[0]).clone()
    }
}

/// One list of one server. At most one fetch of it runs at a time, which all who ask share.
#[derive(Default)]
struct CachedList {
    items: Option<Items>,
    fetching_since: Option<Instant>,
    /// Its last answer was late, so nobody waits for the next.
    slow: bool,
}

impl Merged {
    pub(super) fn list_key(
        &self,
        slug: &Slug,
        status: Option<&ServerStatus>,
        list: List,
    ) -> ListKey {
        let instance = match status {
            Some(status) if status.is_listed() => status.instance_key(&self.client),
            _ => self.cache().lists.last_instance(slug, &self.client),
        };
        ListKey {
            slug: slug.clone(),
            instance,
            list,
        }
    }

    /// Whether the list can be had only by starting the server.
    pub(super) fn needs_start(&self, slug: &Slug, status: &ServerStatus, list: List) -> bool {
        let key = self.list_key(slug, Some(status), list);
        let is_stored = list == List::Prompts || status.has_no_resources;
        !is_stored && status.is_idle_for(&self.client) && self.cache().lists.cached(&key).is_none()
    }

    /// The items of every server that has this list and may be seen.
    pub(super) async fn gather(
        &self,
        list: List,
        wanted: Wanted,
    ) -> Result<Vec<(Slug, Items)>, Error> {
        let catalog = self.catalog().await?;
        let mut fetches = Vec::new();
        for server in &catalog.servers {
            let slug = &server.slug;
            let Some(status) = server.ready() else {
                continue;
            };
            let has_list = match list {
                List::Prompts => status.has_prompts,
                _ => status.has_resources,
            };
            if !has_list || !self.principal.limits.allows_all_of(slug) {
                continue;
            }
            let wait = match self.needs_start(slug, status, list) {
                true if wanted == Wanted::WithoutStarting => continue,
                true => SLOW_START,
                false => SLOW_LIST,
            };
            let key = self.list_key(slug, Some(status), list);
            let items = self.items(key, wanted == Wanted::Fresh, wait);
            fetches.push(async move { (slug.clone(), items.await) });
        }
        Ok(join_all(fetches).await)
    }

    /// The last list of each server that is down now and may be seen.
    pub(super) async fn lists_of_absent(&self, list: List) -> Result<Vec<(Slug, Items)>, Error> {
        let catalog = self.catalog().await?;
        let cache = self.cache();
        let absent = catalog.servers.iter().filter(|server| {
            server.ready().is_none() && self.principal.limits.allows_all_of(&server.slug)
        });
        let lists = absent.filter_map(|server| {
            let key = self.list_key(&server.slug, None, list);
            Some((server.slug.clone(), cache.lists.cached(&key)?))
        });
        Ok(lists.collect())
    }

    /// One server's list. If none is cached, or a `fresh` one is wanted, it waits up to `wait` for
    /// a fetch, and then returns whatever is cached.
    pub(super) async fn items(&self, key: ListKey, fresh: bool, wait: Duration) -> Items {
        let slot = self.cache().lists.slot(&key);
        let mut deadline = None;
        slot.send_if_modified(|state| {
            if fresh || state.items.is_none() {
                let since = *state.fetching_since.get_or_insert_with(|| {
                    tokio::spawn(self.clone().fetch(
                        key.slug.clone(),
                        key.list,
                        slot.clone(),
                        wait,
                    ));
                    Instant::now()
                });
                deadline = (!state.slow || wait > SLOW_LIST).then(|| since + wait);
            }
            false
        });
        if let Some(deadline) = deadline {
            let _ = timeout_at(
                deadline,
                slot.subscribe()
                    .wait_for(|state| state.fetching_since.is_none()),
            )
            .await;
        }
        slot.borrow().items.clone().unwrap_or_default()
    }

    async fn fetch(self, slug: Slug, list: List, slot: watch::Sender<CachedList>, wait: Duration) {
        let fetched = list.fetch_as(&self.route(&slug), &self.client).await;
        let fetched = fetched.map(|listed| listed.items);
        slot.send_modify(|state| {
            let slow = state
                .fetching_since
                .take()
                .is_some_and(|since| since.elapsed() >= wait.min(SLOW_START));
            let unawaited = std::mem::replace(&mut state.slow, slow) || slow;
            let Ok(new) = fetched else { return };
            let old = state.items.clone().unwrap_or_default();
            if unawaited
                && !old
                    .iter()
                    .map(|(_, item)| item.text())
                    .eq(new.iter().map(|(_, item)| item.text()))
            {
                let _ = self.cache().lists.late.send((slug, list));
            }
            state.items = Some(new.into());
        });
    }
}
