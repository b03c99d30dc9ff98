//! How long to wait before a server that has failed is asked for again.

use std::time::Duration;

use tokio::time::Instant;

const FIRST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// The last wait, and when it ended.
#[derive(Default)]
pub struct Backoff(Option<(Duration, Instant)>);

impl Backoff {
    /// It doubles with each failure, and begins anew after a long time without one.
    pub fn next_wait(&mut self) -> Duration {
        let wait = match self.0 {
            Some((last, ended)) if ended.elapsed() < LONGEST_WAIT => LONGEST_WAIT.min(2 * last),
            _ => FIRST_WAIT,
        };
        self.0 = Some((wait, Instant::now() + wait));
        wait
    }
}
