//! Keeping the server's status, tools and stored handshake up to date.

use std::sync::Arc;
use std::time::Duration;

use broker_mcp::{Client, Handshake, Phase};
use tokio::time::{sleep, timeout};

use super::SingleServer;
use crate::devices::listing::{Changes, LIST_PAUSE, fetch_tools};
use crate::devices::{ServerFailure, ServerState, ServerStatus, Tool, failure};

const LIST_RETRY: Duration = Duration::from_secs(15);

impl SingleServer {
    /// Runs until the server is closed.
    pub(super) async fn monitor(self: Arc<Self>) {
        let changes = Arc::<Changes>::default();
        let follow = async {
            let mut phases = self.upstream.phase();
            let mut is_first = true;
            loop {
                let phase = phases.borrow_and_update().clone();
                // At first the upstream knows nothing. The stored handshake must not be overwritten
                // with that, because the device may be about to say that the same process still
                // runs.
                let is_unheard = std::mem::take(&mut is_first) && matches!(phase, Phase::Opening);
                if !is_unheard {
                    self.record.save_or_warn(|| self.remembered()).await;
                }
                tokio::select! {
                    _ = phases.changed() => {}
                    () = self.report(phase, &changes) => {}
                }
            }
        };
        tokio::select! {
            () = changes.listen(&self.upstream) => {}
            () = follow => {}
        }
    }

    /// Publishes the status for `phase`, and keeps the tools current while it is ready. Never
    /// returns.
    async fn report(&self, phase: Phase, changes: &Changes) {
        match phase {
            Phase::Opening => self.publish(ServerStatus::default()),
            Phase::Refused(error) => {
                let why = failure::quote("The handshake failed", &error, None);
                self.publish(ServerStatus::failed(ServerState::Failed, &why));
            }
            Phase::Down(error) => self.publish(ServerStatus {
                error_is_private: self.upstream.hides_why_it_is_down(),
                ..ServerStatus::failed(ServerFailure::state_after(&error), &error.to_string())
            }),
            Phase::Ready(handshake) => loop {
                changes.forget();
                // Boxed, so that an idle server's task doesn't keep room for the listing.
                let is_listed = Box::pin(self.list_tools(&handshake)).await;
                let wait = if is_listed { Duration::MAX } else { LIST_RETRY };
                let _ = timeout(wait, changes.next()).await;
                sleep(LIST_PAUSE).await;
            },
        }
        std::future::pending().await
    }

    /// Returns whether the listing succeeded.
    async fn list_tools(&self, handshake: &Handshake) -> bool {
        let status = match fetch_tools(&self.upstream, &Client::lister()).await {
            Ok(tools) => ServerStatus::ready(handshake, Tool::sorted(tools.into_definitions())),
            // The server has gone down, and the change of phase is about to publish why.
            Err(_) if self.upstream.handshake().is_none() => return false,
            Err(error) => {
                let mut status = ServerStatus::ready(handshake, self.status().tools);
                status.set_error(&failure::quote(failure::NOT_LISTED, &error, None), false);
                status
            }
        };
        let is_listed = status.error.is_none();
        self.publish(status);
        is_listed
    }

    fn publish(&self, mut new: ServerStatus) {
        let mut status = self.status.lock();
        new.succeed(&status);
        if *status != new {
            *status = new;
            drop(status);
            self.context.announce();
        }
    }
}
