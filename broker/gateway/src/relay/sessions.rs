//! Legacy clients' sessions. The store has their settings, so that a session outlives a restart and
//! works on any replica; memory has those in use.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use broker_mcp::{Error, Json, Level, Method, Object, Revision, Service, Session, Settings, code};
use parking_lot::Mutex;

use super::replicas::Notice;
use crate::cluster::Cluster;
use crate::ids::{HolderId, Target, UserId};
use crate::outbox::Outbox;
use crate::outbox::budget::{Budget, Budgets};
use crate::store::{self, Store, StoredSession};

/// A stored session ends after this many seconds unused.
const LIFETIME: i64 = 7 * 24 * 3600;
/// The weight of one credential's sessions in memory. Past it, its idle ones leave memory, and are
/// loaded again if they are used.
const PER_HOLDER: usize = 32 << 20;
/// About what a session, and each of its subscriptions, takes beyond the text of its settings.
const SESSION_WEIGHT: usize = 8 << 10;
const SUBSCRIPTION_WEIGHT: usize = 4 << 10;
/// How often the store is told that a session is still in use.
const TOUCH: Duration = Duration::from_secs(3600);

pub struct Sessions {
    store: Store,
    budgets: Arc<Budgets>,
    pub(super) cluster: Option<Arc<Cluster>>,
    by_id: Mutex<HashMap<String, Arc<LegacySession>>>,
}

/// This process's copy of a session.
pub struct LegacySession {
    pub id: String,
    user: UserId,
    pub holder: HolderId,
    budget: Arc<Budget>,
    pub target: Target,
    pub mcp: Arc<Session>,
    /// Feeds the GET stream.
    pub background: Arc<Outbox>,
    /// A random name for this copy. It is part of the GET stream's event ids, so that an id from an
    /// earlier copy, whose events are gone, is not taken for a place in this one's.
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
    /// The stored version that this copy has.
    version: i64,
    /// Its part of [`Budget::sessions`].
    weight: usize,
    used: Instant,
    /// When the store was last told of its use.
    touched: Option<Instant>,
}

/// A request that changes what a session has set up.
pub enum Setting {
    Level(Level),
    Subscribe(String),
    Unsubscribe(String),
}

impl Setting {
    pub fn of(method: &Method, params: &Object) -> Option<Self> {
        match method {
            Method::SetLogLevel => params.get("level")?.read().map(Self::Level),
            Method::Subscribe => Some(Self::Subscribe(params.str("uri")?.into())),
            Method::Unsubscribe => Some(Self::Unsubscribe(params.str("uri")?.into())),
            _ => None,
        }
    }
}

fn settings(stored: &StoredSession) -> Option<Settings> {
    serde_json::from_str(&stored.state).ok()
}

impl Drop for LegacySession {
    fn drop(&mut self) {
        let weight = self.state.get_mut().weight;
        self.budget.sessions.fetch_sub(weight, Ordering::Relaxed);
    }
}

impl LegacySession {
    /// `text` is the length of the settings as they are stored.
    fn weigh(&self, state: &mut State, settings: &Settings, text: usize) {
        let weight = SESSION_WEIGHT + text + SUBSCRIPTION_WEIGHT * settings.subscriptions.len();
        let total = &self.budget.sessions;
        total.fetch_add(weight, Ordering::Relaxed);
        total.fetch_sub(state.weight, Ordering::Relaxed);
        state.weight = weight;
    }

    fn is_in_use(&self) -> bool {
        self.background.has_reader() || self.mcp.is_busy()
    }

    /// The revision that the client speaks.
    pub fn version(&self) -> Option<Revision> {
        self.mcp.settings().map(|settings| settings.client.version)
    }

    fn adopt(&self, version: i64, settings: Settings, text: usize) {
        let mut state = self.state.lock();
        if version > state.version {
            state.version = version;
            self.weigh(&mut state, &settings, text);
            let subscriptions_changed = self.mcp.restore(settings);
            if subscriptions_changed && let Some(service) = &state.listening {
                self.mcp.listen(service);
            }
        }
    }

