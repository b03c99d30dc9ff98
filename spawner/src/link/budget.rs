//! A token bucket that bounds how much work tunneld can cause. No I/O.
//!
//! When it is empty we stop reading, and tunneld waits.

use std::time::{Duration, Instant};

/// Enough for a full device's servers to be asked for and started at once.
const CAPACITY: f64 = 8192.0;
const PER_SECOND: f64 = 400.0;
/// An empty bucket is left to gain this much, so that a flood doesn't wake us for each request.
const RESUME_AT: f64 = 16.0;

#[derive(Clone, Copy)]
pub enum Cost {
    Request = 1,
    /// Starting a process, or writing a file to disk.
    Heavy = 20,
}

pub struct Budget {
    /// Negative after work that had to be finished although the bucket was empty.
    tokens: f64,
    refilled_at: Instant,
}

impl Budget {
    pub fn full(now: Instant) -> Self {
        Self {
            tokens: CAPACITY,
            refilled_at: now,
        }
    }

    pub fn refill(&mut self, now: Instant) {
        let gained = (now - self.refilled_at).as_secs_f64() * PER_SECOND;
        self.tokens = CAPACITY.min(self.tokens + gained);
        self.refilled_at = now;
    }

    pub fn spend(&mut self, cost: Cost, times: u32) {
        self.tokens -= f64::from(cost as u32 * times);
    }

    pub fn is_empty(&self) -> bool {
        self.tokens <= 0.0
    }

    /// When to look again, if the bucket is empty.
    pub fn deadline(&self) -> Option<Instant> {
        let wait = || Duration::from_secs_f64((RESUME_AT - self.tokens) / PER_SECOND);
        self.is_empty().then(|| self.refilled_at + wait())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_followed_by_a_wait_and_idling_saves_up_no_more_than_one() {
        let now = Instant::now();
        let mut budget = Budget::full(now);
        let later = now + Duration::from_secs(3600);
        budget.refill(later);
        budget.spend(Cost::Request, 8191);
        assert_eq!(budget.deadline(), None);
        budget.spend(Cost::Heavy, 1);
        let resume = budget.deadline().unwrap();
        assert_eq!((resume - later).as_millis(), 87);
        budget.refill(resume);
        assert!(!budget.is_empty());
    }
}
