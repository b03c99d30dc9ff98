//! The directory of devices: which are connected now, what their servers offer, and calls to those.
//!
//! The layers above use [`Directory`], and never learn whether a device is connected to this
//! process or to another replica. Each connected device follows the store by itself, so an edit to
//! its servers reaches it with no further step.

mod activity;
mod backoff;
mod carrier;
mod clustered;
mod connection;
mod context;
mod denials;
mod failure;
mod hosted;
mod identity;
mod inbox;
mod link;
mod listing;

#[cfg(test)]
pub mod fake;
#[cfg(test)]
mod link_tests;
mod local;
mod plain;
mod pool;
mod queue;
mod record;
mod relayed;
mod remote;
mod single;
mod status;
mod tunnel;
mod values;

use std::sync::Arc;

pub use backoff::Backoff;
use broker_mcp::{Error, Outcome, Peer, Request};
use broker_schema::ValuesEdit;
pub use clustered::ClusteredDirectory;
pub use failure::ServerFailure;
pub use hosted::own_method;
pub use identity::{client_key, instance_key};
pub use local::LocalDirectory;
use serde::{Deserialize, Serialize};
pub use status::{DeviceStatus, InstanceStatus, ServerState, ServerStatus, Tool};
pub use values::ValuesReply;

use crate::ids::{DeviceId, UserId};

/// The `logger` of the log messages that the gateway itself sends to a client.
pub const OWN_LOGGER: &str = "broker";

/// For a colleague's call that is cut short.
pub fn unshared() -> Error {
    Error::unavailable(
        "This is no longer shared with you, and the outcome of a call in flight is unknown",
    )
}

/// Names one device among those of all users.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct DeviceKey {
    pub user: UserId,
    pub device: DeviceId,
}

impl DeviceKey {
    pub fn new(user: &UserId, device: &DeviceId) -> Self {
        Self {
            user: user.clone(),
            device: device.clone(),
        }
    }

    fn offline(&self) -> Error {
        Error::unavailable(format!(
            "Device {} is offline: check `broker ctl status` there",
            self.device
        ))
    }
}

/// It is an enum because a trait object would have to allocate the future of every call.
#[derive(Clone)]
pub enum Directory {
    /// This gateway stands alone.
    Local(Arc<LocalDirectory>),
    /// This gateway is one of several replicas.
    Clustered(Arc<ClusteredDirectory>),
}

impl Directory {
    /// The devices that are connected to this process.
    pub fn local(&self) -> &Arc<LocalDirectory> {
        match self {
            Self::Local(local) => local,
            Self::Clustered(clustered) => &clustered.local,
        }
    }

    /// `None` if the device is offline.
    pub async fn status(&self, key: &DeviceKey) -> Option<DeviceStatus> {
        match self {
            Self::Local(local) => Some(local.link(key)?.status()),
            Self::Clustered(clustered) => Some(clustered.find(key).await?.status()),
        }
    }

    /// `None` if the device is offline, or has not been told to run `server`.
    pub async fn server_status(&self, key: &DeviceKey, server: &str) -> Option<ServerStatus> {
        match self {
            Self::Local(local) => local.link(key)?.server_status(server),
            Self::Clustered(clustered) => clustered.find(key).await?.server_status(server),
        }
    }

    /// Changes or lists the values that the device stores for `server`, and waits for its answer.
    pub async fn edit_values(
        &self,
        key: &DeviceKey,
        server: &str,
        edit: ValuesEdit,
    ) -> Result<ValuesReply, Error> {
        if let Some(link) = self.local().link(key) {
            return link.edit_values(server, edit).await;
        }
        let reply = match self {
            Self::Local(_) => None,
            Self::Clustered(clustered) => clustered.remote.edit_values(key, server, edit).await,
        };
        reply.unwrap_or_else(|| Err(key.offline()))
    }

    /// Calls a server wherever its device is connected. The call is tried again only while it
    /// surely went nowhere and the device is expected back.
    ///
    /// The two slower paths are boxed so that their state is not part of every call's future.
    pub async fn call(
        &self,
        key: &DeviceKey,
        server: &str,
        request: Request,
        peer: Arc<dyn Peer>,
    ) -> Outcome {
        let local = self.local();
        let mut moving = true;
        loop {
            if let Some(permit) = local.admit(key, &request).await {
                return permit.call(server, request, peer).await;
            }
            if let Self::Clustered(clustered) = self {
                let delivery = Box::pin(clustered.remote.call(key, server, &request, &peer)).await;
                if let Some(outcome) = delivery.into_outcome() {
                    return outcome;
                }
            }
            // A device also stops being marked as moving when it reconnects, and it may have done
            // that between the look above and the one at the store below. So the call fails only if
            // the device is still not found after the store has said that it isn't moving.
            if !moving {
                return Err(match request.client.colleague {
                    // The other error names the device, which is its owner's affair.
                    Some(_) => {
                        Error::unavailable("The device of this shared server is out of reach")
                    }
                    None => local.why_unreachable(key),
                });
            }
            moving = Box::pin(local.wait_if_moving(key)).await;
        }
    }
}
