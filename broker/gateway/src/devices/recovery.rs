//! Asking a device to replace a server's process, when it won't do so by itself.

use std::sync::Arc;
use std::time::Duration;

use broker_mcp::{Phase, Upstream};
use broker_schema::{Control, Server};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::launch::Launch;
use super::link::Presence;
use super::queue::Queue;
use super::{ServerFailure, plain};

/// The wait before a dead server is asked for again doubles from the first to the longest.
const FIRST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(60);

pub struct Recovery {
    pub upstream: Arc<Upstream>,
    pub server: Server,
    pub queue: Queue,
    pub launch: Arc<Launch>,
    pub presence: watch::Receiver<Presence>,
    /// Whether the device has the `process_ids` extension. Such a one restarts dead servers unasked.
    pub names_processes: bool,
}

impl Recovery {
    /// Never returns.
    pub async fn run(self) {
        if self.names_processes {
            self.restart_when_stuck().await;
        } else {
            tokio::join!(self.restart_when_stuck(), self.start_when_dead());
        }
    }

    async fn restart_when_stuck(&self) {
        let is_reachable = || *self.presence.borrow() == Presence::Connected;
        loop {
            self.upstream.stuck(is_reachable).await;
            tracing::warn!(
                server = self.server.name,
                "a server has stopped answering, and is being restarted"
            );
            // New calls wait for the next process, rather than go to this one and be cut short.
            self.upstream.expect_restart();
            let frames = match self.launch.process() {
                Some(process) => vec![Control::ServerRestart {
                    server_id: self.server.server_id.clone(),
                    process,
                }],
                None => plain::restart(&self.server).into(),
            };
            for frame in frames {
                let _ = self.queue.control(&frame);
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
        let mut wait = FIRST_WAIT;
        loop {
            let alive_since = Instant::now();
            let _ = phases.wait_for(is_dead).await;
            if alive_since.elapsed() > LONGEST_WAIT {
                wait = FIRST_WAIT;
            }
            let is_still_dead = timeout(wait, phases.wait_for(|phase| !is_dead(phase)))
                .await
                .is_err();
            if is_still_dead {
                let _ = self.queue.control(&plain::start(&self.server));
                wait = LONGEST_WAIT.min(2 * wait);
            }
        }
    }
}
