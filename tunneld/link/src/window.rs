//! How many bytes may be unacknowledged on one connection.
//!
//! TCP accepts megabytes that it will take many seconds to deliver, and nothing can pass what it has
//! accepted. So the sender holds data back itself. As in TCP Vegas, the window grows while round trips
//! stay short, and shrinks when a queue somewhere on the path makes them long.

use std::time::{Duration, Instant};

const INITIAL: usize = 64 << 10;
const LEAST: usize = 16 << 10;
/// This also bounds what is kept for replay.
const MOST: usize = 16 << 20;
const LARGEST_PACKET: usize = 256 << 10;
/// A round trip may take twice the shortest one and this much more.
const QUEUE_DELAY: Duration = Duration::from_millis(100);
/// A window that has gone unused for this long says nothing of the network any more.
const STALE: Duration = Duration::from_secs(1);
/// In bytes a second. On a faster network, compressing takes longer than it saves.
const FAST: f64 = 12e6;
/// The first packets of a connection are timed whatever their size, to learn the path's own delay.
const FIRST_SAMPLES: u32 = 4;

pub struct Window {
    size: usize,
    samples: u32,
    shortest: Duration,
    /// The last two round trips. The shorter is believed, so that one stall of the peer changes little.
    latest: [Duration; 2],
    /// When at least half of the window was last in use.
    used_at: Option<Instant>,
}

impl Default for Window {
    fn default() -> Self {
        Self {
            size: INITIAL,
            samples: 0,
            shortest: Duration::MAX,
            latest: [Duration::MAX; 2],
            used_at: None,
        }
    }
}

impl Window {
    pub fn size(&self) -> usize {
        self.size
    }

    pub fn packet_size(&self) -> usize {
        (self.size / 4).min(LARGEST_PACKET)
    }

    /// Whether to time a packet, if `untimed` bytes are in flight behind the last one that was timed.
    pub fn wants_sample(&self, untimed: usize) -> bool {
        self.samples < FIRST_SAMPLES || untimed >= self.size / 4
    }

    /// Whether the network carries data more slowly than it can be compressed.
    pub fn is_bottleneck(&self) -> bool {
        let round_trip = self.latest[0].min(self.latest[1]);
        self.samples > 0 && (self.size as f64) < FAST * round_trip.as_secs_f64()
    }

    /// Call this before sending on a connection that has nothing in flight.
    pub fn restart_if_stale(&mut self, now: Instant) {
        if self.used_at.take_if(|at| now - *at > STALE).is_some() {
            self.size = self.size.min(INITIAL);
        }
    }

    /// A timed packet took `round_trip`. It left with `in_flight` bytes unacknowledged, and its
    /// acknowledgement covers `bytes` of them.
    pub fn sample(&mut self, round_trip: Duration, in_flight: usize, bytes: usize, now: Instant) {
        self.samples = self.samples.saturating_add(1);
        self.shortest = self.shortest.min(round_trip);
        self.latest = [round_trip, self.latest[0]];
        if 2 * in_flight < self.size {
            return;
        }
        self.used_at = Some(now);
        self.size = if round_trip <= 2 * self.shortest + QUEUE_DELAY {
            MOST.min(self.size + bytes)
        } else {
            LEAST.max(self.size.saturating_sub(bytes / 2))
        };
    }
}
