//! Telling a slow connection from a dead one: bytes moving either way count as life.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// Devices ping every 15 s. One is taken for gone after this many looks, this far apart, find no life.
const LOOKS: u32 = 6;
const BETWEEN_LOOKS: Duration = Duration::from_secs(8);

#[derive(Clone, Default)]
pub struct Activity(Arc<Signs>);

/// What has happened since the last look.
#[derive(Default)]
struct Signs {
    life: AtomicBool,
    written: AtomicBool,
}

impl Activity {
    pub fn watch<S>(&self, stream: S) -> Watched<S> {
        Watched {
            stream,
            activity: self.clone(),
            was_full: false,
        }
    }

    /// Completes when the device is taken for gone.
    ///
    /// While a large frame trickles in, the device's pings wait behind it and only we know that the
    /// connection is alive. `reassure` is then called, and must send something.
    pub async fn silence(&self, reassure: impl Fn()) {
        let mut silent = 0;
        while silent < LOOKS {
            tokio::time::sleep(BETWEEN_LOOKS).await;
            let [life, written] =
                [&self.0.life, &self.0.written].map(|sign| sign.swap(false, Ordering::Relaxed));
            if life && !written {
                reassure();
            }
            silent = if life { 0 } else { silent + 1 };
        }
    }
}

pub struct Watched<S> {
    stream: S,
    activity: Activity,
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
            self.activity.0.life.store(true, Ordering::Relaxed);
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
        self.activity.0.written.store(true, Ordering::Relaxed);
        // The kernel takes writes for a dead peer too. Only room in a buffer that was full shows a reader.
        if std::mem::replace(&mut self.was_full, poll.is_pending()) && poll.is_ready() {
            self.activity.0.life.store(true, Ordering::Relaxed);
        }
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
    use std::cell::Cell;

    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::time::{Instant, sleep};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_trickle_is_life_and_is_answered_but_our_own_writes_are_not_life() {
        let (activity, (ours, mut theirs)) = (Activity::default(), tokio::io::duplex(1024));
        let (mut ours, reassured, start) = (activity.watch(ours), Cell::new(0), Instant::now());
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
        assert_eq!((reassured.get(), start.elapsed().as_secs()), (12, 152));
    }
}
