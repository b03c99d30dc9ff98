//! Whether this process can serve: the state of the services that it needs, and the order to stop.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::cluster::Cluster;

/// After the order to stop, calls are still admitted for this long. A connection that was accepted
/// just before the listener closed needs that time for its request to arrive.
pub const LAST_REQUEST: Duration = Duration::from_millis(100);

/// What is known of revocations is trusted for this long after the database last confirmed it.
const TRUSTED_FOR: Duration = Duration::from_secs(4);
/// A process that was frozen has missed its polls, and is given this long to make the next.
const NEXT_POLL: Duration = Duration::from_millis(700);

pub struct Health {
    /// Cancelled when the gateway begins to stop. Every layer watches this one token.
    pub stop: CancellationToken,
    /// Set at the order to stop, which `--stop-delay` puts some time before `stop`.
    leaving: AtomicBool,
    database_fault: Mutex<Option<&'static str>>,
    cluster: Option<Arc<Cluster>>,
    start: Instant,
    /// In milliseconds from `start`. There is no limit until polling has begun.
    trusted_until: AtomicU64,
    confirmations: Notify,
    lapses: Notify,
}

impl Health {
    pub fn new(cluster: Option<Arc<Cluster>>) -> Self {
        Self {
            stop: CancellationToken::new(),
            leaving: false.into(),
            database_fault: None.into(),
            cluster,
            start: Instant::now(),
            trusted_until: u64::MAX.into(),
            confirmations: Notify::new(),
            lapses: Notify::new(),
        }
    }

    pub fn set_leaving(&self) {
        self.leaving.store(true, Ordering::Relaxed);
    }

    pub fn set_database_fault(&self, fault: Option<&'static str>) {
        *self.database_fault.lock() = fault;
    }

    /// Says that every edit made before `at` has been applied here.
    pub fn confirm(&self, at: Instant) {
        let until = at.duration_since(self.start) + TRUSTED_FOR;
        self.trusted_until
            .store(until.as_millis() as u64, Ordering::Release);
        self.confirmations.notify_waiters();
    }

    fn trust_left(&self) -> Duration {
        let until = Duration::from_millis(self.trusted_until.load(Ordering::Acquire));
        until.saturating_sub(self.start.elapsed())
    }

    /// False if a token may have been revoked without this process knowing.
    pub async fn knows_revocations(&self) -> bool {
        if !self.trust_left().is_zero() {
            return true;
        }
        // Boxed, so that the timer is not part of every request's future.
        let _ = Box::pin(timeout(NEXT_POLL, self.confirmations.notified())).await;
        !self.trust_left().is_zero()
    }

    /// Completes when [`Self::knows_revocations`] next fails. Open streams end then.
    pub async fn lapsed(&self) {
        self.lapses.notified().await;
    }

    /// Drives [`Self::lapsed`] for ever, with one timer for all streams.
    pub async fn announce_lapses(self: Arc<Self>) {
        loop {
            // A confirmation can also shorten the time: `EditFeed::follow` confirms a minute ahead
            // while it waits for the bell, and takes that back when the bell rings.
            let confirmed = self.confirmations.notified();
            if timeout(self.trust_left(), confirmed).await.is_err()
                && !self.knows_revocations().await
            {
                self.lapses.notify_waiters();
            }
        }
    }

    pub fn stopping(&self) -> Option<&'static str> {
        let stopping = self.leaving.load(Ordering::Relaxed) || self.stop.is_cancelled();
        stopping.then_some("the gateway is stopping")
    }

    pub fn database_outage(&self) -> Option<&'static str> {
        let silent = self.trust_left().is_zero();
        let fault = *self.database_fault.lock();
        fault.or(silent.then_some("the database doesn't answer"))
    }

    /// Why nobody new can be let in, if that is so.
    pub fn unready(&self) -> Option<&'static str> {
        self.stopping().or_else(|| self.outage())
    }

    /// Which of the services that the gateway needs is down. Stopping is no outage: calls still
    /// run.
    pub fn outage(&self) -> Option<&'static str> {
        self.database_outage()
            .or_else(|| self.cluster.as_ref()?.outage())
    }
}
