//! The devices that are connected to this process.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use broker_mcp::{Error, Request};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio_util::task::TaskTracker;

use super::DeviceKey;
use super::link::{CallPermit, DeviceLink, Presence, Resume};
use crate::bus::{Bus, Change};
use crate::cluster::Duplex;
use crate::health::Health;
use crate::store::Store;

/// How long a call waits for a moving device before it looks for it again.
const MOVE_POLL: Duration = Duration::from_millis(250);

/// The other replicas, as the devices that are connected here need them.
pub trait Replicas: Send + Sync {
    /// The device's link number `connection` has opened or closed, or one of its servers has
    /// changed.
    fn announce(&self, key: &DeviceKey, connection: i64);

    /// A way to the replica that holds the link, if one does and lets it be resumed.
    fn resume_elsewhere(&self, resume: Resume) -> BoxFuture<'_, Option<Duplex>>;
}

pub struct LocalDirectory {
    pub(super) store: Store,
    pub(super) bus: Arc<Bus>,
    pub(super) health: Arc<Health>,
    pub(super) call_timeout: Duration,
    /// `None` in a gateway that stands alone.
    pub(super) replicas: Option<Arc<dyn Replicas>>,
    /// One task for each open socket.
    pub(super) tunnels: TaskTracker,
    links: Mutex<HashMap<DeviceKey, Arc<DeviceLink>>>,
}

impl LocalDirectory {
    pub fn new(store: Store, bus: Arc<Bus>, health: Arc<Health>, call_timeout: Duration) -> Self {
        Self {
            store,
            bus,
            health,
            call_timeout,
            replicas: None,
            tunnels: TaskTracker::new(),
            links: Mutex::default(),
        }
    }

    pub fn count(&self) -> usize {
        self.connected().len()
    }

    pub fn connected(&self) -> Vec<DeviceKey> {
        let mut links = self.links();
        links.retain(|link| link.presence() == Presence::Connected);
        links.iter().map(|link| link.key.clone()).collect()
    }

    /// Waits until every device has been sent away, which begins at the order to stop.
    pub async fn drain(&self) {
        self.tunnels.close();
        self.tunnels.wait().await;
    }

    /// `None` if the device is offline, even while its link may yet be resumed.
    pub(super) fn link(&self, key: &DeviceKey) -> Option<Arc<DeviceLink>> {
        self.any_link(key)
            .filter(|link| link.presence() != Presence::Offline)
    }

    pub(super) fn any_link(&self, key: &DeviceKey) -> Option<Arc<DeviceLink>> {
        self.links.lock().get(key).cloned()
    }

    pub(super) fn resumable(&self, resume: &Resume) -> Option<Arc<DeviceLink>> {
        self.any_link(&resume.key)
            .filter(|link| link.is_named_by(resume))
    }

    pub(super) fn links(&self) -> Vec<Arc<DeviceLink>> {
        self.links.lock().values().cloned().collect()
    }

    /// `None` if the device isn't connected here, or is being sent away. During a short drop this waits
    /// for the device, so that a call which fails then has surely not been sent.
    pub(super) async fn admit(&self, key: &DeviceKey, request: &Request) -> Option<CallPermit> {
        loop {
            let link = self.link(key)?;
            if link.presence() == Presence::Connected {
                return link.admit(request);
            }
            // Boxed, so that its state is not part of every call's future.
            Box::pin(link.wait_for_presence(|presence| *presence != Presence::Away)).await;
        }
    }

    /// Of this link and any other of the same device, keeps the newer and ends the older. Two links
    /// may get here in the opposite order to that in which the store numbered them.
    pub(super) fn add(&self, link: &Arc<DeviceLink>) {
        let mut links = self.links.lock();
        let current = links
            .entry(link.key.clone())
            .or_insert_with(|| link.clone());
        current.end_if_older_than(link.connection);
        link.end_if_older_than(current.connection);
        if current.connection < link.connection {
            *current = link.clone();
        }
    }

    pub(super) fn remove(&self, link: &DeviceLink) {
        let mut links = self.links.lock();
        if links
            .get(&link.key)
            .is_some_and(|current| current.connection == link.connection)
        {
            links.remove(&link.key);
        }
    }

    /// Tells watchers, here and on every replica, that something about this device has changed.
    pub(super) fn announce(&self, key: &DeviceKey, connection: i64) {
        if let Some(replicas) = &self.replicas {
            replicas.announce(key, connection);
        }
        self.bus.publish(&key.user, Change::Live);
    }

    /// The error for a call whose device was not found. During an outage it may well be connected.
    pub(super) fn why_unreachable(&self, key: &DeviceKey) -> Error {
        match self.health.outage() {
            Some(why) => Error::unavailable(format!("The gateway can't reach the device: {why}")),
            None => key.offline(),
        }
    }

    /// Waits a moment if the device is *moving*: a stopping gateway has sent it away, and it should
    /// be back soon. Returns whether it was.
    pub(super) async fn wait_if_moving(&self, key: &DeviceKey) -> bool {
        let mut changes = self.bus.watch(&key.user);
        // If a gateway that stands alone is stopping, the device can only come back to its
        // successor.
        let wont_come_back = self.health.stop.is_cancelled() && self.replicas.is_none();
        if wont_come_back || self.health.outage().is_some() {
            return false;
        }
        let location = self.store.device_location(&key.user, &key.device).await;
        let moving = matches!(location, Ok(Some(location)) if location.moving);
        if moving {
            let _ = tokio::time::timeout(MOVE_POLL, changes.changed()).await;
        }
        moving
    }
}
