//! Telling a server that keeps dying from one that has died once. No I/O.

use std::time::{Duration, Instant};

/// Two processes in a row that end by themselves within this time make a crash loop.
pub const SHORT_LIFE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct CrashLoop {
    /// How many processes in a row have had a [`SHORT_LIFE`].
    short_lives: u32,
    last_life: Duration,
}

impl CrashLoop {
    /// A process has ended by itself after this long.
    pub fn died(&mut self, life: Duration) {
        if life >= SHORT_LIFE {
            return self.clear();
        }
        self.short_lives += 1;
        self.last_life = life;
    }

    pub fn clear(&mut self) {
        *self = Self::default();
    }

    pub fn is_looping(&self) -> bool {
        self.short_lives >= 2
    }

    /// In a crash loop, the time at which a process that has run `since` then will have clearly outlived
    /// the last. Until then it doesn't count as running.
    pub fn probation_until(&self, since: Instant) -> Option<Instant> {
        let until = since + self.last_life * 2 + Duration::from_secs(1);
        self.is_looping().then_some(until)
    }
}
