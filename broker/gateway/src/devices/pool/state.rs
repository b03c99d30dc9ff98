//! All that is known of one server and its instances, and the status that follows from it.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use broker_mcp::{Callers, Client, Era, Error, List, Task, Upstream};
use broker_schema::{Instances, Offer, ProcessId};
use broker_text::head;
use tokio::time::Instant;

use super::lists::{Refresh, StoredLists};
use crate::devices::denials::Denials;
use crate::devices::identity::{SHARED, client_name};
use crate::devices::listing::Listing;
use crate::devices::queue::ServerWire;
use crate::devices::record::{Remembered, RememberedInstance};
use crate::devices::{InstanceStatus, ServerFailure, ServerState, ServerStatus, Tool};

/// The key of the instance that is started only to be listed. No hash is this short.
pub const LISTER: &str = "lister";
const MAX_CLIENT_NAME: usize = 100;

pub struct State {
    pub terms: Terms,
    /// As last offered.
    pub sharing: Option<Instances>,
    /// Whether the processes of an earlier link have been taken up or stopped.
    pub has_adopted: bool,
    /// By their instances' keys.
    pub entries: HashMap<String, Entry>,
    pub by_process: HashMap<ProcessId, Arc<Instance>>,
    /// The keys of those that are [`Life::Queued`], in order.
    pub queue: VecDeque<String>,
    pub spare: Spare,
    /// The latest clients to have lost their process, each with how, as the end of a sentence.
    pub losses: VecDeque<(String, &'static str)>,
    pub era: Option<Era>,
    pub lists: Option<StoredLists>,
    pub refresh: Refresh,
    /// As last published. Its `error` and `denials` are set here directly.
    pub status: ServerStatus,
    /// Whether one of those two has changed since.
    pub is_status_touched: bool,
    pub tasks: Vec<Task>,
}

pub enum Terms {
    /// The device has yet to answer.
    Awaited,
    Offered(Offer),
    Withdrawn(Error),
    /// The link has ended, or the server was changed.
    Closed(Error),
}

/// A process that was started before any client asked, and that the first one gets.
#[derive(Clone, Copy, PartialEq)]
pub enum Spare {
    None,
    Starting { request: u64 },
    Running(ProcessId),
}

/// One client's way to the server. It lasts through any number of processes, and has none until it is
/// called, so that a client can listen without starting anything.
pub struct Instance {
    pub key: String,
    /// Absent if it is no one client's.
    pub client: Option<Arc<Client>>,
    pub upstream: Arc<Upstream>,
    pub wire: ServerWire,
    pub denials: Denials,
    /// Whether the present process's tools have been listed, which is when the device checks its pins.
    pub is_listed: AtomicBool,
    /// Whether calls to the present process no longer have to wait for the store to learn whose it is.
    pub is_recorded: AtomicBool,
}

pub struct Entry {
    pub instance: Arc<Instance>,
    pub life: Life,
    pub uses: Uses,
    pub last_used: Instant,
    /// Whether a client has called the present process.
    pub is_called: bool,
    /// What the present process lists.
    pub tools: Option<Arc<Vec<Tool>>>,
    /// The listing by which the listeners were last told of changes.
    pub announced: Option<Arc<Listing>>,
}

/// How many of each kind of use an instance has now.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Uses {
    pub calls: usize,
    pub listens: usize,
    /// The listens for which a client holds a stream open.
    pub streams: usize,
    /// The listens that watch resources or tasks, which takes a process.
    pub subscriptions: usize,
}

pub enum Life {
    Resting,
    /// It waits for another instance's cold start.
    Queued,
    Starting {
        request: u64,
    },
    Running {
        process: ProcessId,
        started_at: i64,
        /// Whether it has had its handshake.
        is_open: bool,
        _tending: Task,
    },
    /// The device is ending its process, which may still answer.
    Stopping {
        process: ProcessId,
        /// A call has come since, and waits for the next process.
        is_wanted_again: bool,
    },
}

impl Entry {
    pub fn process(&self) -> Option<ProcessId> {
        match self.life {
            Life::Running { process, .. } | Life::Stopping { process, .. } => Some(process),
            _ => None,
        }
    }

    pub fn is_open(&self) -> bool {
        matches!(self.life, Life::Running { is_open: true, .. })
    }

    /// `None` unless it runs and nobody is using it. A parked call is open with no use counted for it.
    pub fn idle_since(&self) -> Option<Instant> {
        let is_idle = matches!(self.life, Life::Running { .. })
            && self.uses.calls + self.uses.streams == 0
            && !self.instance.upstream.has_calls();
        is_idle.then_some(self.last_used)
    }
}

impl Instance {
    pub fn colleague_name(&self) -> Option<String> {
        Some(self.client.as_ref()?.colleague.as_ref()?.name.clone())
    }

    pub fn client_name(&self) -> Option<String> {
        let name = client_name(self.client.as_ref()?);
        let name = name.as_deref().unwrap_or("a client without a name");
        Some(head(name, MAX_CLIENT_NAME).into())
    }
}

impl State {
    pub fn new(lists: Option<StoredLists>, era: Option<Era>) -> Self {
        Self {
            terms: Terms::Awaited,
            sharing: None,
            has_adopted: false,
            entries: HashMap::new(),
            by_process: HashMap::new(),
            queue: VecDeque::new(),
            spare: Spare::None,
            losses: VecDeque::new(),
            era,
            lists,
            refresh: Refresh::default(),
            status: ServerStatus::default(),
            is_status_touched: false,
            tasks: Vec::new(),
        }
    }

