//! The gateway's end: when to ping a device, and when to take it for gone.

use std::time::{Duration, Instant};

/// A device is gone after this many checks in a row find no life. Counting checks, and not time,
/// keeps a gateway that was itself stalled from dropping every device before it has read their bytes.
pub(crate) const SILENT_CHECKS: u32 = 6;
/// The protocol lets a device ping rarely or never. So from this many on, each check pings it.
const QUIET_CHECKS: u32 = 3;

/// What the gateway should do after a check.
#[derive(Debug, PartialEq)]
pub enum Verdict {
    Wait,
    /// Send a ping. While a large frame trickles in, the device's own pings wait behind it and get
    /// no answer, so only the gateway knows that the connection is alive.
    Ping,
    /// Drop the connection.
    GiveUp,
}

/// Judges one connection by regular checks of its [`Traffic`](crate::Traffic). It does no I/O.
#[derive(Default)]
pub struct Watchdog {
    /// The latest sign of life that a check has seen. The first check always finds one, since the
    /// device has only just connected.
    last_life: Option<Instant>,
    silent_checks: u32,
}

impl Watchdog {
    /// How long to wait before each check.
    pub const INTERVAL: Duration = Duration::from_secs(8);

    /// `wrote` is whether the gateway has written anything since the last check.
    pub fn check(&mut self, last_life: Instant, wrote: bool) -> Verdict {
        if self.last_life != Some(last_life) {
            self.last_life = Some(last_life);
            self.silent_checks = 0;
            return if wrote { Verdict::Wait } else { Verdict::Ping };
        }
        self.silent_checks += 1;
        match self.silent_checks {
            ..QUIET_CHECKS => Verdict::Wait,
            QUIET_CHECKS..SILENT_CHECKS => Verdict::Ping,
            SILENT_CHECKS.. => Verdict::GiveUp,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_pings_only_a_device_that_sends_and_has_been_sent_nothing() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut watchdog = Watchdog::default();
        assert_eq!(watchdog.check(at(1), true), Verdict::Wait);
        assert_eq!(watchdog.check(at(9), false), Verdict::Ping);
        assert_eq!(watchdog.check(at(9), false), Verdict::Wait);
    }

    #[test]
    fn it_pings_a_quiet_device_and_gives_up_at_the_sixth_silent_check_in_a_row() {
        let start = Instant::now();
        let later = start + Duration::from_secs(49);
        let mut watchdog = Watchdog::default();
        for last_life in [start, later] {
            for expected in [Verdict::Wait, Verdict::Ping] {
                for _ in 0..3 {
                    assert_eq!(watchdog.check(last_life, true), expected);
                }
            }
        }
        assert_eq!(watchdog.check(later, true), Verdict::GiveUp);
    }
}
