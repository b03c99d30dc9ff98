//! How long to wait before dialling again.

use std::time::Duration;

/// Waits that double up to a limit.
pub struct Backoff {
    first: Duration,
    longest: Duration,
    next: Duration,
}

impl Backoff {
    /// After a failure to connect.
    pub const USUAL: Self = Self::new(Duration::from_secs(1), Duration::from_secs(30));
    /// After a refusal.
    pub const REFUSED: Self = Self::new(Duration::from_secs(30), Duration::from_secs(3600));
    /// While the gateway lets new calls wait for us.
    pub const SHORT_DROP: Self = Self::new(Duration::from_millis(125), Duration::from_secs(1));
    /// From then on, while it keeps the calls that were in flight.
    pub const LONG_DROP: Self = Self::new(Duration::from_secs(2), Duration::from_secs(4));

    const fn new(first: Duration, longest: Duration) -> Self {
        Self {
            first,
            longest,
            next: first,
        }
    }

    /// `random`, from 0 to 1, moves the wait by up to a quarter either way, so that the devices of a
    /// backend that restarts don't all return at once.
    pub fn next_wait(&mut self, random: f64) -> Duration {
        let wait = self.next;
        self.next = self.longest.min(2 * wait);
        wait.mul_f64(0.75 + random / 2.0)
    }

    pub fn reset(&mut self) {
        self.next = self.first;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_double_to_thirty_seconds_with_a_quarter_of_jitter() {
        let mut backoff = Backoff::USUAL;
        for seconds in [1, 2, 4, 8, 16, 30, 30] {
            assert_eq!(backoff.next_wait(0.5), Duration::from_secs(seconds));
        }
        assert_eq!(backoff.next_wait(0.0).as_millis(), 22_500);
        assert_eq!(backoff.next_wait(1.0).as_millis(), 37_500);
        backoff.reset();
        assert_eq!(backoff.next_wait(0.5), Duration::from_secs(1));
    }
}
