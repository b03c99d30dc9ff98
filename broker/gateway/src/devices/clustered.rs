//! The devices of all replicas: choosing between this process and another, and answering the
//! others.

use std::sync::Arc;

use broker_mcp::{Json, Object, Request};

use super::link::DeviceLink;
use super::local::Replicas;
use super::remote::{Notice, Operation, RemoteDevice, RemoteDevices};
use super::{DeviceKey, DeviceStatus, LocalDirectory, ServerStatus, relayed};
use crate::bus::Change;
use crate::cluster::{Cluster, Delivery, Handler, IncomingCall};

pub struct ClusteredDirectory {
    pub(super) local: Arc<LocalDirectory>,
    pub(super) remote: Arc<RemoteDevices>,
}

/// Where a device is connected.
pub(super) enum Place {
    Here(Arc<DeviceLink>),
    Elsewhere(Arc<RemoteDevice>),
}

impl Place {
    pub fn status(&self) -> DeviceStatus {
        match self {
            Self::Here(link) => link.status(),
            Self::Elsewhere(device) => device.status.clone(),
        }
    }

    pub fn server_status(&self, server: &str) -> Option<ServerStatus> {
        match self {
            Self::Here(link) => link.server_status(server),
            Self::Elsewhere(device) => device.status.get(server).cloned(),
        }
    }
}

impl ClusteredDirectory {
    pub fn new(mut local: LocalDirectory, cluster: Arc<Cluster>) -> Self {
        let remote = Arc::new(RemoteDevices::new(
            local.store.clone(),
            local.health.clone(),
            cluster,
        ));
        local.replicas = Some(remote.clone());
        Self {
            local: Arc::new(local),
            remote,
        }
    }

    /// Frees the memory of look-ups that found a device offline.
    pub fn sweep(&self) {
        self.remote.forget_offline();
    }

    pub(super) async fn find(&self, key: &DeviceKey) -> Option<Place> {
        match self.local.link(key) {
            Some(link) => Some(Place::Here(link)),
            None => self.remote.locate(key).await.map(Place::Elsewhere),
        }
    }
}

impl Handler for ClusteredDirectory {
    type Operation = Operation;
    type Notice = Notice;

    /// A replica answers only for the devices that are connected to it, and never passes a call on.
    async fn answer(&self, operation: Operation, call: IncomingCall) {
        let outcome = match operation {
            Operation::Call {
                key,
                server,
                client,
                one_way,
            }
            | Operation::SharedCall {
                key,
                server,
                client,
                one_way,
            } => {
                let work = move |method, params, peer| async move {
                    let request = Request {
                        method,
                        params,
                        client,
                        one_way,
                    };
                    match self.local.admit(&key, &request).await {
                        Some(permit) => {
                            Delivery::Answered(permit.call(&server, request, peer).await)
                        }
                        None => Delivery::NotSent,
                    }
                };
                return call.run(work).await;
            }
            Operation::Status { key } => {
                let link = self.local.link(&key);
                link.map(|link| Ok(Object::new().with("status", Json::of(&link.status()))))
            }
            Operation::Resume(resume) => match self.local.resumable(&resume) {
                Some(link) => {
                    if let Some(duplex) = call.accept_duplex().await {
                        link.attach(relayed::connection(duplex));
                    }
                    return;
                }
                None => None,
            },
            Operation::EditValues { key, server, edit } => match self.local.link(&key) {
                Some(link) => {
                    let reply = link.edit_values(&server, edit).await;
                    Some(reply.map(|reply| Object::new().with("reply", Json::of(&reply))))
                }
                None => None,
            },
            Operation::Control { key, frame } => {
                let link = self.local.link(&key);
                link.map(|link| link.queue.control(&frame).map(|()| Object::new()))
            }
        };
        call.reply(outcome.map_or(Delivery::NotSent, Delivery::Answered))
            .await;
    }

    fn on_notice(self: &Arc<Self>, Notice::Device { key, connection }: Notice) {
        if let Some(link) = self.local.any_link(&key) {
            link.end_if_older_than(connection);
        }
        self.remote.forget(&key);
        self.local.bus.publish(&key.user, Change::Live);
    }

    fn on_replica_lost(&self, replica: &str) {
        for key in self.remote.forget_those_on(replica) {
            self.local.bus.publish(&key.user, Change::Live);
        }
    }

    fn resync(self: &Arc<Self>) {
        self.remote.forget_all();
        self.local.bus.publish_to_all(Change::Stored);
        // A replica that got NATS back before this one did has found these devices offline, and
        // believes that until it hears otherwise.
        for link in self.local.links() {
            self.remote.announce(&link.key, link.connection);
        }
    }
}
