//! Whether this process can serve: the state of the services that it needs, and the order to stop.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::cluster::Cluster;

/// After the order to stop, calls are still admitted for this long. A connection that was accepted
/// just before the listener closed needs that time for its request to arrive.
pub const LAST_REQUEST: Duration = Duration::from_millis(100);

pub struct Health {
    /// Cancelled when the gateway has been told to stop. Every layer watches this one token.
    pub stop: CancellationToken,
    database_up: AtomicBool,
    cluster: Option<Arc<Cluster>>,
}

impl Health {
    pub fn new(cluster: Option<Arc<Cluster>>) -> Self {
        Self {
            stop: CancellationToken::new(),
            database_up: true.into(),
            cluster,
        }
    }

    /// Returns whether it was up before.
    pub fn set_database_up(&self, up: bool) -> bool {
        self.database_up.swap(up, Ordering::Relaxed)
    }

    /// Why nobody new can be let in, if that is so.
    pub fn unready(&self) -> Option<&'static str> {
        if self.stop.is_cancelled() {
            Some("the gateway is stopping")
        } else {
            self.outage()
        }
    }

    /// Which of the services that the gateway needs is down. Stopping is no outage: calls still
    /// run.
    pub fn outage(&self) -> Option<&'static str> {
        if !self.database_up.load(Ordering::Relaxed) {
            return Some("the database is unreachable");
        }
        match &self.cluster {
            Some(cluster) if !cluster.is_connected() => Some("NATS is unreachable"),
            _ => None,
        }
    }
}
