//! Noticing a server that runs but has stopped answering.
//!
//! Silence alone shows nothing: a server may be idle, or busy with one long call that keeps it from
//! answering even a ping. So the clock starts only when a call has timed out or been cancelled, and a
//! server is never called stuck while a client still waits for it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use super::Upstream;
use crate::{Message, Method, Object};

/// A server that says anything within this long of an abandoned call needs no ping.
const BEFORE_PING: Duration = Duration::from_secs(5);
const SILENCE_LIMIT: Duration = Duration::from_secs(120);
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Silence {
    has_heard: AtomicBool,
    /// Whether a call has been abandoned since the server was last heard.
    is_suspected: AtomicBool,
    abandoned: Notify,
}

impl Silence {
    /// The server has sent something, or has been replaced.
    pub fn heard(&self) {
        self.has_heard.store(true, Ordering::Relaxed);
        self.is_suspected.store(false, Ordering::Relaxed);
    }

    pub fn call_abandoned(&self) {
        self.is_suspected.store(true, Ordering::Relaxed);
        self.abandoned.notify_one();
    }
}

impl Upstream {
    /// Completes when the server has sent nothing for 120 s since a call was abandoned, although it was
    /// pinged, and no client waits for it. While `is_reachable` is false the time starts anew.
    pub async fn stuck(&self, is_reachable: impl Fn() -> bool) {
        loop {
            while !self.silence.is_suspected.load(Ordering::Relaxed) {
                self.silence.abandoned.notified().await;
            }
            self.silence.has_heard.store(false, Ordering::Relaxed);
            if self.stays_silent(&is_reachable).await {
                return;
            }
        }
    }

    async fn stays_silent(&self, is_reachable: impl Fn() -> bool) -> bool {
        let has_heard = || self.silence.has_heard.load(Ordering::Relaxed);
        let mut since = Instant::now();
        sleep(BEFORE_PING).await;
        if has_heard() {
            return false;
        }
        self.ping();
        loop {
            // The end of the last wanted call wakes this at once, before the next one can begin.
            let _ = timeout(CHECK_INTERVAL, self.silence.abandoned.notified()).await;
            if has_heard() {
                return false;
            }
            if !is_reachable() {
                since = Instant::now();
            }
            if since.elapsed() >= SILENCE_LIMIT && !self.state.lock().calls.has_wanted_calls() {
                self.silence.heard();
                return self.handshake().is_some();
            }
        }
    }

    /// Any answer will do, even the error of a revision that has no `ping`.
    fn ping(&self) {
        let mut state = self.state.lock();
        if self.handshake().is_some() {
            let (_, id) = state.calls.new_id();
            let _ = self.wire.send(Message::Request {
                id,
                method: Method::Ping,
                params: Object::new(),
            });
        }
    }
}
