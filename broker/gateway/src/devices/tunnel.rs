//! The WebSocket that a device dials.

use std::sync::Arc;
use std::time::Duration;

use broker_mcp::ByteString;
use broker_schema::{Control, Frame, PROTOCOL_VERSION, close, limit};
use bytes::Bytes;
use futures_util::{Sink, SinkExt, Stream, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::timeout;
use tokio_tungstenite::WebSocketStream;

use tokio_tungstenite::tungstenite::protocol::frame::coding::{CloseCode, Data, OpCode};
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role, WebSocketConfig, frame};
use tokio_tungstenite::tungstenite::{Error, Message};

use super::activity::Activity;
use super::link::{DeviceLink, Ending};
use super::queue::{Queue, Queued};
use super::{DeviceKey, LocalDirectory};
use crate::auth::Principal;
use crate::store::Hello;

const HELLO_LIMIT: Duration = Duration::from_secs(20);
const CLOSE_LIMIT: Duration = Duration::from_secs(2);
/// Every device has a read buffer, so it is small.
const READ_BUFFER: usize = 8 << 10;
/// A large frame goes out in fragments, so that it is never copied whole.
const FRAGMENT: usize = 64 << 10;

fn closing(code: CloseCode, reason: impl Into<String>) -> CloseFrame {
    CloseFrame {
        code,
        reason: reason.into().into(),
    }
}

impl LocalDirectory {
    /// Serves a device's WebSocket in a task of its own. `socket` yields the connection once the
    /// HTTP upgrade is done.
    pub fn accept<S>(
        self: &Arc<Self>,
        principal: Arc<Principal>,
        key: DeviceKey,
        socket: impl Future<Output = Option<S>> + Send + 'static,
    ) where
        S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
    {
        let directory = self.clone();
        self.tunnels.spawn(async move {
        let Some(socket) = socket.await else { return };
        let activity = Activity::default();
        let config = WebSocketConfig::default()
            .read_buffer_size(READ_BUFFER)
            .write_buffer_size(FRAGMENT)
            .max_message_size(Some(limit::FRAME))
            .max_frame_size(Some(limit::FRAME));
        let stream = activity.watch(socket);
        let (mut sink, mut source) =
            WebSocketStream::from_raw_socket(stream, Role::Server, Some(config))
                .await
                .split();
        let close = tokio::select! {
            close = serve(&directory, &principal, key, &activity, &mut sink, &mut source) => close,
            () = principal.revoked() => Some(closing(CloseCode::Policy, close::CREDENTIAL_REVOKED)),
        };
        // Closing a socket with unread bytes sends a TCP reset, which could make the device lose
        // the
// close frame and its reason. So we read until the device has closed too.
        let goodbye = async {
            let _ = sink.send(Message::Close(close)).await;
            while let Some(Ok(_)) = source.next().await {}
        };
        let _ = timeout(CLOSE_LIMIT, goodbye).await;
    });
    }
}

async fn serve(
    directory: &Arc<LocalDirectory>,
    principal: &Principal,
    key: DeviceKey,
    activity: &Activity,
    sink: &mut (impl Sink<Message, Error = Error> + Unpin),
    source: &mut (impl Stream<Item = Result<Message, Error>> + Unpin),
) -> Option<CloseFrame> {
    let (hello, running) = match hello(&timeout(HELLO_LIMIT, next_text(source)).await.ok()??, &key)
    {
        Ok(hello) => hello,
        Err(reason) => return Some(closing(CloseCode::Policy, reason)),
    };
    let (queue, mut frames) = Queue::new();
    // Boxed, so that the connection's task doesn't keep room for these queries all its life.
    let open = match Box::pin(DeviceLink::open(directory, key, queue, hello, running)).await {
        Ok(Some(open)) => open,
        Ok(None) => return Some(closing(CloseCode::Policy, close::INSTALLATION_REVOKED)),
        Err(error) => {
            tracing::warn!("a device could not be let in: {error}");
            return Some(closing(
                CloseCode::Again,
                "the gateway's database is unavailable",
            ));
        }
    };
    tracing::info!(
        user = principal.user_name,
        device = &*open.link.key.device,
        "device connected"
    );
    let read = async {
        while let Some(text) = next_text(source).await {
            open.link.receive(&text);
        }
    };
    let close = tokio::select! {
        () = read => None,
        _ = write(sink, &mut frames, || open.link.calls_in_flight() > 1) => None,
        ending = open.run() => Some(match ending {
            Ending::Replaced => closing(CloseCode::Policy, close::REPLACED),
            Ending::Stopping => closing(CloseCode::Away, "the gateway is stopping"),
        }),
        () = activity.silence(|| drop(open.link.queue.control(&Control::Ping))) => None,
    };
    tracing::info!(
        user = principal.user_name,
        device = &*open.link.key.device,
        "device disconnected"
    );
    close
}

fn hello(text: &str, key: &DeviceKey) -> Result<(Hello, Vec<String>), String> {
    let Ok(Frame::Control(Control::ClientHello {
        protocol_version,
        device_id,
        hostname,
        label,
        os,
        client_version,
        currently_running,
    })) = Frame::parse(text)
    else {
        return Err("the first frame must be client_hello".into());
    };
    if protocol_version != PROTOCOL_VERSION {
        return Err(format!(
            "{}: this gateway speaks {PROTOCOL_VERSION}",
            close::VERSION_MISMATCH
        ));
    }
    if device_id != *key.device {
        return Err("device_id differs from the header".into());
    }
    Ok((
        Hello {
            label,
            hostname,
            os,
            client_version,
        },
        currently_running.into_iter().map(Into::into).collect(),
    ))
}

async fn next_text(
    source: &mut (impl Stream<Item = Result<Message, Error>> + Unpin),
) -> Option<ByteString> {
    loop {
        if let Message::Text(text) = source.next().await?.ok()? {
            return Bytes::from(text).try_into().ok();
        }
    }
}

async fn write(
    sink: &mut (impl Sink<Message, Error = Error> + Unpin),
    frames: &mut UnboundedReceiver<Box<Queued>>,
    busy: impl Fn() -> bool,
) -> Result<(), Error> {
    while let Some(mut queued) = frames.recv().await {
        let mut left = queued.text.size();
        let mut opcode = Data::Text;
        for mut piece in std::mem::take(&mut queued.text).into_pieces() {
            while !piece.is_empty() {
                let fragment = piece.split_to(piece.len().min(FRAGMENT));
                left -= fragment.len();
                let opcode = OpCode::Data(std::mem::replace(&mut opcode, Data::Continue));
                sink.feed(Message::Frame(frame::Frame::message(
                    fragment,
                    opcode,
                    left == 0,
                )))
                .await?;
            }
        }
        // With several calls in flight, others may be about to queue a frame. Yielding once lets
        // them, so that all go out in one system call.
        if frames.is_empty() && busy() {
            tokio::task::yield_now().await;
        }
        if frames.is_empty() {
            sink.flush().await?;
        }
    }
    Ok(())
}
