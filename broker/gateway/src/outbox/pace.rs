//! Slowing a credential whose requests cost much and achieve nothing.
//!
//! Each refusal, and each write of a session, adds to a debt of time, which runs down by itself. A
//! request waits while the debt is over [`BURST`]. Calls that are served add nothing.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

const BURST: Duration = Duration::from_secs(10);

pub struct Pace {
    start: Instant,
    /// When the debt will have run down, in microseconds from `start`.
    paid_at: AtomicU64,
}

impl Default for Pace {
    fn default() -> Self {
        Self {
            start: Instant::now(),
            paid_at: 0.into(),
        }
    }
}

impl Pace {
    /// In the long run that allows 200 refusals a second, or 16 MiB of refused bodies.
    pub fn count_refusal(&self, bytes: usize) {
        self.add(5_000 + bytes as u64 / 16);
    }

    /// In the long run that allows 100 sessions a second, or 250 KB of their settings.
    pub fn count_session_write(&self, bytes: usize) {
        self.add(10_000 + 4 * bytes as u64);
    }

    fn add(&self, micros: u64) {
        let now = self.start.elapsed().as_micros() as u64;
        self.paid_at.fetch_max(now, Relaxed);
        self.paid_at.fetch_add(micros, Relaxed);
    }

    /// How long the next request has to wait.
    pub fn wait(&self) -> Duration {
        let paid_at = Duration::from_micros(self.paid_at.load(Relaxed));
        if paid_at.is_zero() {
            return Duration::ZERO;
        }
        paid_at.saturating_sub(self.start.elapsed() + BURST)
    }
}
