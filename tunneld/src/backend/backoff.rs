//! How long to wait before dialling again.

use std::time::Duration;

const FIRST: Duration = Duration::from_secs(1);
const LONGEST: Duration = Duration::from_secs(30);

/// Waits that double from 1 s to 30 s.
pub struct Backoff {
    next: Duration,
}

impl Default for Backoff {
    fn default() -> Self {
        Self { next: FIRST }
    }
}

impl Backoff {
    /// `random`, from 0 to 1, moves the wait by up to a quarter either way, so that the devices of a
    /// backend that restarts don't all return at once.
    pub fn next_wait(&mut self, random: f64) -> Duration {
        let wait = self.next;
        self.next = LONGEST.min(2 * wait);
        wait.mul_f64(0.75 + random / 2.0)
    }

    pub fn reset(&mut self) {
        self.next = FIRST;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_double_to_thirty_seconds_with_a_quarter_of_jitter() {
        let mut backoff = Backoff::default();
        for seconds in [1, 2, 4, 8, 16, 30, 30] {
            assert_eq!(backoff.next_wait(0.5), Duration::from_secs(seconds));
        }
        assert_eq!(backoff.next_wait(0.0).as_millis(), 22_500);
        assert_eq!(backoff.next_wait(1.0).as_millis(), 37_500);
        backoff.reset();
        assert_eq!(backoff.next_wait(0.5), FIRST);
    }
}
