//! Asking the device to replace the server's process, which it may not do by itself.

use std::sync::Arc;

use broker_mcp::Phase;
use tokio::time::timeout;

use super::SingleServer;
use crate::devices::backoff::Backoff;
use crate::devices::{ServerFailure, plain};

impl SingleServer {
    /// Never returns.
    pub(super) async fn recover(self: Arc<Self>) {
        tokio::join!(self.restart_when_stuck(), self.start_when_dead());
    }

    async fn restart_when_stuck(&self) {
        loop {
            self.upstream.stuck(|| self.context.is_reachable()).await;
            tracing::warn!(
                server = self.server.name,
                "a server has stopped answering, and is being restarted"
            );
            // New calls wait for the next process, rather than go to this one and be cut short.
            self.upstream.expect_restart();
            for frame in plain::restart(&self.server) {
                let _ = self.context.queue.control(&frame);
            }
        }
    }

    /// A server that could not be started is left alone, since asking again changes nothing.
    async fn start_when_dead(&self) {
        let is_dead = |phase: &Phase| match phase {
            Phase::Down(error) => ServerFailure::of(error) == Some(ServerFailure::Stopped),
            _ => false,
        };
        let mut phases = self.upstream.phase();
        let mut backoff = Backoff::default();
        loop {
            let _ = phases.wait_for(is_dead).await;
            let revived = phases.wait_for(|phase| !is_dead(phase));
            if timeout(backoff.next_wait(), revived).await.is_err() {
                let _ = self.context.queue.control(&plain::start(&self.server));
            }
        }
    }
}
