//! The device's end: when to ping, and when to dial again.

use std::time::{Duration, Instant, SystemTime};

pub(crate) const PING_INTERVAL: Duration = Duration::from_secs(15);
pub(crate) const SILENCE_LIMIT: Duration = Duration::from_secs(25);
/// Beats are at most [`PING_INTERVAL`] apart, so the wall clock moves this far only by jumping.
const CLOCK_JUMP: Duration = Duration::from_secs(45);

/// What the device should do next.
#[derive(Debug, PartialEq)]
pub enum Beat {
    /// Send a ping, and ask again.
    Ping,
    /// Ask again at this time.
    SleepUntil(Instant),
    /// Drop the connection.
    GiveUp(Lost),
}

/// Why a connection is taken for lost.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Lost {
    #[error("the clock jumped, as after sleep")]
    ClockJumped,
    #[error("the backend has been silent for {} s", SILENCE_LIMIT.as_secs())]
    Silent,
}

/// The timing of one connection. It does no I/O: the clocks come in as arguments.
pub struct Heartbeat {
    last_ping: Instant,
    /// The wall clock at the last beat.
    last_wall: SystemTime,
}

impl Heartbeat {
    pub fn new(now: Instant, wall: SystemTime) -> Self {
        Self {
            last_ping: now,
            last_wall: wall,
        }
    }

    /// `last_life` is from [`Traffic::last_life`](crate::Traffic::last_life).
    pub fn beat(&mut self, now: Instant, wall: SystemTime, last_life: Instant) -> Beat {
        // The monotonic clock stands still while the machine sleeps, so only the wall clock shows
        // that the backend has long since given this connection up.
        let wall_moved = wall
            .duration_since(self.last_wall)
            .unwrap_or_else(|backwards| backwards.duration());
        self.last_wall = wall;

        let give_up_at = last_life + SILENCE_LIMIT;
        let ping_at = self.last_ping + PING_INTERVAL;
        if wall_moved > CLOCK_JUMP {
            Beat::GiveUp(Lost::ClockJumped)
        } else if now >= give_up_at {
            Beat::GiveUp(Lost::Silent)
        } else if now >= ping_at {
            self.last_ping = now;
            Beat::Ping
        } else {
            Beat::SleepUntil(ping_at.min(give_up_at))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_pings_every_15_s_and_gives_up_after_25_s_of_silence() {
        let start = Instant::now();
        let wall = SystemTime::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut heartbeat = Heartbeat::new(start, wall);
        let mut beat =
            |now, life| heartbeat.beat(at(now), wall + Duration::from_secs(now), at(life));

        assert_eq!(beat(0, 0), Beat::SleepUntil(at(15)));
        assert_eq!(beat(15, 0), Beat::Ping);
        assert_eq!(beat(15, 15), Beat::SleepUntil(at(30)));
        assert_eq!(beat(30, 15), Beat::Ping);
        assert_eq!(beat(30, 15), Beat::SleepUntil(at(40)));
        assert_eq!(beat(40, 15), Beat::GiveUp(Lost::Silent));
    }

    #[test]
    fn a_jump_of_the_wall_clock_either_way_is_sleep() {
        let now = Instant::now();
        let wall = SystemTime::now();
        let jump = Duration::from_secs(46);
        for after in [wall + jump, wall - jump] {
            assert_eq!(
                Heartbeat::new(now, wall).beat(now, after, now),
                Beat::GiveUp(Lost::ClockJumped)
            );
        }
    }
}
