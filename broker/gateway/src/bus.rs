//! Tells watchers in this process that something of a user's has changed.
//!
//! It never says what has changed: a watcher reads the current state again.

use std::collections::HashMap;

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::ids::UserId;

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
pub struct Bus(Mutex<HashMap<UserId, Channels>>);

impl Bus {
    pub fn watch(&self, user: &UserId) -> watch::Receiver<()> {
        self.0
            .lock()
            .entry(user.clone())
            .or_default()
            .any
            .subscribe()
    }

    pub fn watch_stored(&self, user: &UserId) -> watch::Receiver<()> {
        self.0
            .lock()
            .entry(user.clone())
            .or_default()
            .stored
            .subscribe()
    }

    /// Wakes every watcher. It is for when notices from other replicas may have been lost.
    pub fn publish_to_all(&self, change: Change) {
        let users: Vec<_> = self.0.lock().keys().cloned().collect();
        for user in &users {
            self.publish(user, change);
        }
    }

    /// Tells this process's watchers.
    pub fn publish(&self, user: &UserId, change: Change) {
        if let Some(channels) = self.0.lock().get(user) {
            channels.any.send_replace(());
            if change == Change::Stored {
                channels.stored.send_replace(());
            }
        }
    }
}
