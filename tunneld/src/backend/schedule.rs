//! When to dial again, given how the connections so far have ended. No I/O.

use std::time::{Duration, Instant};

use broker_link::{RESUME_LIMIT, SHORT_DROP};

use super::backoff::Backoff;
use super::disconnect::Recovery;

pub struct Schedule {
    usual: Backoff,
    refused: Backoff,
    short_drop: Backoff,
    long_drop: Backoff,
    /// When the last connection that the backend had greeted came to its end.
    dropped_at: Instant,
}

impl Schedule {
    pub fn new(now: Instant) -> Self {
        Self {
            usual: Backoff::USUAL,
            refused: Backoff::REFUSED,
            short_drop: Backoff::SHORT_DROP,
            long_drop: Backoff::LONG_DROP,
            dropped_at: now,
        }
    }

    /// A connection that the backend had greeted has ended.
    pub fn dropped(&mut self, now: Instant) {
        self.dropped_at = now;
        self.refused.reset();
        self.long_drop.reset();
    }

    /// Whether the gateway has given the link up by now.
    pub fn is_too_late_to_resume(&self, now: Instant) -> bool {
        now - self.dropped_at > RESUME_LIMIT
    }

    /// `random` is from 0 to 1.
    pub fn next_wait(
        &mut self,
        recovery: &Recovery,
        has_link: bool,
        now: Instant,
        random: f64,
    ) -> Duration {
        let backoff = match recovery {
            // Without jitter, since a refusal costs the backend next to nothing.
            Recovery::Refused(_) => return self.refused.next_wait(0.5),
            Recovery::RedialNow => {
                self.usual.reset();
                self.short_drop.reset();
                return Duration::ZERO;
            }
            _ if has_link && now - self.dropped_at < SHORT_DROP => &mut self.short_drop,
            _ if has_link => &mut self.long_drop,
            Recovery::RedialSoon => {
                self.usual.reset();
                &mut self.usual
            }
            Recovery::BackOff => &mut self.usual,
        };
        backoff.next_wait(random)
    }
}

#[cfg(test)]
mod tests {
    use broker_disk::state::ConnectionState;

    use super::*;

    #[test]
    fn a_link_is_redialled_at_once_and_then_often_for_as_long_as_it_can_be_resumed() {
        let start = Instant::now();
        let mut schedule = Schedule::new(start);
        let first = schedule.next_wait(&Recovery::RedialNow, true, start, 1.0);
        assert_eq!(first, Duration::ZERO);
        let mut now = start;
        while !schedule.is_too_late_to_resume(now) {
            let wait = schedule.next_wait(&Recovery::BackOff, true, now, 1.0);
            let limit = if now - start < SHORT_DROP { 1250 } else { 5000 };
            assert!(wait.as_millis() <= limit);
            now += wait;
        }
        assert!(now - start > Duration::from_secs(125));
    }

    #[test]
    fn a_refusal_is_retried_after_30_s_and_then_ever_more_slowly() {
        let now = Instant::now();
        let mut schedule = Schedule::new(now);
        let refused = Recovery::Refused(ConnectionState::NeedsReauth);
        let waits = [(); 9].map(|()| schedule.next_wait(&refused, false, now, 0.0).as_secs());
        assert_eq!(waits, [30, 60, 120, 240, 480, 960, 1920, 3600, 3600]);
    }
}
