//! The WebSocket that a device dials.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use broker_mcp::ByteString;
use broker_schema::{Control, DEVICE_ID_HEADERS, Frame, PROTOCOL_VERSION, close, limit};
use bytes::Bytes;
use futures_util::{Sink, SinkExt, Stream, StreamExt};
use http::{StatusCode, header};
use hyper_util::rt::TokioIo;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::timeout;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{CloseCode, Data, OpCode};
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role, WebSocketConfig, frame};
use tokio_tungstenite::tungstenite::{Error, Message};

use super::DeviceKey;
use super::activity::Activity;
use super::link::Link;
use super::queue::{Queue, Queued};
use crate::app::App;
use crate::auth::{DeviceAuth, Principal};
use crate::store::Hello;

const HELLO_LIMIT: Duration = Duration::from_secs(20);
const CLOSE_LIMIT: Duration = Duration::from_secs(2);
/// Every device has a read buffer, so it is small.
const READ_BUFFER: usize = 8 << 10;
/// A large frame goes out in fragments, so that it is never copied whole.
const FRAGMENT: usize = 64 << 10;

pub(super) fn closing(code: CloseCode, reason: impl Into<String>) -> CloseFrame {
    CloseFrame {
        code,
        reason: reason.into().into(),
    }
}

pub async fn connect(
    State(app): State<Arc<App>>,
    DeviceAuth(principal): DeviceAuth,
    mut request: Request,
) -> Response {
    let key = DeviceKey {
        user: principal.user.clone(),
        device: principal.device.clone().unwrap_or_default(),
    };
    let headers = request.headers();
    if DEVICE_ID_HEADERS
        .iter()
        .find_map(|name| headers.get(*name))
        .is_none_or(|id| id.as_bytes() != key.device.as_bytes())
    {
        return (
            StatusCode::FORBIDDEN,
            format!("This key is for the device id {:?}.\n", key.device),
        )
            .into_response();
    }
    let upgrade = headers
        .get(header::UPGRADE)
        .is_some_and(|to| to.as_bytes().eq_ignore_ascii_case(b"websocket"));
    let Some(nonce) = headers.get(header::SEC_WEBSOCKET_KEY).filter(|_| upgrade) else {
        let hint = "This is a WebSocket. A proxy in front must pass on the Upgrade header.\n";
        return (StatusCode::UPGRADE_REQUIRED, hint).into_response();
    };
    if let Some(why) = app.unready() {
        return (
            StatusCode::SERVICE_UNAVAILABLE,
            format!("The gateway takes no devices now: {why}.\n"),
        )
            .into_response();
    }
    let accept = derive_accept_key(nonce.as_bytes());
    let upgraded = hyper::upgrade::on(&mut request);
    app.devices.tunnels.clone().spawn(async move {
        let Ok(upgraded) = upgraded.await else { return };
        let activity = Activity::default();
        let config = WebSocketConfig::default()
            .read_buffer_size(READ_BUFFER)
            .write_buffer_size(FRAGMENT)
            .max_message_size(Some(limit::FRAME))
            .max_frame_size(Some(limit::FRAME));
        let stream = activity.watch(TokioIo::new(upgraded));
        let (mut sink, mut source) =
            WebSocketStream::from_raw_socket(stream, Role::Server, Some(config))
                .await
                .split();
        let close = tokio::select! {
            close = serve(&app, &principal, key, &activity, &mut sink, &mut source) => close,
            () = principal.revoked() => Some(closing(CloseCode::Policy, close::CREDENTIAL_REVOKED)),
        };
        // Reading on until the device closes too keeps a reset from overtaking the reason.
        let goodbye = async {
            let _ = sink.send(Message::Close(close)).await;
            while let Some(Ok(_)) = source.next().await {}
        };
        let _ = timeout(CLOSE_LIMIT, goodbye).await;
    });
    let headers = [
        (header::CONNECTION, "upgrade"),
        (header::UPGRADE, "websocket"),
        (header::SEC_WEBSOCKET_ACCEPT, &accept),
    ];
    (StatusCode::SWITCHING_PROTOCOLS, headers).into_response()
}

async fn serve(
    app: &Arc<App>,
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
    let open = match Box::pin(Link::open(app, key, queue, hello, running)).await {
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
        device = open.link.key.device,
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
        close = open.keep() => Some(close),
        () = activity.silence(|| drop(open.link.queue.control(&Control::Ping))) => None,
    };
    tracing::info!(
        user = principal.user_name,
        device = open.link.key.device,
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
    if device_id != key.device {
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
        let (mut left, mut opcode) = (queued.text.size(), Data::Text);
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
        // Calls that are ready to run add their frames first, and share the write.
        if frames.is_empty() && busy() {
            tokio::task::yield_now().await;
        }
        if frames.is_empty() {
            sink.flush().await?;
        }
    }
    Ok(())
}
