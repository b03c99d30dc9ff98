//! The stored lists, which a client gets until it has a process, and the task that keeps them current.
//!
//! What a client's own instance lists may come of that client's calls, so it is shown to no other. The
//! stored lists are read from a process that is started for just that, and that nobody calls.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use broker_mcp::{Client, Era, Error, Json, Revision};
use broker_schema::{Instances, Offer};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout};

use super::Pool;
use super::calls::{START_LIMIT, Use, still_starting};
use super::life::Loss;
use super::state::{Instance, LISTER, State, Uses};
use crate::devices::backoff::Backoff;
use crate::devices::identity::{SHARED, capabilities_key};
use crate::devices::listing::{LIST_PAUSE, Listing};
use crate::devices::record::Record;
use crate::devices::{ServerFailure, failure};
use crate::store::now_ms;

/// For how many sets of capabilities a server's lists are kept apart.
const MAX_VARIANTS: usize = 8;
/// Larger lists are kept only in memory, so that a device can't fill the database.
const MAX_STORED: usize = 2 << 20;
/// How long a client waits for lists that have expired, before it gets them as they are.
const REFRESH_LIMIT: Duration = Duration::from_secs(10);
/// A server that takes longer to fail has probably failed at a download, and not at our handshake.
const QUICK_EXIT: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
pub struct StoredLists {
    /// As in [`Record`].
    description: String,
    /// As in [`Offer`].
    pub revision: u64,
    read_at_ms: u64,
    /// Whether they were read in a home that is nobody's, and so can hold nothing of the owner's.
    #[serde(default)]
    pub is_for_colleagues: bool,
    /// What a client with every capability is shown. It stands in for any other's until that is known.
    for_all: Arc<Listing>,
    /// Only those that differ, by [`capabilities_key`].
    pub by_capabilities: BTreeMap<String, Arc<Listing>>,
}

/// What is left to do to the stored lists.
#[derive(Default)]
pub struct Refresh {
    is_wanted: bool,
    /// Clients whose new process has listed something else than they had been shown, with that listing.
    surprised: BTreeMap<String, (Arc<Client>, Listing)>,
    /// The server could not be listed, and has no process that shows it to work.
    pub has_failed: bool,
    /// How many attempts have ended.
    attempts: u64,
}

impl StoredLists {
    pub fn read(text: &str, record: &Record) -> Option<Self> {
        let lists: Self = serde_json::from_str(text).ok()?;
        (lists.description == record.description).then_some(lists)
    }

    pub fn of(&self, client: Option<&Client>) -> &Arc<Listing> {
        let client = client.filter(|_| !self.by_capabilities.is_empty());
        let own = client.and_then(|client| self.by_capabilities.get(&capabilities_key(client)));
        own.unwrap_or(&self.for_all)
    }

    pub fn expires_at_ms(&self) -> Option<u64> {
        Some(self.read_at_ms.saturating_add(self.for_all.ttl_ms?))
    }
}

impl Refresh {
    pub fn want_for(&mut self, client: &Arc<Client>, seen: Listing) {
        self.is_wanted = true;
        if self.surprised.len() < MAX_VARIANTS {
            let key = capabilities_key(client);
            self.surprised.insert(key, (client.clone(), seen));
        }
    }
}

impl State {
    pub fn stored_listing(&self, client: &Client) -> Option<Arc<Listing>> {
        Some(self.lists.as_ref()?.of(Some(client)).clone())
    }

    /// An instance has not come up. Listing the server shows whether it still works for anybody.
    pub fn doubt_lists(&mut self, instance: &Instance) {
        let is_news = instance.client.is_some() && !self.refresh.has_failed;
        self.refresh.is_wanted |= is_news && !self.is_serving();
    }

    /// An instance has come up, so whatever kept the server from being listed may be over.
    pub fn retry_lists(&mut self, instance: &Instance) {
        self.refresh.is_wanted |= instance.client.is_some() && self.refresh.has_failed;
    }

    /// The offer under which the server has to be listed now, if it has to.
    fn listing_due(&self) -> Option<Offer> {
        let offer = self.offer()?;
        let revision = self.lists.as_ref().map(|lists| lists.revision);
        let is_due = revision != Some(offer.revision) || self.refresh.has_failed;
        (is_due || self.refresh.is_wanted).then_some(offer)
    }
}

