//! Legacy clients' sessions. The store has their settings, so that a session outlives a restart and
//! works on any replica; memory has those in use.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use broker_mcp::{Json, Level, Object, Revision, Service, Session, Settings};
use parking_lot::Mutex;

use super::outbox::Outbox;
use crate::app::App;
use crate::cluster::Notice;
use crate::store::{self, StoredSession};

/// A stored session ends after this many seconds unused.
const LIFETIME: i64 = 7 * 24 * 3600;
/// In memory, for one credential. A client that initializes in a loop then ends only its own sessions.
const PER_HOLDER: usize = 4096;
const TOUCH: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Sessions(Mutex<HashMap<String, Arc<Held>>>);

pub struct Held {
    pub id: String,
    pub holder: String,
    /// A slug, or empty for the merged endpoint.
    pub endpoint: String,
    pub session: Arc<Session>,
    /// Feeds the GET stream.
    pub background: Arc<Outbox>,
    /// Tells this copy's GET stream from that of an earlier one.
    pub copy: String,
    pub state: Mutex<State>,
    /// The store may be ahead of this copy.
    stale: AtomicBool,
}

pub struct State {
    /// Requests' streams that can be resumed.
    pub streams: BTreeMap<u64, Arc<Outbox>>,
    /// Set once the GET stream has been opened here.
    pub listening: Option<Arc<dyn Service>>,
    version: i64,
    used: Instant,
    touched: Option<Instant>,
}

/// A request that changes what a session has set up.
pub enum Setting {
    Level(Level),
    Watch(String, bool),
}

impl Setting {
    pub fn of(method: &str, params: &Object) -> Option<Self> {
        match method {
            "logging/setLevel" => params.get("level")?.read().map(Self::Level),
            "resources/subscribe" => Some(Self::Watch(params.str("uri")?.into(), true)),
            "resources/unsubscribe" => Some(Self::Watch(params.str("uri")?.into(), false)),
            _ => None,
        }
    }
}

fn settings(stored: &StoredSession) -> Option<Settings> {
    serde_json::from_str(&stored.state).ok()
}

impl Held {
    pub fn new(app: &App, id: String, holder: &str, endpoint: &str) -> Arc<Self> {
        let background = Outbox::new(&app.relay.budgets, holder);
        Arc::new(Self {
            session: Session::new(id.clone(), holder.into(), background.clone()),
            id,
            holder: holder.into(),
            endpoint: endpoint.into(),
            background,
            copy: crate::secret::id(),
            state: State {
                streams: BTreeMap::new(),
                listening: None,
                version: 0,
                used: Instant::now(),
                touched: None,
            }
            .into(),
            stale: false.into(),
        })
    }

    /// The revision that the client speaks.
    pub fn version(&self) -> Option<Revision> {
        self.session
            .settings()
            .map(|settings| settings.client.version)
    }

    fn adopt(&self, version: i64, settings: Settings) {
        let mut state = self.state.lock();
        if version > state.version {
            state.version = version;
            if let (true, Some(service)) = (self.session.restore(settings), &state.listening) {
                self.session.listen(service);
            }
        }
    }

    pub async fn save(&self, app: &App, setting: &Setting) -> store::Result<()> {
        while let Some(stored) = app.store.session(&self.id).await?
            && let Some(mut settings) = settings(&stored)
        {
            match setting {
                Setting::Level(level) => settings.client.log_level = Some(*level),
                Setting::Watch(uri, true) => drop(settings.subscriptions.insert(uri.clone())),
                Setting::Watch(uri, false) => drop(settings.subscriptions.remove(uri)),
            }
            if app
                .store
                .change_session(&self.id, stored.version, &Json::of(&settings).text())
                .await?
            {
                self.adopt(stored.version + 1, settings);
                announce(app, &self.id);
                break;
            }
        }
        Ok(())
    }

    fn close(&self) {
        self.session.close();
        self.background.finish();
    }
}

fn announce(app: &App, session: &str) {
    app.relay.cluster.iter().for_each(|cluster| {
        cluster.announce(Notice::Session {
            session: session.into(),
        })
    });
}

