//! The task that carries one link over one connection after another.
//!
//! | [`Presence`] | From | Calls in flight | New calls | Tools |
//! |---|---|---|---|---|
//! | `Connected` | The hello | Go on | Are sent | Listed |
//! | `Away` | The loss of a connection | Wait | Wait | Listed |
//! | `Offline` | 15 s after that | Wait | Fail | Not listed |
//!
//! After two minutes without a connection the link ends, and so do its calls. That happens at once if the
//! device says goodbye, or lacks the `resume` extension.

use std::sync::Arc;
use std::time::{Duration, Instant};

use broker_link::{Link, RESUME_LIMIT, SHORT_DROP, SharedLink};
use broker_mcp::ByteString;
use broker_schema::close;
use tokio::sync::mpsc::Receiver;
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::protocol::CloseFrame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;

use super::connection::{Connection, Received, Source, closing, receive};
use super::link::{DeviceLink, Ending, OpenLink, Opened, Presence};
use super::plain::{self, Frames};
use crate::auth::Principal;

/// After this much work on a device's frames, the other connections of the thread have their turn.
const LONGEST_TURN: Duration = Duration::from_micros(300);

/// What there is to write: the other end of the link's queue.
pub enum Carried {
    Packets(Arc<SharedLink>),
    Frames(Frames),
}

/// How a connection has ended.
enum Ended {
    Lost,
    /// The device has left for good, or has broken the protocol.
    WithItsLink(Option<CloseFrame>),
}

pub fn revoked() -> CloseFrame {
    closing(CloseCode::Policy, close::CREDENTIAL_REVOKED)
}

pub fn stopping() -> CloseFrame {
    closing(CloseCode::Away, "the gateway is stopping")
}

/// Returns when the link has ended.
pub async fn carry(opened: Opened, carried: Carried, mut first: Connection, principal: &Principal) {
    let Opened {
        open,
        hello,
        mut resumed,
    } = opened;
    let device = open.link.key.device.clone();
    tracing::info!(
        user = principal.user_name,
        device = &*device,
        "device connected"
    );
    let mut current = None;
    let connections = async {
        first.greet(&hello).await;
        drop(hello);
        let first = current.insert(first);
        match carried {
            Carried::Frames(frames) => carry_frames(&open.link, frames, first).await,
            Carried::Packets(packets) => {
                carry_packets(&open, &packets, &mut current, &mut resumed).await
            }
        }
    };
    let close = tokio::select! {
        close = connections => close,
        ending = open.run() => Some(match ending {
            Ending::Replaced => closing(CloseCode::Policy, close::REPLACED),
            Ending::Stopping => stopping(),
        }),
        () = principal.revoked() => Some(revoked()),
    };
    // The link ends before the connection is closed, so that a device which dials again at once finds
    // no link to resume.
    drop(open);
    drop(resumed);
    tracing::info!(
        user = principal.user_name,
        device = &*device,
        "device disconnected"
    );
    if let Some(connection) = current {
        connection.close(close).await;
    }
}

async fn carry_frames(
    link: &DeviceLink,
    mut frames: Frames,
    connection: &mut Connection,
) -> Option<CloseFrame> {
    let Connection {
        sink,
        source,
        activity,
    } = connection;
    tokio::select! {
        _ = read(link, None, source) => {}
        _ = plain::write(sink, &mut frames, || link.calls_in_flight() > 1) => {}
        () = activity.silence(|| drop(link.ping())) => {}
    }
    None
}

/// `current` is the connection in use, for the caller to close. `resumed` brings later ones.
async fn carry_packets(
    open: &OpenLink,
    packets: &SharedLink,
    current: &mut Option<Connection>,
    resumed: &mut Receiver<Connection>,
) -> Option<CloseFrame> {
    let link = &open.link;
    let mut is_first = true;
    loop {
        let connection = current.as_mut()?;
        let served = async {
            if !std::mem::take(&mut is_first) {
                connection.greet(&link.hello(Vec::new(), None)).await;
                tracing::info!(device = &*link.key.device, "device resumed its link");
            }
            open.set_presence(Presence::Connected);
            exchange_packets(link, packets, connection).await
        };
        // The device may notice a loss, and be back, before we have noticed it.
        *current = tokio::select! {
            biased;
            next = resumed.recv() => next,
            ended = served => match ended {
                Ended::Lost => None,
                Ended::WithItsLink(close) => return close,
            },
        };
        if current.is_none() {
            *current = wait_for_return(open, resumed).await;
        }
    }
}

async fn wait_for_return(
    open: &OpenLink,
    resumed: &mut Receiver<Connection>,
) -> Option<Connection> {
    tracing::info!(
        device = &*open.link.key.device,
        "device lost its connection"
    );
    open.set_presence(Presence::Away);
    if let Ok(next) = timeout(SHORT_DROP, resumed.recv()).await {
        return next;
    }
    open.set_presence(Presence::Offline);
    timeout(RESUME_LIMIT - SHORT_DROP, resumed.recv())
        .await
        .ok()?
}

async fn exchange_packets(
    link: &DeviceLink,
    packets: &SharedLink,
    connection: &mut Connection,
) -> Ended {
    let Connection {
        sink,
        source,
        activity,
    } = connection;
    let calls = || link.calls_in_flight();
    packets.with(Link::connected);
    tokio::select! {
        biased;
        ended = read(link, Some(packets), source) => ended,
        _ = packets.write_to(sink, calls) => Ended::Lost,
        () = packets.lost(activity.0.as_ref(), calls) => Ended::Lost,
        () = activity.silence(|| packets.with(Link::probe)) => Ended::Lost,
    }
}

/// Reads until the connection ends. Text frames are accepted even on a connection that carries packets,
/// because a device sends text until it has our hello.
async fn read(link: &DeviceLink, packets: Option<&SharedLink>, source: &mut Source) -> Ended {
    let mut frames = Vec::new();
    let mut busy = Duration::ZERO;
    loop {
        // One small log can be work for hundreds of clients, so the bytes read don't bound a turn.
        if busy > LONGEST_TURN {
            busy = Duration::ZERO;
            tokio::task::yield_now().await;
        }
        let received = receive(source).await;
        let began = Instant::now();
        match (received, packets) {
            (None, _) => return Ended::Lost,
            (Some(Received::Goodbye), _) => return Ended::WithItsLink(None),
            (Some(Received::Frame(text)), _) => link.receive(&text),
            // Without the extension, the protocol has binary messages ignored.
            (Some(Received::Packet(_)), None) => {}
            (Some(Received::Packet(packet)), Some(packets)) => {
                if let Err(error) = packets.receive(packet, &mut frames) {
                    return Ended::WithItsLink(Some(closing(
                        CloseCode::Protocol,
                        error.to_string(),
                    )));
                }
                for frame in frames.drain(..) {
                    match ByteString::try_from(frame) {
                        Ok(text) => link.receive(&text),
                        Err(_) => tracing::debug!("dropped a frame that is not UTF-8"),
                    }
                }
            }
        }
        busy += began.elapsed();
    }
}
