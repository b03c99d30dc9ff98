//! Telling a slow connection from a dead one: bytes moving either way count as life.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// Devices ping every 15 s. One is taken for gone after this many looks, this far apart, find no life.
const LOOKS: u32 = 3;
const BETWEEN_LOOKS: Duration = Duration::from_secs(12);

#[derive(Clone, Default)]
pub struct Activity(Arc<AtomicBool>);

impl Activity {
    pub fn watch<S>(&self, stream: S) -> Watched<S> {
        Watched { stream, activity: self.clone(), was_full: false }
    }

    pub async fn silence(&self) {
        let mut silent = 0;
        while silent < LOOKS {
            tokio::time::sleep(BETWEEN_LOOKS).await;
            silent = if self.0.swap(false, Ordering::Relaxed) { 0 } else { silent + 1 };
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
            self.activity.0.store(true, Ordering::Relaxed);
        }
        poll
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Watched<S> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let poll = Pin::new(&mut self.stream).poll_write(context, bytes);
        // The kernel takes writes for a dead peer too. Only room in a buffer that was full shows a reader.
        if std::mem::replace(&mut self.was_full, poll.is_pending()) && poll.is_ready() {
            self.activity.0.store(true, Ordering::Relaxed);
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
