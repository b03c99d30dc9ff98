//! A user's servers and tools, kept in memory until the bus says that something has changed.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use broker_mcp::{Client, Error, Json, extension};
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::merged::{Lists, mend, uris};
use super::shared::Share;
use super::{apps, names};
use crate::audit::SharedServer;
use crate::bus::Bus;
use crate::devices::{DeviceKey, Directory, ServerStatus, Tool};
use crate::ids::{Slug, UserId};
use crate::limits::Limits;
use crate::store::{Store, StoredServer};

pub struct UserCaches {
    store: Store,
    devices: Directory,
    bus: Arc<Bus>,
    by_user: Mutex<HashMap<UserId, Arc<UserCache>>>,
}

pub struct UserCache {
    store: Store,
    devices: Directory,
    bus: Arc<Bus>,
    user: UserId,
    index: Cached<ServerIndex>,
    catalog: Cached<Catalog>,
    pub lists: Lists,
    /// Whether it has been asked for since the last sweep.
    used: AtomicBool,
}

/// A user's own servers and the shared ones that they have accepted, whether or not they may be called.
pub type ServerIndex = BTreeMap<Slug, Arc<ServerRecord>>;

pub struct ServerRecord {
    pub slug: Slug,
    pub key: DeviceKey,
    /// What its device calls it.
    pub name: String,
    /// Why it may not be called, as the end of a sentence.
    pub blocked: Option<&'static str>,
    /// Set if it is another user's.
    pub share: Option<Share>,
}

impl ServerRecord {
    fn new(slug: Slug, server: StoredServer, share: Option<Share>) -> Self {
        let blocked = match (server.approved, server.enabled) {
            (false, _) => Some("is waiting for an admin's approval"),
            (_, false) => Some("is disabled"),
            _ => None,
        };
        Self {
            slug,
            key: DeviceKey::new(&server.user, &server.device),
            name: server.name,
            blocked,
            share,
        }
    }

    /// Its status as this user may see it. `None` while its device is offline.
    pub async fn status(&self, devices: &Directory) -> Option<ServerStatus> {
        let status = devices.server_status(&self.key, &self.name).await?;
        match &self.share {
            Some(share) => Some(share.narrow(&self.slug, status)),
            None => Some(status),
        }
    }
}

/// The servers that may be called, in the order of their slugs.
pub struct Catalog {
    pub servers: Vec<CatalogServer>,
    table: OnceLock<ToolTable>,
    /// For clients that have tools of their own, by the keys of those at each server.
    variants: Mutex<HashMap<Vec<Option<String>>, Arc<Catalog>>>,
}

pub struct CatalogServer {
    record: Arc<ServerRecord>,
    /// `None` while its device is offline.
    pub status: Option<ServerStatus>,
}

#[derive(Default)]
pub struct ToolTable {
    pub tools: Vec<MergedTool>,
    by_name: HashMap<String, usize>,
}

pub struct MergedTool {
    pub server: Arc<ServerRecord>,
    /// What its server calls it.
    pub name: String,
    /// Under its merged name.
    pub definition: Json,
    pub requires_task: bool,
}

impl UserCaches {
    pub fn new(store: Store, devices: Directory, bus: Arc<Bus>) -> Self {
        Self {
            store,
            devices,
            bus,
            by_user: Mutex::default(),
        }
    }

    pub fn of(&self, user: &UserId) -> Arc<UserCache> {
        let mut caches = self.by_user.lock();
        if let Some(cache) = caches.get(user) {
            cache.used.store(true, Ordering::Relaxed);
            return cache.clone();
        }

        let cache = UserCache {
            store: self.store.clone(),
            devices: self.devices.clone(),
            bus: self.bus.clone(),
            user: user.clone(),
            index: Cached::new(self.bus.watch_stored(user)),
            catalog: Cached::new(self.bus.watch(user)),
            lists: Lists::default(),
            used: true.into(),
        };
        caches.entry(user.clone()).or_insert(cache.into()).clone()
    }

    pub fn sweep(&self) {
        self.by_user.lock().retain(|_, cache| {
            cache.used.swap(false, Ordering::Relaxed) || Arc::strong_count(cache) > 1
        });
    }
}

/// Each load is boxed, so that a call which finds its value cached doesn't carry the state of a
/// query.
impl UserCache {
    pub async fn index(&self) -> Result<Arc<ServerIndex>, Error> {
        let load = async { self.read_index().await.map_err(super::reply::database_down) };
        self.index.get(|| Box::pin(load)).await
    }

    async fn read_index(&self) -> crate::store::Result<ServerIndex> {
        let mut records = Vec::new();
        let mut owners = HashSet::new();
        for offer in self.store.shares_offered_to(&self.user).await? {
            let Some(slug) = offer.accepted_as.clone() else {
                continue;
            };
            let share = Share {
                server_id: offer.server.id,
                colleague_id: offer.colleague_id(&self.user),
                limits: Limits::only(slug.clone(), offer.tools),
                origin: Arc::new(SharedServer {
                    owner: offer.server.user.clone(),
                    owner_name: offer.owner_name,
                    slug: offer.server.slug.clone(),
                }),
            };
            owners.insert(offer.server.user.clone());
            records.push(ServerRecord::new(slug, offer.server, Some(share)));
        }
        self.bus.set_owners(&self.user, owners);
        // These come last, so that one of the user's own would win over a share with its slug.
        for server in self.store.servers(&self.user, None).await? {
            records.push(ServerRecord::new(server.slug.clone(), server, None));
        }
        let mut index = ServerIndex::new();
        for record in records {
            index.insert(record.slug.clone(), Arc::new(record));
        }
        Ok(index)
    }

