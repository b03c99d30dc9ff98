//! Noticing that a device has gone silent. The rules are in `broker_liveness`, and this is their
//! timer.

use broker_liveness::{Traffic, Verdict, Watchdog};

/// The traffic on one device's socket. A device in this process has none, and can't go silent.
pub struct Activity(pub Option<Traffic>);

impl Activity {
    /// Completes when the device is taken for gone. `ping` must send it something.
    pub async fn silence(&self, ping: impl Fn()) {
        let Some(traffic) = &self.0 else {
            return std::future::pending().await;
        };
        let mut watchdog = Watchdog::default();
        loop {
            tokio::time::sleep(Watchdog::INTERVAL).await;
            match watchdog.check(traffic.last_life(), traffic.take_wrote()) {
                Verdict::Wait => {}
                Verdict::Ping => ping(),
                Verdict::GiveUp => return,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::time::Duration;

    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::time::{Instant, sleep};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_trickle_is_life_and_is_answered_but_our_own_writes_are_not_life() {
        let socket_traffic = Traffic::default();
        let activity = Activity(Some(socket_traffic.clone()));
        let (ours, mut theirs) = tokio::io::duplex(1024);
        let mut ours = socket_traffic.watch(ours);
        let reassured = Cell::new(0);
        let start = Instant::now();
        let traffic = async {
            for _ in 0..100 {
                theirs.write_u8(0).await.unwrap();
                ours.read_u8().await.unwrap();
                sleep(Duration::from_secs(1)).await;
            }
            loop {
                ours.write_u8(0).await.unwrap();
                sleep(Duration::from_secs(1)).await;
            }
        };
        tokio::select! {
            () = traffic => {}
            () = activity.silence(|| reassured.set(reassured.get() + 1)) => {}
        }
        assert_eq!((reassured.get(), start.elapsed().as_secs()), (15, 152));
    }
}
