//! Servers' prompts and resources: fetched when a client lists them, and kept to route by.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use broker_mcp::{Error, Json, List};
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::{broadcast, watch};
use tokio::time::{Instant, timeout_at};

use super::Merged;
use crate::devices::Tool;
use crate::ids::Slug;

/// A server slower than this is listed as it last answered, and its answer is announced when it
/// comes.
const SLOW_LIST: Duration = Duration::from_secs(1);

/// Each item with its name or URI.
pub type Items = Arc<Vec<(String, Json)>>;

pub struct Lists {
    slots: Mutex<HashMap<(Slug, List), watch::Sender<CachedList>>>,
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

/// One list of one server. At most one fetch of it runs at a time, which all who ask share.
#[derive(Default)]
struct CachedList {
    items: Option<Items>,
    fetching_since: Option<Instant>,
    /// Its last answer was late, so nobody waits for the next.
    slow: bool,
}

impl Merged {
    /// The items of every server that has this list and may be seen.
    pub(super) async fn gather(
        &self,
        list: List,
        fresh: bool,
    ) -> Result<Vec<(Slug, Items)>, Error> {
        let catalog = self.catalog().await?;
        let servers = catalog.servers.iter().filter(|server| {
            let has = server.ready().is_some_and(|status| {
                if list == List::Prompts {
                    status.has_prompts
                } else {
                    status.has_resources
                }
            });
            has && self.principal.limits.allows_all_of(&server.slug)
        });
        let slugs: Vec<_> = servers.map(|server| server.slug.clone()).collect();
        let items = join_all(
            slugs
                .iter()
                .map(|slug| self.items(slug, list, fresh, SLOW_LIST))
                .collect::<Vec<_>>(),
        )
        .await;
        Ok(slugs.into_iter().zip(items).collect())
    }

    /// The last list of each server that is down now and may be seen.
    pub(super) async fn lists_of_absent(&self, list: List) -> Result<Vec<(Slug, Items)>, Error> {
        let catalog = self.catalog().await?;
        let cache = self.cache();
        let slots = cache.lists.slots.lock();
        let absent = catalog.servers.iter().filter(|server| {
            server.ready().is_none() && self.principal.limits.allows_all_of(&server.slug)
        });
        let lists = absent.filter_map(|server| {
            let slot = slots.get(&(server.slug.clone(), list))?;
            Some((server.slug.clone(), slot.borrow().items.clone()?))
        });
        Ok(lists.collect())
    }

    /// One server's list. If none is cached, or a `fresh` one is wanted, it waits up to `wait` for
    /// a fetch, and then returns whatever is cached.
    pub(super) async fn items(
        &self,
        slug: &Slug,
        list: List,
        fresh: bool,
        wait: Duration,
    ) -> Items {
        let slot = self
            .cache()
            .lists
            .slots
            .lock()
            .entry((slug.clone(), list))
            .or_default()
            .clone();
        let mut deadline = None;
        slot.send_if_modified(|state| {
            if fresh || state.items.is_none() {
                let since = *state.fetching_since.get_or_insert_with(|| {
                    tokio::spawn(self.clone().fetch(slug.clone(), list, slot.clone()));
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

    async fn fetch(self, slug: Slug, list: List, slot: watch::Sender<CachedList>) {
        let fetched = list.fetch(&self.route(&slug)).await;
        slot.send_modify(|state| {
            let slow = state
                .fetching_since
                .take()
                .is_some_and(|since| since.elapsed() >= SLOW_LIST);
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
