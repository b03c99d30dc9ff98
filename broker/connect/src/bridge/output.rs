//! What is on its way to the client.

use std::io;
use std::sync::{Arc, Mutex};

use broker_mcp::{Message, Outlet, Text};
use tokio::io::{AsyncWrite, AsyncWriteExt, BufWriter};
use tokio::sync::{mpsc, watch};

/// With this much unwritten, nothing more is read from the server.
const MAX_BACKLOG: usize = 8 << 20;

pub struct Output {
    /// `None` ends the writer.
    lines: mpsc::UnboundedSender<Option<Text>>,
    backlog: watch::Sender<usize>,
}

impl Output {
    /// The queue, and the future that empties it into `sink`.
    pub fn new(sink: impl AsyncWrite + Unpin) -> (Arc<Self>, impl Future<Output = io::Result<()>>) {
        let (lines, mut queue) = mpsc::unbounded_channel::<Option<Text>>();
        let backlog = watch::Sender::new(0);
        let output = Arc::new(Self { lines, backlog: backlog.clone() });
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

    pub async fn room(&self) {
        self.backlog_within(MAX_BACKLOG).await;
    }

    pub async fn drained(&self) {
        self.backlog_within(0).await;
    }

    async fn backlog_within(&self, most: usize) {
        let _ = self.backlog.subscribe().wait_for(|bytes| *bytes <= most).await;
    }

    pub fn close(&self) {
        let _ = self.lines.send(None);
    }

    fn push(&self, mut line: Text) {
        line.push("\n");
        self.backlog.send_modify(|bytes| *bytes += line.size());
        let _ = self.lines.send(Some(line));
    }
}

impl Outlet for Output {
    fn send(&self, message: Message) {
        self.push(message.to_text());
    }
}

/// The answers to one batch, which are written together once the last of its requests is done.
pub struct Batch {
    output: Arc<Output>,
    answers: Mutex<Vec<Message>>,
}

impl Batch {
    pub fn new(output: Arc<Output>) -> Self {
        Self { output, answers: Mutex::default() }
    }
}

impl Outlet for Batch {
    fn send(&self, message: Message) {
        match message {
            Message::Response { .. } => self.answers.lock().unwrap().push(message),
            other => self.output.send(other),
        }
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        let answers = std::mem::take(&mut *self.answers.lock().unwrap());
        if let Some((first, rest)) = answers.split_first() {
            let mut line = Text::new("[");
            first.write(&mut line);
            for answer in rest {
                line.push(",");
                answer.write(&mut line);
            }
            line.push("]");
            self.output.push(line);
        }
    }
}