impl Pool {
    /// The listing to answer `client` from, and for how much longer that holds. `None` if the server could
    /// not be listed, in which case the client's own instance may do better, or else will tell it why.
    pub(super) async fn listing_for(
        &self,
        client: &Client,
        must_be_fresh: bool,
    ) -> Result<Option<(Arc<Listing>, Option<u64>)>, Error> {
        let expiry = |state: &State| state.lists.as_ref()?.expires_at_ms();
        if must_be_fresh && expiry(&self.state.lock()).is_some_and(|at| at <= now_ms()) {
            let before = self.change(|state| {
                state.refresh.is_wanted = true;
                state.refresh.attempts
            });
            let refreshed = self.until(|state| (state.refresh.attempts > before).then_some(()));
            let _ = timeout(REFRESH_LIMIT, refreshed).await;
        }
        let settled = self.until(|state| match state.answer_for(client)? {
            Err(error) => Some(Err(error)),
            Ok(_) if state.refresh.has_failed => Some(Ok(None)),
            Ok(_) => {
                let ttl_ms = expiry(state).map(|at| at.saturating_sub(now_ms()));
                Some(Ok(Some((state.stored_listing(client)?, ttl_ms))))
            }
        });
        let settled = timeout(START_LIMIT, settled).await;
        settled.map_err(|_| still_starting())?
    }

    /// Runs until the server is closed.
    pub(super) async fn keep_lists(self: Arc<Self>) {
        let mut backoff = Backoff::default();
        loop {
            let offer = self.until(|state| state.listing_due()).await;
            let is_superseded = |state: &mut State| {
                let terms = |offer: Offer| (offer.revision, offer.instances, offer.is_shareable);
                (state.offer().map(terms) != Some(terms(offer))).then_some(())
            };
            let attempt = async {
                // Boxed, so that an idle server's task doesn't keep room for the listing.
                let outcome = Box::pin(self.refresh_lists(offer)).await;
                let is_serving = self.change(|state| {
                    state.refresh.attempts += 1;
                    state.is_serving()
                });
                let Err(why) = outcome else {
                    return sleep(LIST_PAUSE).await;
                };
                // A server that can't run twice can be listed only once its clients have left it.
                if is_serving && self.state.lock().lists.is_some() {
                    self.change(|state| state.keep_old_lists(offer));
                    self.until(|state| (!state.is_serving()).then_some(()))
                        .await;
                    return self.change(|state| state.refresh.is_wanted = true);
                }
                self.change(|state| {
                    state.refresh.has_failed = true;
                    state.set_error(&why, false);
                });
                tokio::select! {
                    () = sleep(backoff.next_wait()) => {}
                    () = self.until(|state| state.refresh.is_wanted.then_some(())) => {}
                }
            };
            tokio::select! {
                biased;
                () = self.until(is_superseded) => backoff = Backoff::default(),
                () = attempt => {}
            }
        }
    }

    /// An error is the text for the server's status.
    async fn refresh_lists(&self, offer: Offer) -> Result<(), String> {
        let surprised = self.change(|state| {
            state.refresh.is_wanted = false;
            std::mem::take(&mut state.refresh.surprised)
        });
        let began = Instant::now();
        let mut listing = self.list_for(offer, None).await;
        // Some servers exit when they are told of a capability that they don't know.
        if let Err(Unlisted::NotOpened(error)) = &listing
            && ServerFailure::of(error) == Some(ServerFailure::Stopped)
            && offer.instances != Instances::Shared
            && began.elapsed() < QUICK_EXIT
        {
            let bare = Arc::new(Client::own(Revision::LATEST_LEGACY));
            listing = self.list_for(offer, Some(&bare)).await;
        }
        let for_all = listing.map_err(|unlisted| unlisted.wording(&self.server.name, offer))?;
        self.store_for_all(offer, for_all.clone()).await;

        for (key, (client, seen)) in surprised {
            let stand_in = Arc::new(Client {
                capabilities: client.capabilities.clone(),
                ..Client::own(Revision::LATEST_LEGACY)
            });
            let own = match seen.lists_the_same_as(&for_all) {
                true => None,
                false => self.list_for(offer, Some(&stand_in)).await.ok(),
            };
            let own = own.filter(|own| !own.lists_the_same_as(&for_all));
            self.edit_lists(|state| {
                let Some(lists) = &mut state.lists else {
                    return;
                };
                let variants = &mut lists.by_capabilities;
                variants.remove(&key);
                if let Some(own) = own {
                    if variants.len() == MAX_VARIANTS {
                        variants.pop_first();
                    }
                    variants.insert(key, own.into());
                }
            })
            .await;
        }
        Ok(())
    }