    fn close(&self) {
        self.mcp.close();
        self.background.finish();
    }
}

impl Sessions {
    pub fn new(store: Store, budgets: Arc<Budgets>, cluster: Option<Arc<Cluster>>) -> Self {
        Self {
            store,
            budgets,
            cluster,
            by_id: Mutex::default(),
        }
    }

    /// A session that is neither stored nor kept yet.
    pub fn create(
        &self,
        id: String,
        user: &UserId,
        holder: &HolderId,
        target: &Target,
    ) -> Arc<LegacySession> {
        let budget = self.budgets.of(user, holder);
        let background = Outbox::new(budget.clone());
        Arc::new(LegacySession {
            mcp: Session::new(id.clone(), holder.to_string(), background.clone()),
            id,
            user: user.clone(),
            holder: holder.clone(),
            budget,
            target: target.clone(),
            background,
            copy: crate::secret::id(),
            state: State {
                streams: BTreeMap::new(),
                listening: None,
                version: 0,
                weight: 0,
                used: Instant::now(),
                touched: None,
            }
            .into(),
            stale: false.into(),
        })
    }

    /// Stores a setting. If another replica changes the session meanwhile, it starts over from that
    /// change.
    pub async fn save(&self, session: &LegacySession, setting: &Setting) -> store::Result<()> {
        let _turn = session.budget.turn.lock().await;
        while let Some(stored) = self.store.session(&session.id).await?
            && let Some(mut settings) = settings(&stored)
        {
            match setting {
                Setting::Level(level) => settings.client.log_level = Some(*level),
                Setting::Subscribe(uri) => drop(settings.subscriptions.insert(uri.clone())),
                Setting::Unsubscribe(uri) => drop(settings.subscriptions.remove(uri)),
            }
            let text = Json::of(&settings).text().into_owned();
            // The settings are written whole each time, but mostly over the database pages that they
            // already have. So only a fraction of their size counts against the rate limit.
            session.budget.pace.count_session_write(text.len() / 32);
            if self
                .store
                .change_session(&session.id, stored.version, &text)
                .await?
            {
                session.adopt(stored.version + 1, settings, text.len());
                self.announce(Notice::Session {
                    session: session.id.clone(),
                });
                break;
            }
        }
        Ok(())
    }

    pub fn all_in_memory(&self) -> Vec<Arc<LegacySession>> {
        self.by_id.lock().values().cloned().collect()
    }

    pub fn in_memory(&self, id: &str) -> Option<Arc<LegacySession>> {
        self.by_id.lock().get(id).cloned()
    }

    /// Keeps a session if its `initialize` succeeded, and says whether it did.
    pub async fn add(&self, session: &Arc<LegacySession>) -> store::Result<bool> {
        let Some(settings) = session.mcp.settings() else {
            return Ok(false);
        };
        let stored = StoredSession {
            user: session.user.clone(),
            holder: session.holder.clone(),
            target: session.target.clone(),
            state: Json::of(&settings).text().into(),
            version: 1,
        };
        session.budget.pace.count_session_write(stored.state.len());
        let _turn = session.budget.turn.lock().await;
        self.store.add_session(&session.id, &stored).await?;
        let mut state = session.state.lock();
        state.touched = Some(Instant::now());
        session.weigh(&mut state, &settings, stored.state.len());
        drop(state);
        self.by_id
            .lock()
            .insert(session.id.clone(), session.clone());
        Ok(true)
    }