    pub async fn catalog(&self) -> Result<Arc<Catalog>, Error> {
        let load = async {
            let index = self.index().await?;
            let servers = index
                .values()
                .filter(|server| server.blocked.is_none())
                .map(async |server| CatalogServer {
                    status: server.status(&self.devices).await,
                    record: server.clone(),
                });
            Ok(Catalog {
                servers: join_all(servers.collect::<Vec<_>>()).await,
                table: OnceLock::new(),
                variants: Mutex::default(),
            })
        };
        self.catalog.get(|| Box::pin(load)).await
    }
}

impl std::ops::Deref for CatalogServer {
    type Target = ServerRecord;

    fn deref(&self) -> &ServerRecord {
        &self.record
    }
}

impl CatalogServer {
    pub fn ready(&self) -> Option<&ServerStatus> {
        self.status.as_ref().filter(|status| status.is_listed())
    }

    pub fn tools(&self) -> &[Tool] {
        self.ready().map_or(&[], |status| &status.tools)
    }
}

impl Catalog {
    /// The catalog with the tools that `client` has, which are usually those of any other.
    pub fn of(self: Arc<Self>, client: &Client) -> Arc<Self> {
        let mut statuses = self.servers.iter().filter_map(|it| it.status.as_ref());
        if statuses.all(|status| status.own_tools.is_empty()) {
            return self;
        }
        let key_of = |server: &CatalogServer| server.status.as_ref()?.own_tools_key(client);
        let keys: Vec<_> = self.servers.iter().map(key_of).collect();
        if keys.iter().all(Option::is_none) {
            return self;
        }
        let variant = || {
            let with_own_tools = |server: &CatalogServer| CatalogServer {
                record: server.record.clone(),
                status: server.status.as_ref().map(|status| ServerStatus {
                    tools: status.tools_of(client).clone(),
                    ..status.clone()
                }),
            };
            Arc::new(Self {
                servers: self.servers.iter().map(with_own_tools).collect(),
                table: OnceLock::new(),
                variants: Mutex::default(),
            })
        };
        let mut variants = self.variants.lock();
        variants.entry(keys).or_insert_with(variant).clone()
    }

    pub fn status(&self, slug: &Slug) -> Option<&ServerStatus> {
        let index = self.servers.binary_search_by(|it| it.slug.cmp(slug)).ok()?;
        self.servers[index].status.as_ref()
    }

    pub fn table(&self) -> &ToolTable {
        self.table.get_or_init(|| {
            let mut table = ToolTable::default();
            let mut view_owners = HashMap::<String, HashSet<&Slug>>::new();
            for server in &self.servers {
                for view in server.tools().iter().flat_map(apps::views) {
                    view_owners.entry(view).or_default().insert(&server.slug);
                }
            }
            for server in &self.servers {
                let merged = names::merged(
                    &server.slug,
                    server.tools().iter().map(|tool| tool.name.as_str()),
                );
                // A client lets a view call the tools of its own server, and to the client we are one server.
                let has_views = view_owners
                    .values()
                    .any(|owners| owners.contains(&server.slug));
                let is_closed_to_views = !view_owners.is_empty() && !has_views;
                for (tool, merged) in server.tools().iter().zip(merged) {
                    let mut definition = Json::parse(&*tool.definition)
                        .and_then(|tool| tool.object())
                        .unwrap_or_default();
                    let requires_task = extension::requires_task(&definition);
                    mend::tool(&mut definition);
                    if is_closed_to_views {
                        apps::close_to_views(&mut definition);
                    }
                    apps::rename_views(&mut definition, |uri| {
                        let is_shared = view_owners.get(uri).is_some_and(|owners| owners.len() > 1);
                        (is_shared || uris::split(uri).is_some())
                            .then(|| uris::qualify(&server.slug, uri))
                    });
                    let definition = Json::from(definition.with("name", &*merged)).detached();
                    // A server may list one name twice. The first wins.
                    if let Entry::Vacant(free) = table.by_name.entry(merged) {
                        free.insert(table.tools.len());
                        table.tools.push(MergedTool {
                            server: server.record.clone(),
                            name: tool.name.clone(),
                            definition,
                            requires_task,
                        });
                    }
                }
            }
            table
        })
    }

    pub fn tool(&self, merged_name: &str) -> Option<&MergedTool> {
        self.table()
            .by_name
            .get(merged_name)
            .map(|&index| &self.table().tools[index])
    }
}

/// A value that is loaded when it is asked for, and again after the receiver has seen a change.
struct Cached<T>(tokio::sync::Mutex<(watch::Receiver<()>, Option<Arc<T>>)>);

impl<T> Cached<T> {
    fn new(changes: watch::Receiver<()>) -> Self {
        Self((changes, None).into())
    }

    async fn get<F: Future<Output = Result<T, Error>>>(
        &self,
        load: impl FnOnce() -> F,
    ) -> Result<Arc<T>, Error> {
        let (changes, value) = &mut *self.0.lock().await;
        if changes.borrow_and_update().has_changed() {
            *value = None;
        }
        match value {
            Some(value) => Ok(value.clone()),
            None => Ok(value.insert(load().await?.into()).clone()),
        }
    }
}
