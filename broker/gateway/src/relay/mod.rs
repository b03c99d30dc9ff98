//! The MCP endpoints, and the routes from them to servers.
//!
//! `/mcp/{server}` is a [`Route`], and `/mcp` is [`AllServers`] over routes. Every call passes a route,
//! which is where a token's limits are applied. The caller has been authenticated by the time that
//! it gets here, as an [`Endpoint`], which audits all that it asks for.

mod apps;
mod body;
mod catalog;
mod endpoint;
mod instances;
pub mod intake;
pub mod legacy;
mod merged;
mod modern;
mod names;
mod record;
mod replicas;
mod reply;
mod resubscribe;
mod route;

#[cfg(test)]
mod route_tests;
#[cfg(test)]
mod session_tests;
mod sessions;
mod shared;
mod streams;
mod tasks;

use std::sync::Arc;
use std::time::Duration;

use broker_mcp::Error;
use catalog::{Catalog, UserCaches};
pub use endpoint::Endpoint;
use merged::AllServers;
pub use reply::Refusal;
use route::Route;
pub use sessions::Sessions;
use tokio_util::task::TaskTracker;

use crate::audit::Audit;
use crate::bus::Bus;
use crate::cluster::Cluster;
use crate::devices::Directory;
use crate::health::Health;
use crate::ids::UserId;
use crate::outbox::budget::Budgets;
use crate::store::Store;

pub struct Relay {
    devices: Directory,
    bus: Arc<Bus>,
    audit: Arc<Audit>,
    health: Arc<Health>,
    caches: UserCaches,
    budgets: Arc<Budgets>,
    task_ids: tasks::TaskIds,
    pub sessions: Arc<Sessions>,
    /// The calls that stopping waits for.
    calls: TaskTracker,
}

impl Relay {
    pub fn new(
        store: Store,
        devices: Directory,
        cluster: Option<Arc<Cluster>>,
        bus: Arc<Bus>,
        audit: Arc<Audit>,
        health: Arc<Health>,
    ) -> Self {
        let budgets = Arc::<Budgets>::default();
        Self {
            caches: UserCaches::new(store.clone(), devices.clone(), bus.clone()),
            task_ids: tasks::TaskIds::new(store.clone()),
            sessions: Arc::new(Sessions::new(store, budgets.clone(), cluster)),
            calls: TaskTracker::new(),
            devices,
            bus,
            audit,
            health,
            budgets,
        }
    }

    /// The user's servers that may be called, with their state and tools.
    pub async fn catalog(&self, user: &UserId) -> Result<Arc<Catalog>, Error> {
        self.caches.of(user).catalog().await
    }

    /// Frees what has gone unused, and the sessions of clients that have been away for
    /// `client_timeout`.
    pub async fn sweep(&self, client_timeout: Duration) {
        self.caches.sweep();
        self.budgets.sweep();
        if let Err(error) = self.sessions.sweep(client_timeout).await {
            tracing::debug!("sessions were not expired: {error}");
        }
    }

    /// Waits for the calls in flight.
    pub async fn drain(&self) {
        self.calls.close();
        self.calls.wait().await;
    }
}
