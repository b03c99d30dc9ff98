//! What the store keeps of a server's processes, which may outlive this link and this gateway.

use broker_mcp::{Callers, Client, Era, Error, Handshake, Json, Request, Upstream};
use broker_schema::{ProcessId, Server};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::secret;
use crate::store::{self, Store, StoredMemory};

/// How often a call tries to have its caller stored. One process needs at most three.
const MAX_ATTEMPTS: usize = 6;

/// Replicas of two versions read each other's, so its JSON can only be added to.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Remembered {
    /// The era to try first at the server's next start.
    pub first: Option<Era>,
    /// That of a server's one process, which may refuse to say it twice.
    pub handshake: Option<Handshake>,
    /// Those of the process that all clients share, if there is one.
    pub callers: Callers,
    pub instances: Vec<RememberedInstance>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct RememberedInstance {
    pub process: ProcessId,
    pub key: String,
    pub client: Option<Client>,
    /// Whether it has had its handshake.
    pub is_open: bool,
    pub started_at: i64,
}

pub struct Record {
    store: Store,
    pub id: i64,
    /// A hash of the server's description. What we know of a server holds only while that is the same.
    pub description: String,
    /// As the store has it. The lock keeps the writes in order.
    saved: tokio::sync::Mutex<String>,
    saved_callers: Mutex<Callers>,
    /// Held while the lists are being written.
    saving_lists: tokio::sync::Mutex<()>,
    /// As the store had it when the link was opened.
    pub earlier: Remembered,
}

impl Record {
    pub fn new(store: Store, id: i64, server: &Server, stored: &StoredMemory) -> Self {
        let description = secret::hash(&Json::of(server).text());
        let saved = match stored.launch == description {
            true => stored.memory.clone(),
            false => String::new(),
        };
        let earlier: Remembered = serde_json::from_str(&saved).unwrap_or_default();
        Self {
            store,
            id,
            description,
            saved: saved.into(),
            saved_callers: earlier.callers.clone().into(),
            saving_lists: Default::default(),
            earlier,
        }
    }

    pub async fn save(&self, current: impl FnOnce() -> Remembered) -> store::Result<()> {
        let mut saved = self.saved.lock().await;
        let current = current();
        let text = Json::of(&current).text().into_owned();
        if text != *saved {
            // Until the write is known to have ended, the store may have either.
            saved.clear();
            if current.callers != *self.saved_callers.lock() {
                *self.saved_callers.lock() = Callers::Nobody;
            }
            let store = &self.store;
            store.put_memory(self.id, &self.description, &text).await?;
            *saved = text;
        }
        *self.saved_callers.lock() = current.callers;
        Ok(())
    }

    pub async fn save_or_warn(&self, current: impl FnOnce() -> Remembered) {
        if let Err(error) = Box::pin(self.save(current)).await {
            tracing::warn!("what is known of a server's processes was not saved: {error}");
        }
    }

    pub async fn save_lists(&self, lists: &str) {
        let _saving = self.saving_lists.lock().await;
        if let Err(error) = self.store.put_lists(self.id, lists).await {
            tracing::warn!("a server's lists were not saved: {error}");
        }
    }

    /// Waits until the writes that are under way have ended, and the store has what is `current`.
    pub async fn flush(&self, current: impl FnOnce() -> Remembered) {
        drop(self.saving_lists.lock().await);
        self.save_or_warn(current).await;
    }

    /// Must come before a call to a process that clients share. The gateway that meets the process next
    /// gives its logs and requests to its only caller. So a new caller is stored before its call is sent.
    pub async fn note_caller(
        &self,
        upstream: &Upstream,
        request: &Request,
        current: impl Fn() -> Remembered,
    ) -> Result<(), Error> {
        // The process may be replaced during a write, and the call would then go to the new one. So the
        // caller is noted again after each.
        for _ in 0..MAX_ATTEMPTS {
            let callers = upstream.note_caller(request).await?;
            if callers.is_none_or(|callers| callers == *self.saved_callers.lock()) {
                return Ok(());
            }
            Box::pin(self.save(&current)).await.map_err(|error| {
                tracing::warn!("a server's new caller was not saved: {error}");
                Error::unavailable("The gateway's database is unavailable, so this was not sent")
            })?;
        }
        Err(Error::unavailable(
            "The server keeps being restarted, so this was not sent",
        ))
    }
}
