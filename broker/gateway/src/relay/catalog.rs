//! A user's servers and tools, kept in memory until the bus says that something has changed.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use broker_mcp::{Error, Json};
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::merged::Lists;
use super::names;
use crate::app::App;
use crate::devices::{self, DeviceKey, ServerState, ServerStatus, Tool};

#[derive(Default)]
pub struct Spaces(Mutex<HashMap<String, Arc<Space>>>);

pub struct Space {
    user: String,
    roster: Cached<Roster>,
    catalog: Cached<Catalog>,
    pub lists: Lists,
    used: AtomicBool,
}

/// By slug.
pub type Roster = BTreeMap<String, Arc<Entry>>;

pub struct Entry {
    pub slug: String,
    pub key: DeviceKey,
    /// What its device calls it.
    pub name: String,
    /// Why it may not be called, as the end of a sentence.
    pub barred: Option<&'static str>,
}

/// The servers that may be called, in the order of their slugs.
pub struct Catalog {
    pub members: Vec<Member>,
    table: OnceLock<Table>,
}

pub struct Member {
    entry: Arc<Entry>,
    /// `None` while its device is offline.
    pub status: Option<ServerStatus>,
}

#[derive(Default)]
pub struct Table {
    pub tools: Vec<MergedTool>,
    by_name: HashMap<String, usize>,
}

pub struct MergedTool {
    pub server: Arc<Entry>,
    /// What its server calls it.
    pub name: String,
    /// Under its merged name.
    pub definition: Json,
}

impl Spaces {
    pub fn of(&self, app: &App, user: &str) -> Arc<Space> {
        let mut spaces = self.0.lock();
        if let Some(space) = spaces.get(user) {
            space.used.store(true, Ordering::Relaxed);
            return space.clone();
        }
        let (roster, catalog) = (
            Cached::new(app.bus.watch_stored(user)),
            Cached::new(app.bus.watch(user)),
        );
        let space = Space {
            user: user.into(),
            roster,
            catalog,
            lists: Lists::default(),
            used: true.into(),
        };
        spaces.entry(user.into()).or_insert(space.into()).clone()
    }

    pub fn sweep(&self) {
        self.0.lock().retain(|_, space| {
            space.used.swap(false, Ordering::Relaxed) || Arc::strong_count(space) > 1
        });
    }
}

impl Space {
    pub async fn roster(&self, app: &App) -> Result<Arc<Roster>, Error> {
        let load = async {
            let servers = app
                .store
                .servers(&self.user, None)
                .await
                .map_err(super::reply::database_down)?;
            let entries = servers.into_iter().map(|server| {
                let barred = match (server.approved, server.enabled) {
                    (false, _) => Some("is waiting for an admin's approval"),
                    (_, false) => Some("is disabled"),
                    _ => None,
                };
                let key = DeviceKey {
                    user: self.user.clone(),
                    device: server.device,
                };
                (
                    server.slug.clone(),
                    Arc::new(Entry {
                        slug: server.slug,
                        key,
                        name: server.name,
                        barred,
                    }),
                )
            });
            Ok(entries.collect())
        };
        self.roster.get(|| Box::pin(load)).await
    }

    pub async fn catalog(&self, app: &App) -> Result<Arc<Catalog>, Error> {
        let load = async {
            let roster = self.roster(app).await?;
            let members =
                roster
                    .values()
                    .filter(|entry| entry.barred.is_none())
                    .map(async |entry| Member {
                        status: devices::server_status(app, &entry.key, &entry.name).await,
                        entry: entry.clone(),
                    });
            Ok(Catalog {
                members: join_all(members.collect::<Vec<_>>()).await,
                table: OnceLock::new(),
            })
        };
        self.catalog.get(|| Box::pin(load)).await
    }
}

impl std::ops::Deref for Member {
    type Target = Entry;

    fn deref(&self) -> &Entry {
        &self.entry
    }
}

impl Member {
    pub fn ready(&self) -> Option<&ServerStatus> {
        self.status
            .as_ref()
            .filter(|status| status.state == ServerState::Ready)
    }

    pub fn tools(&self) -> &[Tool] {
        self.ready().map_or(&[], |status| &status.tools)
    }
}

impl Catalog {
    pub fn table(&self) -> &Table {
        self.table.get_or_init(|| {
            let mut table = Table::default();
            for member in &self.members {
                let merged = names::merged(
                    &member.slug,
                    member.tools().iter().map(|tool| tool.name.as_str()),
                );
                for (tool, merged) in member.tools().iter().zip(merged) {
                    let definition = Json::parse(&*tool.definition)
                        .and_then(|tool| tool.object())
                        .unwrap_or_default();
                    let definition = Json::from(definition.with("name", &*merged)).detached();
                    if *table.by_name.entry(merged).or_insert(table.tools.len())
                        == table.tools.len()
                    {
                        table.tools.push(MergedTool {
                            server: member.entry.clone(),
                            name: tool.name.clone(),
                            definition,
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
