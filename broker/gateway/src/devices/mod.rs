//! The devices that are connected now, to this process or to another replica.
//!
//! Each follows the store by itself: an edit to its servers reaches it with no further step.

mod activity;
mod follower;
mod hosted;
mod link;
mod queue;
mod status;
mod trouble;
mod tunnel;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use broker_mcp::{Error, Outcome, Peer, Request};
use broker_schema::Control;
pub(crate) use link::Link;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
pub use status::{DeviceStatus, ServerState, ServerStatus, Tool};
use tokio_util::task::TaskTracker;
pub use trouble::Trouble;
pub(crate) use tunnel::connect;

use crate::app::App;
use crate::bus::Change;
use crate::cluster::Notice;

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct DeviceKey {
    pub user: String,
    pub device: String,
}

#[derive(Default)]
pub struct Devices {
    links: Mutex<HashMap<DeviceKey, Arc<Link>>>,
    pub(crate) tunnels: TaskTracker,
}

impl Devices {
    /// How many devices are connected to this process.
    pub fn count(&self) -> usize {
        self.links.lock().len()
    }

    pub(crate) fn link(&self, key: &DeviceKey) -> Option<Arc<Link>> {
        self.links.lock().get(key).cloned()
    }

    pub(crate) fn links(&self) -> Vec<Arc<Link>> {
        self.links.lock().values().cloned().collect()
    }

    /// Makes this the device's one link, unless a newer one has overtaken it.
    fn add(&self, link: &Arc<Link>) {
        let mut links = self.links.lock();
        let held = links
            .entry(link.key.clone())
            .or_insert_with(|| link.clone());
        held.yield_to(link.connection);
        link.yield_to(held.connection);
        if held.connection < link.connection {
            *held = link.clone();
        }
    }

    fn remove(&self, link: &Link) {
        let mut links = self.links.lock();
        if links
            .get(&link.key)
            .is_some_and(|held| held.connection == link.connection)
        {
            links.remove(&link.key);
        }
    }
}

/// Tells every replica that something about a device connected here has changed.
fn announce(app: &App, key: &DeviceKey, connection: i64) {
    if let Some(cluster) = &app.relay.cluster {
        cluster.forget(key);
        cluster.announce(Notice::Device {
            key: key.clone(),
            connection,
        });
    }
    app.bus.publish(&key.user, Change::Live);
}

/// `None` if the device is offline.
pub async fn status(app: &App, user: &str, device: &str) -> Option<DeviceStatus> {
    let key = DeviceKey {
        user: user.into(),
        device: device.into(),
    };
    match app.devices.link(&key) {
        Some(link) => Some(link.status()),
        None => Some(
            app.relay
                .cluster
                .as_ref()?
                .locate(app, &key)
                .await?
                .status
                .clone(),
        ),
    }
}

pub(crate) async fn server_status(
    app: &App,
    key: &DeviceKey,
    server: &str,
) -> Option<ServerStatus> {
    match app.devices.link(key) {
        Some(link) => link.server_status(server),
        None => app
            .relay
            .cluster
            .as_ref()?
            .locate(app, key)
            .await?
            .status
            .get(server)
            .cloned(),
    }
}

/// Passes variables and placeholder values, keyed `{NAME}`, to a device for one of its servers.
pub async fn send_values(
    app: &App,
    user: &str,
    device: &str,
    server: &str,
    env: BTreeMap<String, String>,
    templated_args: BTreeMap<String, String>,
) -> Result<(), String> {
    let key = DeviceKey {
        user: user.into(),
        device: device.into(),
    };
    let secret = |(name, value): (String, String)| (name, value.into());
    let frame = Control::ServerSpecUpdate {
        server_id: server.into(),
        env: env.into_iter().map(secret).collect(),
        templated_args: templated_args.into_iter().map(secret).collect(),
    };
    let sent = match (app.devices.link(&key), &app.relay.cluster) {
        (Some(link), _) => link.queue.control(&frame),
        (None, Some(cluster)) => cluster.send_control(app, &key, frame).await,
        (None, None) => Err(offline(&key)),
    };
    sent.map_err(|error| error.to_string())
}

pub(crate) fn offline(key: &DeviceKey) -> Error {
    Error::unavailable(format!(
        "Device {} is offline: check `broker ctl status` there",
        key.device
    ))
}

/// Calls a server wherever its device is connected. It is sent again only if it surely went nowhere.
pub(crate) async fn call(
    app: &App,
    key: &DeviceKey,
    server: &str,
    request: Request,
    peer: Arc<dyn Peer>,
) -> Outcome {
    let mut moving = true;
    loop {
        if let Some(admitted) = app.devices.link(key).and_then(|link| link.admit(&request)) {
            return admitted.call(server, request, peer).await;
        }
        if let Some(cluster) = &app.relay.cluster
            && let Some(outcome) =
                Box::pin(cluster.call_server(app, key, server, &request, &peer)).await
        {
            return outcome;
        }
        // Looked for once more after it stopped moving, which it also does by arriving.
        if !moving {
            return Err(app.outage().map_or_else(
                || offline(key),
                |why| Error::unavailable(format!("The gateway can't reach the device: {why}")),
            ));
        }
        moving = Box::pin(wait_if_moving(app, key)).await;
    }
}

/// Waits a moment for a device that a stopping gateway has sent away. False if it isn't one.
pub(crate) async fn wait_if_moving(app: &App, key: &DeviceKey) -> bool {
    let mut changes = app.bus.watch(&key.user);
    // A gateway that stands alone has nowhere to send it.
    if app.outage().is_some() || app.relay.stopping.is_cancelled() && app.relay.cluster.is_none() {
        return false;
    }
    let whereabouts = app
        .store
        .device_whereabouts(&key.user, &key.device)
        .await
        .ok()
        .flatten();
    let moving = whereabouts.is_some_and(|whereabouts| whereabouts.moving);
    if moving {
        let _ = tokio::time::timeout(Duration::from_millis(250), changes.changed()).await;
    }
    moving
}
