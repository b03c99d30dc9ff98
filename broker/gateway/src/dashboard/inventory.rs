//! What one user has, and how it is doing now.

use std::collections::BTreeMap;

use futures_util::future::join_all;

use super::Member;
use crate::devices::{DeviceKey, DeviceStatus, ServerStatus};
use crate::ids::DeviceId;
use crate::store::{Device, StoredServer, User};
use crate::web::Problem;

pub struct Inventory {
    pub owner: User,
    pub devices: Vec<Device>,
    pub servers: Vec<StoredServer>,
    /// By the id of each device that is connected.
    pub online: BTreeMap<DeviceId, DeviceStatus>,
}

impl Inventory {
    pub async fn of(member: &Member, owner: &User) -> Result<Self, Problem> {
        let dashboard = &member.dashboard;
        let devices = dashboard.store.devices(&owner.id).await?;
        let servers = dashboard.store.servers(&owner.id, None).await?;
        let statuses = devices.iter().map(async |device| {
            let key = DeviceKey::new(&owner.id, &device.id);
            Some((device.id.clone(), dashboard.devices.status(&key).await?))
        });
        let online = join_all(statuses).await.into_iter().flatten().collect();
        Ok(Self {
            owner: owner.clone(),
            devices,
            servers,
            online,
        })
    }

    pub fn status(&self, server: &StoredServer) -> Option<&ServerStatus> {
        self.online.get(&server.device)?.get(&server.name)
    }
}
