//! How long to wait before dialling again.

use std::time::Duration;

#[derive(Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    /// Doubles from 1 s to 30 s, give or take a quarter, so that devices don't all return at once.
    /// `chance` is from 0 to 1.
    pub fn next(&mut self, chance: f64) -> Duration {
        let seconds = 30.min(1 << self.failures);
        self.failures = 5.min(self.failures + 1);
        Duration::from_secs(seconds).mul_f64(0.75 + chance / 2.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_double_to_thirty_seconds_with_a_quarter_of_jitter() {
        let mut backoff = Backoff::default();
        assert_eq!(
            [(); 7].map(|()| backoff.next(0.5).as_secs()),
            [1, 2, 4, 8, 16, 30, 30]
        );
        assert_eq!(
            [0.0, 1.0].map(|chance| backoff.next(chance).as_millis()),
            [22_500, 37_500]
        );
    }
}
