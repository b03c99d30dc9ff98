//! When the spawner's files may be written next. No I/O.

use std::time::{Duration, Instant};

/// A write takes longer the more servers there are, so the pause after it grows with them. Writing
/// then takes the same share of our time on a device of any size.
const PAUSE_PER_SERVER: Duration = Duration::from_millis(1);
/// How soon a write that failed, as on a full disk, is tried again. It can't be at the next wake-up:
/// an attempt touches a folder that we watch, which wakes us, so we would spin.
const RETRY: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct WriteThrottle {
    pause_until: Option<Instant>,
    /// A write was put off or failed, so we must wake when the pause is over.
    is_behind: bool,
    pub is_failing: bool,
}

impl WriteThrottle {
    pub fn deadline(&self) -> Option<Instant> {
        self.pause_until.filter(|_| self.is_behind)
    }

    /// An urgent write skips the pause, unless writes are failing.
    pub fn permits(&mut self, now: Instant, is_urgent: bool) -> bool {
        let is_paused = self.pause_until.is_some_and(|end| now < end);
        self.is_behind = is_paused && (self.is_failing || !is_urgent);
        !self.is_behind
    }

    pub fn wrote(&mut self, now: Instant, servers: usize) {
        self.pause_until = Some(now + PAUSE_PER_SERVER * servers as u32);
        self.is_behind = false;
        self.is_failing = false;
    }

    pub fn failed(&mut self, now: Instant) {
        self.pause_until = Some(now + RETRY);
        self.is_behind = true;
        self.is_failing = true;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_during_a_pause_is_written_at_its_end_and_an_urgent_one_at_once() {
        let mut throttle = WriteThrottle::default();
        let now = Instant::now();
        throttle.wrote(now, 200);
        assert_eq!(throttle.deadline(), None);
        assert!(!throttle.permits(now, false));
        let end = now + Duration::from_millis(200);
        assert_eq!(throttle.deadline(), Some(end));
        assert!(throttle.permits(now, true) && throttle.permits(end, false));

        throttle.failed(end);
        assert!(!throttle.permits(end, true));
        assert_eq!(throttle.deadline(), Some(end + RETRY));
    }
}
