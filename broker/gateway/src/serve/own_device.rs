//! The device of `broker up`, which runs in the gateway's process and on its one thread.

use std::path::Path;

use anyhow::Context;
use broker_disk::files;
use broker_link::InMemory;
use futures_util::future::LocalBoxFuture;
use tokio::task::{JoinHandle, spawn_local};

use super::gateway::Gateway;
use crate::devices::DeviceKey;
use crate::local::device_key_file;

/// Runs the device's end of a tunnel to the gateway at this origin. The gateway stops when that ends.
pub type OwnDevice =
    Box<dyn FnOnce(String, InMemory) -> LocalBoxFuture<'static, anyhow::Result<()>>>;

/// It is let in by its key like any other device, so a revocation ends its link too.
pub async fn connect(
    device: OwnDevice,
    gateway: &Gateway,
    data: &Path,
    origin: String,
) -> anyhow::Result<JoinHandle<anyhow::Result<()>>> {
    let key = files::read_text(&device_key_file(data))?;
    let principal = gateway.auth.principal(key.trim()).await?;
    let principal = principal.context("this machine's key has been revoked")?;
    let id = principal
        .device
        .as_ref()
        .context("its key is no device's")?;
    let key = DeviceKey::new(&principal.user, id);
    let (ours, theirs) = InMemory::pair();
    gateway
        .devices
        .local()
        .accept_in_memory(principal, key, ours);
    Ok(spawn_local(device(origin, theirs)))
}