impl Sessions {
    pub fn held(&self, id: &str) -> Option<Arc<Held>> {
        self.0.lock().get(id).cloned()
    }

    /// Keeps a session if its `initialize` succeeded, and says whether it did.
    pub async fn add(&self, app: &App, held: &Arc<Held>, user: &str) -> store::Result<bool> {
        let Some(settings) = held.session.settings() else {
            return Ok(false);
        };
        let (holder, endpoint, state) = (
            held.holder.clone(),
            held.endpoint.clone(),
            Json::of(&settings).text().into(),
        );
        app.store
            .add_session(
                &held.id,
                &StoredSession {
                    user: user.into(),
                    holder,
                    endpoint,
                    state,
                    version: 1,
                },
            )
            .await?;
        held.state.lock().touched = Some(Instant::now());
        self.0.lock().insert(held.id.clone(), held.clone());
        if let Some(oldest) = self.excess_of(&held.holder) {
            self.end(app, &oldest).await?;
        }
        Ok(true)
    }

    /// The holder's least used session, if it has too many.
    fn excess_of(&self, holder: &str) -> Option<String> {
        let sessions = self.0.lock();
        let theirs = || sessions.values().filter(|held| held.holder == holder);
        let over = sessions.len() > PER_HOLDER && theirs().count() > PER_HOLDER;
        over.then(|| theirs().min_by_key(|held| held.state.lock().used))?
            .map(|held| held.id.clone())
    }

    pub async fn find(&self, app: &App, id: &str) -> store::Result<Option<Arc<Held>>> {
        let held = match self.held(id) {
            Some(held) if !held.stale.load(Ordering::Relaxed) => Some(held),
            _ => Box::pin(self.load(app, id)).await?,
        };
        Ok(held.inspect(|held| held.state.lock().used = Instant::now()))
    }

    async fn load(&self, app: &App, id: &str) -> store::Result<Option<Arc<Held>>> {
        let stored = app.store.session(id).await?;
        let Some((settings, stored)) = stored.and_then(|stored| Some((settings(&stored)?, stored)))
        else {
            self.0.lock().remove(id).inspect(|held| held.close());
            return Ok(None);
        };
        let mut sessions = self.0.lock();
        let held = sessions
            .entry(id.into())
            .or_insert_with(|| Held::new(app, id.into(), &stored.holder, &stored.endpoint));
        held.adopt(stored.version, settings);
        held.stale.store(false, Ordering::Relaxed);
        Ok(Some(held.clone()))
    }

    pub async fn end(&self, app: &App, id: &str) -> store::Result<()> {
        app.store.remove_session(id).await?;
        self.0.lock().remove(id).inspect(|held| held.close());
        announce(app, id);
        Ok(())
    }

    /// Another replica has changed or ended this session, or with `None` may have any.
    pub fn refresh(&self, app: &Arc<App>, id: Option<&str>) {
        let stale = id.map_or_else(
            || self.0.lock().values().cloned().collect(),
            |id| Vec::from_iter(self.held(id)),
        );
        stale
            .iter()
            .for_each(|held| held.stale.store(true, Ordering::Relaxed));
        let app = app.clone();
        tokio::spawn(async move {
            for held in stale {
                let _ = app.relay.sessions.load(&app, &held.id).await;
            }
        });
    }

    pub async fn sweep(&self, app: &App) -> store::Result<()> {
        let mut used = Vec::new();
        self.0.lock().retain(|id, held| {
            let mut state = held.state.lock();
            if held.background.has_reader() || held.session.is_busy() {
                state.used = Instant::now();
            }
            if state
                .touched
                .is_none_or(|touched| touched.elapsed() > TOUCH)
            {
                state.touched = Some(Instant::now());
                used.push(id.clone());
            }
            let keep = state.used.elapsed() < app.relay.client_timeout;
            if !keep {
                held.close();
            }
            keep
        });
        for id in used {
            app.store.session_used(&id).await?;
        }
        app.store.expire_sessions(store::now() - LIFETIME).await
    }
}
