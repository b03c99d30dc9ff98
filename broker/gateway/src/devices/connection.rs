//! One WebSocket of a device, whether it ends at this process or is relayed by another replica.

use std::pin::Pin;
use std::time::Duration;

use broker_link::InMemory;
use broker_liveness::Traffic;
use broker_mcp::ByteString;
use broker_schema::{Control, close, limit};
use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{Sink, SinkExt, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Error, Message};

use super::activity::Activity;
use super::plain::FRAGMENT;

const CLOSE_LIMIT: Duration = Duration::from_secs(2);
/// Every device has a read buffer, so it is small.
const READ_BUFFER: usize = 8 << 10;

pub type Source = BoxStream<'static, Result<Message, Error>>;

pub struct Connection {
    pub sink: Pin<Box<dyn Sink<Message, Error = Error> + Send>>,
    pub source: Source,
    pub activity: Activity,
}

/// What a device has sent.
pub enum Received {
    Frame(ByteString),
    Packet(Bytes),
    /// It is stopping, and won't resume its link.
    Goodbye,
}

pub fn closing(code: CloseCode, reason: impl Into<String>) -> CloseFrame {
    CloseFrame {
        code,
        reason: reason.into().into(),
    }
}

/// `None` at the end of the connection.
pub async fn receive(source: &mut Source) -> Option<Received> {
    loop {
        match source.next().await?.ok()? {
            Message::Text(text) => return Bytes::from(text).try_into().ok().map(Received::Frame),
            Message::Binary(packet) => return Some(Received::Packet(packet)),
            Message::Close(Some(frame)) if frame.reason == close::DEVICE_STOPPING => {
                return Some(Received::Goodbye);
            }
            _ => {}
        }
    }
}

impl Connection {
    /// `socket` has had its HTTP upgrade.
    pub async fn new(socket: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> Self {
        let traffic = Traffic::default();
        let config = WebSocketConfig::default()
            .read_buffer_size(READ_BUFFER)
            .write_buffer_size(FRAGMENT)
            .max_message_size(Some(limit::FRAME))
            .max_frame_size(Some(limit::FRAME));
        let socket = traffic.watch(socket);
        let socket = WebSocketStream::from_raw_socket(socket, Role::Server, Some(config)).await;
        let (sink, source) = socket.split();
        Self {
            sink: Box::pin(sink),
            source: source.boxed(),
            activity: Activity(Some(traffic)),
        }
    }

    pub fn in_memory(end: InMemory) -> Self {
        let (sink, source) = end.split();
        Self {
            sink: Box::pin(sink),
            source: source.boxed(),
            activity: Activity(None),
        }
    }

    /// The first frame, which is text whatever the extensions.
    pub async fn first_frame(&mut self) -> Option<ByteString> {
        loop {
            if let Received::Frame(text) = receive(&mut self.source).await? {
                return Some(text);
            }
        }
    }

    /// Sends our hello. A failure shows again at the next read.
    pub async fn greet(&mut self, hello: &Control) {
        let _ = self.sink.send(Message::text(hello.to_json())).await;
    }

    /// Closing a socket with unread bytes sends a TCP reset, which could make the device lose the close
    /// frame and its reason. So this reads until the device has closed too.
    pub async fn close(mut self, frame: Option<CloseFrame>) {
        let goodbye = async {
            let _ = self.sink.send(Message::Close(frame)).await;
            while let Some(Ok(_)) = self.source.next().await {}
        };
        let _ = timeout(CLOSE_LIMIT, goodbye).await;
    }
}
