//! What counts as a sign of life on a socket.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// The record of one socket's traffic, which its clones share. Two things show that the peer lives:
///
/// - A read that completes.
/// - A write that completes after it had to wait. The kernel accepts writes for a dead peer too, but
///   once its buffer is full, only the peer's acknowledgements make room in it.
#[derive(Clone)]
pub struct Traffic(Arc<Record>);

/// Atomics, since it is written for every read and write. Nothing else is published through them,
/// so they need no ordering.
struct Record {
    created: Instant,
    /// Nanoseconds from `created` to the latest sign of life.
    last_life: AtomicU64,
    wrote: AtomicBool,
}

impl Default for Traffic {
    fn default() -> Self {
        Self(Arc::new(Record {
            created: now(),
            last_life: AtomicU64::new(0),
            wrote: AtomicBool::new(false),
        }))
    }
}

impl Traffic {
    /// Records what passes through `stream`. Wrap it below the WebSocket layer, so that the parts of
    /// one long frame count too.
    pub fn watch<S>(&self, stream: S) -> Watched<S> {
        Watched {
            stream,
            traffic: self.clone(),
            was_full: false,
        }
    }

    /// When the peer last showed life or, if it has shown none, when this record was made.
    pub fn last_life(&self) -> Instant {
        self.0.created + Duration::from_nanos(self.0.last_life.load(Ordering::Relaxed))
    }

    /// Whether we have written, or tried to, since the last call.
    pub fn take_wrote(&self) -> bool {
        self.0.wrote.swap(false, Ordering::Relaxed)
    }

    /// For a peer whose bytes come by another way than a watched socket.
    pub fn note_life(&self) {
        // 64 bits of nanoseconds last for 584 years.
        let elapsed = (now() - self.0.created).as_nanos() as u64;
        self.0.last_life.store(elapsed, Ordering::Relaxed);
    }
}

/// The monotonic clock, by way of tokio so that a test can pause it.
fn now() -> Instant {
    tokio::time::Instant::now().into_std()
}

/// A stream that passes everything through, and notes it in a [`Traffic`].
pub struct Watched<S> {
    stream: S,
    traffic: Traffic,
    /// Whether the last write had to wait.
    was_full: bool,
}

impl<S: AsyncRead + Unpin> AsyncRead for Watched<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let poll = Pin::new(&mut self.stream).poll_read(context, buffer);
        if poll.is_ready() {
            self.traffic.note_life();
        }
        poll
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Watched<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let poll = Pin::new(&mut self.stream).poll_write(context, bytes);
        self.traffic.0.wrote.store(true, Ordering::Relaxed);
        if self.was_full && poll.is_ready() {
            self.traffic.note_life();
        }
        self.was_full = poll.is_pending();
        poll
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};
    use tokio::time::{sleep, timeout};

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[tokio::test(start_paused = true)]
    async fn a_read_is_life_once_it_completes() {
        let start = now();
        let traffic = Traffic::default();
        let (ours, mut theirs) = duplex(1);
        let mut ours = traffic.watch(ours);

        sleep(SECOND).await;
        assert!(timeout(SECOND, ours.read_u8()).await.is_err());
        assert_eq!(traffic.last_life(), start);

        theirs.write_u8(0).await.unwrap();
        ours.read_u8().await.unwrap();
        assert_eq!(traffic.last_life(), start + 2 * SECOND);
        assert!(!traffic.take_wrote());
    }

    #[tokio::test(start_paused = true)]
    async fn a_write_is_life_only_if_the_peer_made_room_for_it() {
        let start = now();
        let traffic = Traffic::default();
        let (ours, mut theirs) = duplex(1);
        let mut ours = traffic.watch(ours);

        sleep(SECOND).await;
        ours.write_u8(0).await.unwrap();
        assert!(timeout(SECOND, ours.write_u8(0)).await.is_err());
        assert_eq!(traffic.last_life(), start);
        assert!(traffic.take_wrote());
        assert!(!traffic.take_wrote());

        theirs.read_u8().await.unwrap();
        ours.write_u8(0).await.unwrap();
        assert_eq!(traffic.last_life(), start + 2 * SECOND);
    }
}