    /// Lists a process that is opened for `client`, or without one for a client with every capability.
    async fn list_for(
        &self,
        offer: Offer,
        client: Option<&Arc<Client>>,
    ) -> Result<Listing, Unlisted> {
        let key = match offer.instances {
            Instances::Shared => SHARED,
            _ => LISTER,
        };
        let lister = self.change(|state| {
            let usage = self.count_use(self.entry(state, key, None), Uses::CALL);
            if let Some(client) = client {
                usage.instance.upstream.open_for(client);
                // Capabilities matter at the start only in the legacy era's handshake.
                usage.instance.upstream.try_first(Some(Era::Legacy));
            }
            self.wake(state, &usage.instance);
            Lister { pool: self, usage }
        });
        let upstream = &lister.usage.instance.upstream;
        upstream.ready().await.map_err(Unlisted::NotOpened)?;
        let client = client.map_or_else(Client::lister, |client| client.as_lister());
        let listing = Listing::fetch(upstream, &client, true).await;
        listing.map_err(Unlisted::NotListed)
    }

    /// What all clients share is what all are shown. Returns whether that has changed.
    pub(super) async fn list_shared(&self, instance: &Arc<Instance>) -> Result<bool, Error> {
        let Some(offer) = self.state.lock().offer() else {
            return Ok(false);
        };
        let listing = Listing::fetch(&instance.upstream, &Client::lister(), true).await?;
        let before = self
            .state
            .lock()
            .lists
            .as_ref()
            .map(|it| it.for_all.clone());
        let is_changed = !before.is_some_and(|before| before.lists_the_same_as(&listing));
        if is_changed {
            self.store_for_all(offer, listing).await;
            instance.upstream.announce(&broker_mcp::List::CHANGING);
        }
        Ok(is_changed)
    }

    async fn store_for_all(&self, offer: Offer, for_all: Listing) {
        let revision = offer.revision;
        self.edit_lists(|state| {
            let still_holds = |old: &StoredLists| {
                old.revision == revision && old.for_all.lists_the_same_as(&for_all)
            };
            let old = state.lists.take().filter(still_holds);
            state.refresh.has_failed = false;
            state.lists = Some(StoredLists {
                description: self.record.description.clone(),
                revision,
                read_at_ms: now_ms(),
                is_for_colleagues: offer.is_shareable,
                for_all: for_all.into(),
                by_capabilities: old.map(|old| old.by_capabilities).unwrap_or_default(),
            });
        })
        .await;
    }

    async fn edit_lists(&self, edit: impl FnOnce(&mut State)) {
        let text = self.change(|state| {
            edit(state);
            state.drop_owners_lists_if_shareable();
            Json::of(&state.lists).text().into_owned()
        });
        let text = if text.len() <= MAX_STORED { &text } else { "" };
        self.record.save_lists(text).await;
    }
}

impl State {
    /// Until they can be read again. They don't expire meanwhile, since clients would wait in vain.
    fn keep_old_lists(&mut self, offer: Offer) {
        self.refresh.has_failed = false;
        if let Some(lists) = &mut self.lists {
            lists.revision = offer.revision;
            Arc::make_mut(&mut lists.for_all).ttl_ms = None;
        }
    }
}

/// The use of a process for a listing. Dropping it stops the process, unless clients need that.
struct Lister<'a> {
    pool: &'a Pool,
    usage: Use<'a>,
}

impl Drop for Lister<'_> {
    fn drop(&mut self) {
        let instance = &self.usage.instance;
        self.pool.change(|state| {
            let runs_for_ever = state.offer().is_some_and(|it| it.idle_seconds.is_none());
            let is_called = state.entry_of(instance).is_some_and(|it| it.is_called);
            if instance.key == LISTER || !(is_called || runs_for_ever) {
                self.pool.stop(state, instance, Loss::Unneeded);
            }
        });
    }
}

enum Unlisted {
    NotOpened(Error),
    NotListed(Error),
}

impl Unlisted {
    fn wording(&self, server: &str, offer: Offer) -> String {
        let (what, error) = match self {
            Self::NotOpened(error) => ("The handshake failed", error),
            Self::NotListed(error) => (failure::NOT_LISTED, error),
        };
        match ServerFailure::of(error) {
            // The device has masked its report. A server could forge one, but only to reveal its own secret.
            Some(_) => error.to_string(),
            None => failure::quote(what, error, offer.has_secrets.then_some(server)),
        }
    }
}
