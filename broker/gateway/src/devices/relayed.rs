//! A device that resumes its link at another replica than the one which holds it.
//!
//! The calls in flight, their ids and what is kept for replay can't be moved. So the link stays where it
//! is, and the replica that has the new WebSocket passes its messages on in both directions. The link's own
//! window bounds what is on the way, and its numbering makes up for what a failure here loses.
//!
//! Between the replicas, each WebSocket message has a first byte that gives its kind.

use std::time::Duration;

use bytes::{Buf, Bytes};
use futures_util::{SinkExt, StreamExt, sink, stream};
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::protocol::CloseFrame;
use tokio_tungstenite::tungstenite::{Error, Message};

use super::activity::Activity;
use super::connection::Connection;
use crate::cluster::Duplex;

const TEXT: &[u8] = b"t";
const BINARY: &[u8] = b"b";
/// Followed by the code in two bytes and the reason, if there are those.
const CLOSE: &[u8] = b"c";

/// A device that takes this long over one packet has gone.
const WRITE_LIMIT: Duration = Duration::from_secs(60);

/// `None` for a WebSocket ping or pong, which are between the device and its own replica.
fn encode(message: Message) -> Option<Vec<Bytes>> {
    match message {
        Message::Text(text) => Some(vec![TEXT.into(), text.into()]),
        Message::Binary(bytes) => Some(vec![BINARY.into(), bytes]),
        Message::Close(None) => Some(vec![CLOSE.into()]),
        Message::Close(Some(frame)) => {
            let code = u16::from(frame.code).to_be_bytes().to_vec();
            Some(vec![CLOSE.into(), code.into(), frame.reason.into()])
        }
        Message::Ping(_) | Message::Pong(_) | Message::Frame(_) => None,
    }
}

fn decode(mut bytes: Bytes) -> Option<Message> {
    match &[bytes.try_get_u8().ok()?][..] {
        TEXT => Some(Message::Text(bytes.try_into().ok()?)),
        BINARY => Some(Message::Binary(bytes)),
        CLOSE if bytes.is_empty() => Some(Message::Close(None)),
        CLOSE => Some(Message::Close(Some(CloseFrame {
            code: bytes.try_get_u16().ok()?.into(),
            reason: bytes.try_into().ok()?,
        }))),
        _ => None,
    }
}

/// On the replica with the WebSocket: relays it until either side ends. Returns how to close it.
///
/// Nothing is read from the device while a write to it waits. Otherwise a device could acknowledge packets
/// without reading them, which would open the link's window and let packets pile up here.
pub async fn relay(device: &mut Connection, mut home: Duplex) -> Option<CloseFrame> {
    loop {
        tokio::select! {
            message = device.source.next() => {
                if let Some(parts) = encode(message?.ok()?) {
                    home.sender.send(parts).await?;
                }
            }
            bytes = home.receiver.recv() => match decode(bytes?)? {
                Message::Close(frame) => return frame,
                message => timeout(WRITE_LIMIT, device.sink.send(message)).await.ok()?.ok()?,
            },
        }
    }
}

/// On the replica with the link: the other end of [`relay`].
pub fn connection(
    Duplex {
        sender,
        mut receiver,
    }: Duplex,
) -> Connection {
    let traffic = broker_liveness::Traffic::default();
    let activity = Activity(Some(traffic.clone()));
    let source = stream::poll_fn(move |context| {
        let bytes = std::task::ready!(receiver.poll_recv(context));
        traffic.note_life();
        std::task::Poll::Ready(bytes.and_then(decode).map(Ok))
    });
    let sink = sink::unfold(sender, |sender, message| async move {
        // A lost replica also ends `source`, and `unfold` may not be used again after an error.
        if let Some(parts) = encode(message) {
            let _ = sender.send(parts).await;
        }
        Ok::<_, Error>(sender)
    });
    Connection {
        sink: Box::pin(sink),
        source: source.boxed(),
        activity,
    }
}
