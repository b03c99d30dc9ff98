//! Sending to the backend. Senders take turns, and each waits while the socket is full, so that a slow
//! link holds output back in the servers' pipes and not in our memory.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;

use broker_dial::Stream;
use broker_schema::{Control, ErrorCode, RequestId, TunnelError};
use bytes::BytesMut;
use futures_util::SinkExt;
use futures_util::stream::SplitSink;
use tokio::sync::{Mutex, MutexGuard, Notify};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::frame::Frame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{Data, OpCode};
use tokio_tungstenite::tungstenite::{Error, Message};

pub type Socket = WebSocketStream<Box<dyn Stream>>;

/// A longer message goes out in fragments. Whole, it would be copied three times outside the cache,
/// and tungstenite would move all that is left of it after each partial write.
const FRAGMENT: usize = 256 << 10;
/// A backend that provokes this many bytes of answers without reading them gets no more of them.
const MAX_POSTED: usize = 16 << 20;

#[derive(Default)]
pub struct Writer {
    sink: Option<SplitSink<Socket, Message>>,
    fragment: BytesMut,
}

#[derive(Default)]
pub struct Uplink {
    writer: Mutex<Writer>,
    posted: RefCell<VecDeque<String>>,
    posted_bytes: Cell<usize>,
    wake: Notify,
}

impl Uplink {
    pub async fn connect(&self, sink: SplitSink<Socket, Message>, hello: &Control) {
        let mut writer = self.turn().await;
        writer.sink = Some(sink);
        self.posted.take();
        self.posted_bytes.set(0);
        writer.feed(&[hello.to_json().as_bytes()]).await;
        writer.flush().await;
    }

    /// The socket must have been shut down, or a sender could be stuck on it.
    pub async fn disconnect(&self) {
        self.turn().await.sink = None;
    }

    pub async fn turn(&self) -> MutexGuard<'_, Writer> {
        self.writer.lock().await
    }

    /// For the reading side, which must never wait for the socket: the backend may be waiting for it.
    pub fn post(&self, frame: &Control) {
        let text = frame.to_json();
        if self.posted_bytes.get() < MAX_POSTED {
            self.posted_bytes.update(|bytes| bytes + text.len());
            self.posted.borrow_mut().push_back(text);
            self.wake.notify_one();
        }
    }

    /// Sends what is posted, for as long as it is polled.
    pub async fn deliver(&self) {
        loop {
            self.wake.notified().await;
            let mut writer = self.turn().await;
            for text in self.posted.take() {
                writer.feed(&[text.as_bytes()]).await;
                self.posted_bytes.update(|bytes| bytes - text.len());
            }
            writer.flush().await;
        }
    }
}

impl Writer {
    /// Queues one text message made of `parts`. Without a connection it is dropped.
    pub async fn feed(&mut self, parts: &[&[u8]]) {
        if self.try_feed(parts).await.is_err() {
            self.sink = None;
        }
    }

    async fn try_feed(&mut self, parts: &[&[u8]]) -> Result<(), Error> {
        let Some(sink) = &mut self.sink else {
            return Ok(());
        };
        let (mut left, mut kind) = (
            parts.iter().map(|part| part.len()).sum::<usize>(),
            Data::Text,
        );
        self.fragment.clear();
        for mut part in parts.iter().copied() {
            while !part.is_empty() {
                self.fragment
                    .reserve(left.min(FRAGMENT - self.fragment.len()));
                let (now, later) = part.split_at(part.len().min(FRAGMENT - self.fragment.len()));
                self.fragment.extend_from_slice(now);
                (part, left) = (later, left - now.len());
                if left == 0 || self.fragment.len() == FRAGMENT {
                    let frame = Frame::message(
                        self.fragment.split().freeze(),
                        OpCode::Data(kind),
                        left == 0,
                    );
                    sink.feed(Message::Frame(frame)).await?;
                    kind = Data::Continue;
                }
            }
        }
        Ok(())
    }

    /// False if there is no connection.
    pub async fn flush(&mut self) -> bool {
        if let Some(sink) = &mut self.sink
            && sink.flush().await.is_err()
        {
            self.sink = None;
        }
        self.sink.is_some()
    }
}

pub fn error(server: &str, call: Option<RequestId>, code: ErrorCode, message: String) -> Control {
    Control::TunnelError(TunnelError {
        server_id: Some(server.into()),
        related_jsonrpc_id: call,
        code,
        message,
        failure_kind: None,
    })
}
