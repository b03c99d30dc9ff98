//! Sending text frames, to a backend without the `resume` extension. There are two ways to:
//!
//! - [`Plain::lock`] is for servers' output. Senders take turns, and each waits while the socket is
//!   full, so that a slow link holds output back in the servers' pipes and not in our memory.
//! - [`Plain::post`] is for small frames from code that must not wait.
//!
//! While there is no connection, whatever is sent either way is dropped.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::convert::Infallible;

use broker_schema::Control;
use bytes::{Bytes, BytesMut};
use futures_util::stream::SplitSink;
use futures_util::{Sink, SinkExt, Stream};
use tokio::sync::{Mutex, MutexGuard, Notify};
use tokio_tungstenite::tungstenite::protocol::frame::Frame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{Data, OpCode};
use tokio_tungstenite::tungstenite::{Error, Message};

/// The WebSocket to the backend, or what stands in for it.
pub type Socket = Box<dyn Messages>;

pub trait Messages:
    Stream<Item = Result<Message, Error>> + Sink<Message, Error = Error> + Unpin
{
}

impl<T> Messages for T where
    T: Stream<Item = Result<Message, Error>> + Sink<Message, Error = Error> + Unpin
{
}

/// A longer message goes out in WebSocket fragments. Whole, it would be copied three times outside the
/// cache, and tungstenite would move all that is left of it after each partial write.
const FRAGMENT: usize = 256 << 10;
/// A backend that provokes this many bytes of answers without reading them gets no more of them.
pub const MAX_POSTED: usize = 16 << 20;

/// The sending half of whichever connection there is.
#[derive(Default)]
pub struct Plain {
    writer: Mutex<Writer>,
    posted: RefCell<VecDeque<String>>,
    /// The size of what has been posted and not yet written, which includes what is being written.
    posted_bytes: Cell<usize>,
    has_posted: Notify,
}

impl Plain {
    /// Begins to use a new connection, on which `hello` is the first frame.
    pub async fn connect(&self, sink: SplitSink<Socket, Message>, hello: &Control) {
        let mut writer = self.lock().await;
        writer.sink = Some(sink);
        self.posted.borrow_mut().clear();
        self.posted_bytes.set(0);
        writer.feed_text(hello.to_json()).await;
        writer.flush().await;
    }

    /// Shut the socket down first. A sender that waits for room in it would never give up the lock.
    pub async fn disconnect(&self) {
        self.lock().await.sink = None;
    }

    /// Waits for a turn to write. Turns are given in the order in which they were asked for.
    pub async fn lock(&self) -> MutexGuard<'_, Writer> {
        self.writer.lock().await
    }

    /// Queues a frame for [`send_posted`](Self::send_posted). The code that reads the socket uses
    /// this: if it waited to write while the backend did the same, neither would ever read again.
    pub fn post(&self, frame: &Control) {
        if self.posted_bytes.get() < MAX_POSTED {
            let text = frame.to_json();
            self.posted_bytes.update(|bytes| bytes + text.len());
            self.posted.borrow_mut().push_back(text);
            self.has_posted.notify_one();
        }
    }

    /// Sends what is posted, for as long as it is polled.
    pub async fn send_posted(&self) -> Infallible {
        loop {
            self.has_posted.notified().await;
            let mut writer = self.lock().await;
            for text in self.posted.take() {
                let size = text.len();
                writer.feed_text(text).await;
                self.posted_bytes.update(|bytes| bytes - size);
            }
            writer.flush().await;
        }
    }
}

/// Writes messages to the socket. After an error it has no socket: the reading half sees the same
/// failure, and ends the connection.
#[derive(Default)]
pub struct Writer {
    pub sink: Option<SplitSink<Socket, Message>>,
    /// The fragment that is being filled. It is kept for its allocation.
    fragment: BytesMut,
}

impl Writer {
    /// As [`feed`](Self::feed), for a small message, which needs no fragments.
    async fn feed_text(&mut self, text: String) {
        if let Some(sink) = &mut self.sink
            && sink.feed(Message::text(text)).await.is_err()
        {
            self.sink = None;
        }
    }

    /// Queues one text message, made of `parts` joined. Only [`flush`](Self::flush) is sure to send it.
    pub async fn feed(&mut self, parts: &[Bytes]) {
        if self.try_feed(parts).await.is_err() {
            self.sink = None;
        }
    }

    async fn try_feed(&mut self, parts: &[Bytes]) -> Result<(), Error> {
        let Some(sink) = &mut self.sink else {
            return Ok(());
        };
        let mut remaining: usize = parts.iter().map(Bytes::len).sum();
        let mut opcode = OpCode::Data(Data::Text);
        self.fragment.clear();
        for mut part in parts.iter().map(Bytes::as_ref) {
            while !part.is_empty() {
                let room = FRAGMENT - self.fragment.len();
                let (now, later) = part.split_at(part.len().min(room));
                self.fragment.reserve(remaining.min(room));
                self.fragment.extend_from_slice(now);
                part = later;
                remaining -= now.len();

                let is_final = remaining == 0;
                if is_final || self.fragment.len() == FRAGMENT {
                    let frame = Frame::message(self.fragment.split().freeze(), opcode, is_final);
                    sink.feed(Message::Frame(frame)).await?;
                    opcode = OpCode::Data(Data::Continue);
                }
            }
        }
        Ok(())
    }

    /// Returns whether the kernel took everything, which doesn't show that the backend got it.
    pub async fn flush(&mut self) -> bool {
        if let Some(sink) = &mut self.sink
            && sink.flush().await.is_err()
        {
            self.sink = None;
        }
        self.sink.is_some()
    }
}
