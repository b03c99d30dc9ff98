//! What a server needs of its device's link.

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::watch;

use super::link::{DeviceLink, Presence};
use super::queue::Queue;
use super::{DeviceKey, LocalDirectory};
use crate::store::Store;

pub struct Context {
    pub store: Store,
    pub queue: Queue,
    pub call_timeout: Duration,
    /// Whether the device has the `instances` extension.
    pub has_instances: bool,
    presence: watch::Receiver<Presence>,
    directory: Weak<LocalDirectory>,
    key: DeviceKey,
    connection: i64,
}

impl Context {
    pub fn new(directory: &Arc<LocalDirectory>, link: &DeviceLink) -> Self {
        Self {
            store: directory.store.clone(),
            queue: link.queue.clone(),
            call_timeout: directory.call_timeout,
            has_instances: link.extensions.instances,
            presence: link.watch_presence(),
            directory: Arc::downgrade(directory),
            key: link.key.clone(),
            connection: link.connection,
        }
    }

    pub fn is_reachable(&self) -> bool {
        *self.presence.borrow() == Presence::Connected
    }

    /// Tells pages and other replicas that a server's status has changed.
    pub fn announce(&self) {
        if let Some(directory) = self.directory.upgrade() {
            directory.announce(&self.key, self.connection);
        }
    }
}