    /// Drops a credential's least used sessions from memory, if it has too many. One with a call in
    /// flight or an open stream stays.
    pub fn make_room(&self, budget: &Arc<Budget>) -> Result<(), Error> {
        let weight = || budget.sessions.load(Ordering::Relaxed);
        if weight() < PER_HOLDER {
            return Ok(());
        }
        let mut sessions = self.by_id.lock();
        // Another reference is that of a request which has found the session but not entered it.
        let is_idle = |it: &Arc<LegacySession>| Arc::strong_count(it) == 1 && !it.is_in_use();
        let mut idle: Vec<_> = sessions
            .values()
            .filter(|session| Arc::ptr_eq(&session.budget, budget) && is_idle(session))
            .map(|session| (session.state.lock().used, session.id.clone()))
            .collect();
        idle.sort_unstable();
        for (_, id) in idle {
            // More than is needed goes, so that the search isn't repeated for the next session.
            if weight() < PER_HOLDER - PER_HOLDER / 32 {
                break;
            }
            if let Some(session) = sessions.remove(&id) {
                session.close();
            }
        }
        if weight() < PER_HOLDER {
            return Ok(());
        }
        let why = "This token has too many sessions and subscriptions in use: end some";
        Err(Error::new(code::OVER_LIMIT, why))
    }

    pub async fn find(&self, id: &str) -> store::Result<Option<Arc<LegacySession>>> {
        let session = match self.in_memory(id) {
            Some(session) if !session.stale.load(Ordering::Relaxed) => Some(session),
            // Boxed, so that the query is not part of every call's future.
            _ => Box::pin(self.load(id)).await?,
        };
        if let Some(session) = &session {
            session.state.lock().used = Instant::now();
        }
        Ok(session)
    }

    async fn load(&self, id: &str) -> store::Result<Option<Arc<LegacySession>>> {
        let stored = self.store.session(id).await?;
        let Some((settings, stored)) = stored.and_then(|stored| Some((settings(&stored)?, stored)))
        else {
            self.close(id);
            return Ok(None);
        };
        // A session that exists is served even without room. The store bounds how many there are.
        let _ = self.make_room(&self.budgets.of(&stored.user, &stored.holder));
        let mut sessions = self.by_id.lock();
        let session = sessions.entry(id.into()).or_insert_with(|| {
            self.create(id.into(), &stored.user, &stored.holder, &stored.target)
        });
        session.adopt(stored.version, settings, stored.state.len());
        session.stale.store(false, Ordering::Relaxed);
        Ok(Some(session.clone()))
    }

    pub async fn end(&self, id: &str) -> store::Result<()> {
        self.store.remove_session(id).await?;
        self.close(id);
        self.announce(Notice::Session { session: id.into() });
        Ok(())
    }

    fn close(&self, id: &str) {
        if let Some(session) = self.by_id.lock().remove(id) {
            session.close();
        }
    }

    /// Reads these again, because another replica may have changed or ended them. They are marked
    /// first, so that a request which comes before the reload doesn't use the old copy.
    pub fn reload(self: &Arc<Self>, stale: Vec<Arc<LegacySession>>) {
        for session in &stale {
            session.stale.store(true, Ordering::Relaxed);
        }
        let sessions = self.clone();
        tokio::spawn(async move {
            for session in stale {
                let _ = sessions.load(&session.id).await;
            }
        });
    }

    /// Drops idle sessions from memory, and ends those that the store has had unused for too long.
    pub async fn sweep(&self, client_timeout: Duration) -> store::Result<()> {
        let mut used = Vec::new();
        self.by_id.lock().retain(|id, session| {
            let mut state = session.state.lock();
            if session.is_in_use() {
                state.used = Instant::now();
            }
            // At its limit the store ends the least recently used sessions. One with a call in flight
            // is therefore marked as used at every sweep, and any other only once in `TOUCH`.
            if session.mcp.is_busy()
                || state
                    .touched
                    .is_none_or(|touched| touched.elapsed() > TOUCH)
            {
                state.touched = Some(Instant::now());
                used.push(id.clone());
            }
            let keep = state.used.elapsed() < client_timeout;
            if !keep {
                session.close();
            }
            keep
        });
        for id in used {
            self.store.session_used(&id).await?;
        }
        self.store.expire_sessions(store::now() - LIFETIME).await
    }
}