    /// `None` until the device has answered.
    pub fn answer(&self) -> Option<Result<Offer, Error>> {
        match &self.terms {
            Terms::Awaited => None,
            Terms::Offered(offer) => Some(Ok(*offer)),
            Terms::Withdrawn(error) | Terms::Closed(error) => Some(Err(error.clone())),
        }
    }

    pub fn offer(&self) -> Option<Offer> {
        self.answer()?.ok()
    }

    /// `None` if the instance has been closed. Its key may then be another's.
    pub fn entry_of(&mut self, instance: &Arc<Instance>) -> Option<&mut Entry> {
        let entry = self.entries.get_mut(&instance.key);
        entry.filter(|entry| Arc::ptr_eq(&entry.instance, instance))
    }

    /// Whether any process serves clients now.
    pub fn is_serving(&self) -> bool {
        let mut entries = self.entries.iter();
        entries.any(|(key, entry)| key != LISTER && entry.is_open())
    }

    pub fn close_instances(&mut self, error: &Error) {
        for (_, entry) in self.entries.drain() {
            entry.instance.upstream.close(error.clone());
        }
        self.by_process.clear();
        self.queue.clear();
    }

    pub fn forget_unused(&mut self) {
        self.entries.retain(|_, entry| {
            entry.uses != Uses::default() || !matches!(entry.life, Life::Resting)
        });
    }

    /// An error is private if it may quote what a client's call caused.
    pub fn set_error(&mut self, error: &str, is_private: bool) {
        self.status.set_error(error, is_private);
        self.is_status_touched = true;
    }

    /// Returns whether it has changed.
    pub fn update_status(&mut self) -> bool {
        let mut new = match (&self.terms, &self.lists) {
            (Terms::Withdrawn(error), _) => ServerStatus {
                state: ServerFailure::state_after(error),
                ..ServerStatus::default()
            },
            (Terms::Offered(_), _) if self.refresh.has_failed => ServerStatus {
                state: ServerState::Failed,
                ..ServerStatus::default()
            },
            (Terms::Offered(offer), Some(lists)) => self.status_with(offer, lists),
            _ => ServerStatus::default(),
        };
        new.instances = self.instances();
        new.is_shareable = self.offer().map(|offer| offer.is_shareable);
        new.succeed(&self.status);
        let is_news = std::mem::take(&mut self.is_status_touched) || new != self.status;
        self.status = new;
        self.announce_stored_lists();
        is_news
    }

    fn status_with(&self, offer: &Offer, lists: &StoredLists) -> ServerStatus {
        let mut own_tools = BTreeMap::new();
        for (key, listing) in &lists.by_capabilities {
            own_tools.insert(key.clone(), listing.sorted_tools().clone());
        }
        for (key, entry) in &self.entries {
            if let (Some(tools), Some(client)) = (&entry.tools, &entry.instance.client)
                && tools != lists.of(Some(client)).sorted_tools()
            {
                own_tools.insert(key.clone(), tools.clone());
            }
        }
        let is_current = lists.revision == offer.revision;
        let listing = lists.of(None);
        ServerStatus {
            state: match is_current {
                true => ServerState::Ready,
                false => ServerState::Starting,
            },
            keeps_lists: !is_current,
            sharing: Some(offer.instances),
            own_tools,
            has_no_resources: listing.has_no_resources,
            lists_expire_at_ms: lists.expires_at_ms(),
            ..ServerStatus::ready(&listing.handshake, listing.sorted_tools().clone())
        }
    }

    /// Tells the listeners of clients that have no process when the lists that they get have changed.
    fn announce_stored_lists(&mut self) {
        let Some(lists) = &self.lists else { return };
        for entry in self.entries.values_mut() {
            if entry.uses.listens == 0 || entry.is_open() {
                continue;
            }
            let now = lists.of(entry.instance.client.as_deref());
            let before = entry.announced.replace(now.clone());
            let is_same =
                |before: &Arc<Listing>| Arc::ptr_eq(before, now) || before.lists_the_same_as(now);
            if !before.as_ref().is_some_and(is_same) {
                entry.instance.upstream.announce(&List::CHANGING);
            }
        }
    }

    fn instances(&self) -> Vec<InstanceStatus> {
        let mut all = Vec::new();
        for (key, entry) in &self.entries {
            if let Life::Running { started_at, .. } = entry.life
                && key != LISTER
            {
                let client = entry.instance.client.as_ref();
                all.push(InstanceStatus {
                    started_at,
                    key: key.clone(),
                    client: entry.instance.client_name(),
                    colleague: entry.instance.colleague_name(),
                    holder: client.map(|client| client.holder.clone()),
                });
            }
        }
        all.sort();
        all
    }

    pub fn remembered(&self) -> Remembered {
        let mut instances = Vec::new();
        for (key, entry) in &self.entries {
            if let Life::Running {
                process,
                started_at,
                is_open,
                ..
            } = entry.life
                && key != LISTER
            {
                instances.push(RememberedInstance {
                    process,
                    key: key.clone(),
                    client: entry.instance.client.as_deref().cloned(),
                    is_open,
                    started_at,
                });
            }
        }
        instances.sort_by_key(|instance| instance.process.0);
        let shared = self.entries.get(SHARED);
        Remembered {
            first: self.era,
            handshake: None,
            callers: shared.map_or(Callers::Nobody, |it| it.instance.upstream.memory().callers),
            instances,
        }
    }
}
