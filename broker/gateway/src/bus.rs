//! Word that something of a user's has changed. It never says what: watchers look again.

use std::collections::HashMap;

use parking_lot::Mutex;
use tokio::sync::watch;

#[derive(Clone, Copy, PartialEq)]
pub enum Change {
    /// An edit in the store.
    Stored,
    /// A device came or went, or a server's state or tools changed.
    Live,
}

#[derive(Default)]
struct Channels {
    stored: watch::Sender<()>,
    any: watch::Sender<()>,
}

#[derive(Default)]
pub struct Bus(Mutex<HashMap<String, Channels>>);

impl Bus {
    pub fn watch(&self, user: &str) -> watch::Receiver<()> {
        self.0
            .lock()
            .entry(user.into())
            .or_default()
            .any
            .subscribe()
    }

    pub fn watch_stored(&self, user: &str) -> watch::Receiver<()> {
        self.0
            .lock()
            .entry(user.into())
            .or_default()
            .stored
            .subscribe()
    }

    /// For when word of changes may have been lost.
    pub fn publish_to_all(&self, change: Change) {
        let users: Vec<_> = self.0.lock().keys().cloned().collect();
        users.iter().for_each(|user| self.publish(user, change));
    }

    /// Tells this process's watchers.
    pub fn publish(&self, user: &str, change: Change) {
        if let Some(channels) = self.0.lock().get(user) {
            channels.any.send_replace(());
            if change == Change::Stored {
                channels.stored.send_replace(());
            }
        }
    }
}
