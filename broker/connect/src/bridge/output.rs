//! What is on its way to the client.

use std::io;
use std::sync::Arc;

use broker_mcp::{LineOutlet, Text};
use tokio::io::{AsyncWrite, AsyncWriteExt, BufWriter};
use tokio::sync::{mpsc, watch};

/// With this much unwritten, nothing more is read from the server.
const MAX_BACKLOG: usize = 8 << 20;

pub struct Output {
    /// `None` ends the writer.
    lines: mpsc::UnboundedSender<Option<Text>>,
    /// The bytes that are queued and not yet written.
    backlog: watch::Sender<usize>,
}

impl Output {
    /// The queue, and the future that empties it into `sink`.
    pub fn new(sink: impl AsyncWrite + Unpin) -> (Arc<Self>, impl Future<Output = io::Result<()>>) {
        let (lines, mut queue) = mpsc::unbounded_channel::<Option<Text>>();
        let backlog = watch::Sender::new(0);
        let output = Arc::new(Self {
            lines,
            backlog: backlog.clone(),
        });
        let writer = async move {
            let mut sink = BufWriter::with_capacity(64 << 10, sink);
            while let Some(Some(line)) = queue.recv().await {
                let size = line.size();
                for piece in line.into_pieces() {
                    sink.write_all(&piece).await?;
                }
                if queue.is_empty() {
                    sink.flush().await?;
                }
                backlog.send_modify(|bytes| *bytes -= size);
            }
            sink.flush().await
        };
        (output, writer)
    }

    /// Waits until the backlog is small enough to read more from the server.
    pub async fn room(&self) {
        self.backlog_within(MAX_BACKLOG).await;
    }

    pub async fn drained(&self) {
        self.backlog_within(0).await;
    }

    async fn backlog_within(&self, most: usize) {
        let _ = self
            .backlog
            .subscribe()
            .wait_for(|bytes| *bytes <= most)
            .await;
    }

    /// Ends the writer, once it has written what is queued.
    pub fn close(&self) {
        let _ = self.lines.send(None);
    }
}

impl LineOutlet for Output {
    fn send_line(&self, mut line: Text) {
        line.push("\n");
        self.backlog.send_modify(|bytes| *bytes += line.size());
        let _ = self.lines.send(Some(line));
    }
}
