//! Tells watchers in this process that something of a user's has changed.
//!
//! It never says what has changed: a watcher reads the current state again.

use std::collections::{HashMap, HashSet};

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
    /// The users who have a server of this one's, and so also hear of this one's live changes.
    colleagues: HashSet<UserId>,
    /// The reverse.
    owners: HashSet<UserId>,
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

    /// From now on, `user` also hears of the live changes of exactly these `owners`.
    pub fn set_owners(&self, user: &UserId, owners: HashSet<UserId>) {
        let mut all = self.0.lock();
        let channels = all.entry(user.clone()).or_default();
        for former in std::mem::replace(&mut channels.owners, owners.clone()) {
            all.entry(former).or_default().colleagues.remove(user);
        }
        for owner in owners {
            all.entry(owner)
                .or_default()
                .colleagues
                .insert(user.clone());
        }
    }

    /// Tells this process's watchers.
    pub fn publish(&self, user: &UserId, change: Change) {
        let all = self.0.lock();
        let Some(channels) = all.get(user) else {
            return;
        };
        channels.any.send_replace(());
        match change {
            // The store itself marks the colleagues whom an edit concerns.
            Change::Stored => channels.stored.send_replace(()),
            Change::Live => {
                for colleague in channels.colleagues.iter().filter_map(|it| all.get(it)) {
                    colleague.any.send_replace(());
                }
            }
        }
    }
}
