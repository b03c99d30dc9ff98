//! Whether the connection is alive: what counts as life, and when to ping or give up.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::{Duration, Instant, SystemTime};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

const PING: Duration = Duration::from_secs(15);
const SILENCE: Duration = Duration::from_secs(25);
const JUMP: Duration = Duration::from_secs(45);

#[derive(Debug, PartialEq)]
pub enum Beat {
    Ping,
    SleepUntil(Instant),
    Dead(&'static str),
}

/// No I/O: the clocks come in as arguments.
pub struct Heartbeat {
    pinged: Instant,
    wall: SystemTime,
}

impl Heartbeat {
    pub fn new(now: Instant, wall: SystemTime) -> Self {
        Self { pinged: now, wall }
    }

    pub fn beat(&mut self, now: Instant, wall: SystemTime, last_life: Instant) -> Beat {
        // The monotonic clock stands still while the machine sleeps.
        let moved = wall
            .duration_since(std::mem::replace(&mut self.wall, wall))
            .unwrap_or_else(|back| back.duration());
        if moved > JUMP {
            Beat::Dead("the clock jumped, as after sleep")
        } else if now >= last_life + SILENCE {
            Beat::Dead("the backend has been silent for 25 s")
        } else if now >= self.pinged + PING {
            self.pinged = now;
            Beat::Ping
        } else {
            Beat::SleepUntil((self.pinged + PING).min(last_life + SILENCE))
        }
    }
}

/// When bytes last moved.
#[derive(Clone)]
pub struct Life(Arc<Mutex<Instant>>);

impl Life {
    pub fn new() -> Self {
        Self(Arc::new(Instant::now().into()))
    }

    pub fn last(&self) -> Instant {
        *self.0.lock().expect("nothing panics under this lock")
    }

    fn mark(&self) {
        *self.0.lock().expect("nothing panics under this lock") = Instant::now();
    }
}

/// A socket that notes life below TLS and WebSocket framing, so that one long frame shows it too.
pub struct Metered {
    socket: TcpStream,
    life: Life,
    /// A write proves that the peer takes bytes only if the kernel had run out of room for them.
    was_full: bool,
}

impl Metered {
    pub fn new(socket: TcpStream, life: Life) -> Self {
        Self {
            socket,
            life,
            was_full: false,
        }
    }
}

impl AsyncRead for Metered {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let outcome = Pin::new(&mut self.socket).poll_read(context, buffer);
        if outcome.is_ready() {
            self.life.mark();
        }
        outcome
    }
}

impl AsyncWrite for Metered {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let outcome = Pin::new(&mut self.socket).poll_write(context, bytes);
        if std::mem::replace(&mut self.was_full, outcome.is_pending()) && outcome.is_ready() {
            self.life.mark();
        }
        outcome
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_pings_every_15_s_and_gives_up_after_25_s_of_silence() {
        let (start, wall) = (Instant::now(), SystemTime::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut heartbeat = Heartbeat::new(start, wall);
        let mut beat =
            |now, life| heartbeat.beat(at(now), wall + Duration::from_secs(now), at(life));
        assert_eq!(
            [beat(0, 0), beat(15, 0), beat(15, 15)],
            [
                Beat::SleepUntil(at(15)),
                Beat::Ping,
                Beat::SleepUntil(at(30))
            ]
        );
        assert_eq!(
            [beat(30, 15), beat(30, 15)],
            [Beat::Ping, Beat::SleepUntil(at(40))]
        );
        assert!(matches!(beat(40, 15), Beat::Dead(_)));
    }

    #[test]
    fn a_jump_of_the_wall_clock_either_way_is_sleep() {
        let (now, wall, jump) = (Instant::now(), SystemTime::now(), Duration::from_secs(46));
        for after in [wall + jump, wall - jump] {
            assert_eq!(
                Heartbeat::new(now, wall).beat(now, after, now),
                Beat::Dead("the clock jumped, as after sleep")
            );
        }
    }
}
