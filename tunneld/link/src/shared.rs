//! A [`Link`] that tasks share: some queue frames, one reads the socket, and one writes to it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use broker_liveness::Traffic;
use bytes::Bytes;
use futures_util::{Sink, SinkExt};
use tokio::sync::Notify;
use tokio_tungstenite::tungstenite::Message;

use crate::{Backlog, Lane, Link, ProtocolError};

/// While the link is in use, its connection is checked this often, and probed at every second check.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// It is lost when this many checks in a row find no life, which is 6 to 7 s after the last. Counting
/// checks keeps a process that was itself stalled from blaming the network.
const SILENT_CHECKS: u32 = 6;

pub struct SharedLink {
    link: Mutex<Link>,
    /// Wakes [`Self::write_to`].
    may_send: Notify,
    /// Wakes [`Self::lost`].
    has_traffic: Notify,
    /// Wakes every [`Self::wait_for_room`].
    has_sent: Notify,
    is_closed: AtomicBool,
}

impl SharedLink {
    pub fn new(may_compress: bool) -> Self {
        Self {
            link: Mutex::new(Link::new(may_compress)),
            may_send: Notify::new(),
            has_traffic: Notify::new(),
            has_sent: Notify::new(),
            is_closed: AtomicBool::new(false),
        }
    }

    fn lock(&self) -> MutexGuard<'_, Link> {
        self.link.lock().expect("nothing panics with it locked")
    }

    /// Uses the link, and then has whatever is due sent.
    pub fn with<T>(&self, change: impl FnOnce(&mut Link) -> T) -> T {
        let mut link = self.lock();
        let outcome = change(&mut link);
        if link.wants_to_send() {
            self.may_send.notify_one();
        }
        outcome
    }

    /// See [`Link::receive`].
    pub fn receive(&self, packet: Bytes, frames: &mut Vec<Bytes>) -> Result<(), ProtocolError> {
        self.has_traffic.notify_one();
        self.with(|link| link.receive(packet, Instant::now(), frames))
    }

    /// Writes packets to one connection, and returns only if that fails. `calls` counts the calls that
    /// this end has in flight.
    pub async fn write_to<S: Sink<Message> + Unpin>(
        &self,
        sink: &mut S,
        calls: impl Fn() -> usize,
    ) -> S::Error {
        loop {
            let packet = self.lock().next_packet(Instant::now(), calls() > 0);
            let Some(packet) = packet else {
                self.may_send.notified().await;
                // With several calls in flight, others may be about to queue a frame. Yielding once
                // lets them, so that all go out in one packet.
                if calls() > 1 {
                    tokio::task::yield_now().await;
                }
                continue;
            };
            self.has_traffic.notify_one();
            self.has_sent.notify_waiters();
            if let Err(error) = sink.send(Message::Binary(packet)).await {
                return error;
            }
        }
    }

    /// Completes when the link is in use and its connection has gone silent. An idle link sets no timer,
    /// and is left to the slower pings of `broker_liveness`. A connection in memory has no `traffic`, and is
    /// never lost.
    pub async fn lost(&self, traffic: Option<&Traffic>, calls: impl Fn() -> usize) {
        let Some(traffic) = traffic else {
            return std::future::pending().await;
        };
        let is_in_use = || calls() > 0 || self.lock().is_in_use();
        loop {
            self.has_traffic.notified().await;
            let mut last_life = None;
            let mut silent_checks = 0;
            let mut should_probe = false;
            while is_in_use() {
                if silent_checks == SILENT_CHECKS {
                    return;
                }
                if should_probe {
                    self.with(Link::probe);
                }
                should_probe = !should_probe;
                tokio::time::sleep(CHECK_INTERVAL).await;
                let life = Some(traffic.last_life());
                silent_checks = if life == last_life {
                    silent_checks + 1
                } else {
                    0
                };
                last_life = life;
            }
        }
    }

    /// Waits until `has_room` holds of the lane's backlog, or the link is closed.
    pub async fn wait_for_room(&self, lane: Lane<'_>, has_room: impl Fn(Backlog) -> bool) {
        loop {
            // Made before the look, so that a packet which leaves in between wakes it.
            let has_sent = self.has_sent.notified();
            if self.is_closed() || has_room(self.lock().backlog(lane)) {
                return;
            }
            has_sent.await;
        }
    }

    /// The link won't be resumed. What it holds is dropped.
    pub fn close(&self) {
        self.is_closed.store(true, Ordering::SeqCst);
        *self.lock() = Link::new(false);
        self.has_sent.notify_waiters();
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::SeqCst)
    }
}
