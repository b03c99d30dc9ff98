//! Devices on other replicas: finding them, and calling them.
//!
//! The store says which replica took a device's newest connection, and that replica says whether it
//! still has it. The answer is cached until a notice says that the device has changed.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use broker_mcp::{Client, Error, Json, Peer, Request, instance};
use broker_schema::{Control, ValuesEdit};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;
use tokio::time::timeout;

use super::link::Resume;
use super::local::Replicas;
use super::{DeviceKey, DeviceStatus, ValuesReply};
use crate::cluster::{Cluster, Delivery, Duplex};
use crate::health::Health;
use crate::store::Store;

/// A replica that has frozen must not hold up the listing of other devices' tools for long.
const STATUS_LIMIT: Duration = Duration::from_secs(5);
const LONGEST_LINK_ID: usize = 256;

/// What one replica can ask of the one that a device is connected to.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    /// Comes with the client's method and params.
    Call {
        key: DeviceKey,
        server: String,
        client: Arc<Client>,
        one_way: bool,
    },
    /// The same for a server that is shared with the caller. It has a name of its own because a replica
    /// from before sharing would overlook `client.colleague`, and call the owner's process.
    SharedCall {
        key: DeviceKey,
        server: String,
        client: Arc<Client>,
        one_way: bool,
    },
    /// Answered with a [`DeviceStatus`] as `status`.
    Status { key: DeviceKey },
    /// Accepted as a duplex, which then carries the device's WebSocket.
    Resume(Resume),
    /// Answered with a [`ValuesReply`] as `reply`.
    EditValues {
        key: DeviceKey,
        server: String,
        edit: ValuesEdit,
    },
    /// Replicas of release 0.1 send values in this way.
    Control { key: DeviceKey, frame: Box<Control> },
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Notice {
    /// The device has come or gone, or one of its servers has changed.
    Device { key: DeviceKey, connection: i64 },
}

pub struct RemoteDevice {
    replica: String,
    pub status: DeviceStatus,
}

/// One look-up, shared by all who ask while it runs. It holds `None` for a device that is offline,
/// and stays empty if it fails, so that the next caller tries again.
type Lookup = Arc<OnceCell<Option<Arc<RemoteDevice>>>>;

pub struct RemoteDevices {
    store: Store,
    health: Arc<Health>,
    cluster: Arc<Cluster>,
    lookups: Mutex<HashMap<DeviceKey, Lookup>>,
}

impl RemoteDevices {
    pub fn new(store: Store, health: Arc<Health>, cluster: Arc<Cluster>) -> Self {
        Self {
            store,
            health,
            cluster,
            lookups: Mutex::default(),
        }
    }

    pub async fn locate(&self, key: &DeviceKey) -> Option<Arc<RemoteDevice>> {
        let lookup = self.lookups.lock().entry(key.clone()).or_default().clone();
        // Boxed, so that the many calls which find the answer cached don't carry the query's state.
        let found = lookup.get_or_try_init(|| Box::pin(self.look_up(key))).await;
        found.ok()?.clone()
    }

    async fn look_up(&self, key: &DeviceKey) -> anyhow::Result<Option<Arc<RemoteDevice>>> {
        anyhow::ensure!(self.health.outage().is_none());
        let location = self.store.device_location(&key.user, &key.device).await?;
        let replica = location.and_then(|location| location.replica);
        let Some(replica) = replica.filter(|replica| replica != instance()) else {
            return Ok(None);
        };
        let operation = Operation::Status { key: key.clone() };
        let delivery = timeout(STATUS_LIMIT, self.cluster.ask(&replica, &operation)).await?;
        let answer = delivery.into_outcome().transpose()?;
        let status = answer.and_then(|answer| answer.get("status").and_then(Json::read));
        Ok(status.map(|status| Arc::new(RemoteDevice { replica, status })))
    }

    pub fn forget(&self, key: &DeviceKey) {
        self.lookups.lock().remove(key);
    }

    pub fn forget_all(&self) {
        self.lookups.lock().clear();
    }

    /// Drops every look-up that has not found a device. Only those can pile up, since the look-up of a
    /// connected device is dropped when it leaves.
    pub fn forget_offline(&self) {
        self.lookups
            .lock()
            .retain(|_, lookup| matches!(lookup.get(), Some(Some(_))));
    }

    /// Returns the devices that were thought to be there.
    pub fn forget_those_on(&self, replica: &str) -> Vec<DeviceKey> {
        let mut lookups = self.lookups.lock();
        let there = lookups.extract_if(
            |_, lookup| matches!(lookup.get(), Some(Some(device)) if device.replica == replica),
        );
        there.map(|(key, _)| key).collect()
    }

    pub async fn call(
        &self,
        key: &DeviceKey,
        server: &str,
        request: &Request,
        peer: &Arc<dyn Peer>,
    ) -> Delivery {
        let Some(device) = self.locate(key).await else {
            return Delivery::NotSent;
        };
        let Request {
            method,
            params,
            client,
            one_way,
        } = request.clone();
        let server = server.to_owned();
        let operation = match client.colleague {
            Some(_) => Operation::SharedCall {
                key: key.clone(),
                server,
                client,
                one_way,
            },
            None => Operation::Call {
                key: key.clone(),
                server,
                client,
                one_way,
            },
        };
        let delivery = self
            .cluster
            .call(&device.replica, &operation, method, params, &**peer)
            .await;
        if matches!(delivery, Delivery::NotSent) {
            self.forget(key);
        }
        delivery
    }

    /// `None` if the device is offline, or has left its replica.
    pub async fn edit_values(
        &self,
        key: &DeviceKey,
        server: &str,
        edit: ValuesEdit,
    ) -> Option<Result<ValuesReply, Error>> {
        let device = self.locate(key).await?;
        let operation = Operation::EditValues {
            key: key.clone(),
            server: server.into(),
            edit,
        };
        let delivery = self.cluster.ask(&device.replica, &operation).await;
        Some(delivery.into_outcome()?.and_then(|answer| {
            let reply = answer.get("reply").and_then(Json::read);
            reply.ok_or_else(|| {
                Error::unavailable("The device's replica gave no answer that this one can read")
            })
        }))
    }
}

impl Replicas for RemoteDevices {
    fn resume_elsewhere(&self, resume: Resume) -> BoxFuture<'_, Option<Duplex>> {
        Box::pin(async move {
            let replica = resume.replica()?.to_owned();
            // A real id is short, and an operation must not carry whatever a device sends.
            if resume.link_id.len() > LONGEST_LINK_ID {
                return None;
            }
            let operation = Operation::Resume(resume);
            timeout(STATUS_LIMIT, self.cluster.open_duplex(&replica, &operation))
                .await
                .ok()?
        })
    }

    fn announce(&self, key: &DeviceKey, connection: i64) {
        self.forget(key);
        self.cluster.announce(&Notice::Device {
            key: key.clone(),
            connection,
        });
    }
}
