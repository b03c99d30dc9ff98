//! Sending to the backend: over a link that outlives its connections if the backend has the `resume`
//! extension, and otherwise as [`plain`] text frames.

mod plain;

use std::cell::{Cell, RefCell};
use std::future::pending;
use std::rc::Rc;
use std::time::Duration;

use broker_link::{Backlog, Lane, Link, Order, SharedLink};
use broker_schema::{Control, Extensions, RequestId, close, id_of_cancelled, limit};
use bytes::Bytes;
use futures_util::SinkExt;
use tokio::sync::{MutexGuard, Notify};
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::protocol::CloseFrame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::{Error, Message};

pub use plain::Socket;
use plain::{MAX_POSTED, Plain, Writer};

/// A server's output is left in its pipe while this much of it waits that later frames can't pass.
const MAX_BLOCKING: usize = 1 << 20;
/// A frame with a part of at least this size is queued without a copy: see [`kept`].
const MIN_SHARED: usize = 256 << 10;
/// A cancellation is a small message, so no larger one is parsed to find out.
const MAX_CANCELLATION: usize = 4 << 10;
/// How long the backend has to hear that we are leaving. The spawner waits a little longer.
const GOODBYE_LIMIT: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Uplink {
    pub plain: Plain,
    /// Those that the backend has agreed to.
    pub extensions: Cell<Extensions>,
    /// The link, with the id that the backend gave it. It is kept while there is no connection.
    link: RefCell<Option<(String, Rc<SharedLink>)>>,
    is_connected: Cell<bool>,
    is_leaving: Cell<bool>,
    must_leave: Notify,
    has_left: Notify,
}

impl Uplink {
    pub fn link(&self) -> Option<Rc<SharedLink>> {
        self.link.borrow().as_ref().map(|(_, link)| link.clone())
    }

    pub fn link_id(&self) -> Option<String> {
        self.link.borrow().as_ref().map(|(id, _)| id.clone())
    }

    /// Whether the link had calls in flight when the backend was last heard.
    pub fn has_calls(&self) -> bool {
        let link = self.link();
        link.is_some_and(|link| link.with(|link| link.peer_has_calls()))
    }

    /// Drops the link with all that it has yet to deliver, and with an `id` begins a new one.
    pub fn replace_link(&self, id: Option<String>) {
        let may_compress = self.extensions.get().deflate;
        let new = id.map(|id| (id, Rc::new(SharedLink::new(may_compress))));
        if let Some((_, old)) = self.link.replace(new) {
            old.close();
        }
    }

    /// Queues a small frame, for code that must not wait.
    pub fn post(&self, frame: &Control) {
        let Some(link) = self.link() else {
            return self.plain.post(frame);
        };
        link.with(|link| {
            if link.backlog(Lane::Control).lane < MAX_POSTED {
                link.push(Lane::Control, vec![frame.to_json().into()], Order::InTurn);
            }
        });
    }

    /// For frames from or about the process that has this `lane`. End it with [`Batch::finish`].
    pub fn batch<'a>(&'a self, lane: &'a str) -> Batch<'a> {
        Batch {
            uplink: self,
            lane: Lane::Server(lane),
            writer: None,
        }
    }

    /// If `message` cancels a call whose reply is on its way up, the rest of that reply isn't sent.
    pub fn stop_reply_if_cancelled(&self, lane: &str, message: &str) {
        let Some(link) = self.link() else { return };
        let lane = Lane::Server(lane);
        if message.len() <= MAX_CANCELLATION
            && link.with(|link| link.backlog(lane).lane > 0)
            && let Some(call) = id_of_cancelled(message)
        {
            link.with(|link| link.cancel(lane, &call_key(&call)));
        }
    }

    /// Writes the link's packets to the connection, until that fails.
    pub async fn carry(&self, link: &SharedLink) -> Error {
        let mut writer = self.plain.lock().await;
        let Some(sink) = &mut writer.sink else {
            return Error::AlreadyClosed;
        };
        self.is_connected.set(true);
        link.with(Link::connected);
        tokio::select! {
            // Only the backend counts calls.
            error = link.write_to(sink, || 0) => return error,
            () = self.must_leave.notified() => {}
        }
        let goodbye = CloseFrame {
            code: CloseCode::Away,
            reason: close::DEVICE_STOPPING.into(),
        };
        match sink.send(Message::Close(Some(goodbye))).await {
            // The reader ends the connection, once the backend has closed it too.
            Ok(()) => pending().await,
            Err(error) => error,
        }
    }

    /// Shut the socket down first. It never returns if we are leaving, so that nothing dials again.
    pub async fn disconnect(&self) {
        self.is_connected.set(false);
        if self.is_leaving.get() {
            self.has_left.notify_one();
            return pending().await;
        }
        self.plain.disconnect().await;
    }

    /// Tells the backend that the link won't be resumed, so that it fails its calls at once.
    pub async fn leave(&self) {
        if self.is_connected.get() {
            self.is_leaving.set(true);
            self.must_leave.notify_one();
            let _ = timeout(GOODBYE_LIMIT, self.has_left.notified()).await;
        }
    }
}

/// A call's id, as [`Order::Overtakable`] holds it.
pub fn call_key(call: &RequestId) -> String {
    serde_json::to_string(call).expect("an id is a number or a string")
}

/// Frames that go out in one write if they fit.
pub struct Batch<'a> {
    uplink: &'a Uplink,
    lane: Lane<'a>,
    /// The plain socket is locked only once there is something to send, so that the first parts of a long
    /// line don't queue for it.
    writer: Option<MutexGuard<'a, Writer>>,
}

impl Batch<'_> {
    /// Sends the frame that `parts` make up. It waits while too much of the server's output does.
    pub async fn send(&mut self, parts: &[Bytes], order: Order) {
        if self.writer.is_none()
            && let Some(link) = self.uplink.link()
        {
            if !link.with(|link| link.try_append(parts)) {
                link.with(|link| link.push(self.lane, kept(parts), order));
                link.wait_for_room(self.lane, has_room).await;
            }
            return;
        }
        let writer = match &mut self.writer {
            Some(writer) => writer,
            None => self.writer.insert(self.uplink.plain.lock().await),
        };
        writer.feed(parts).await;
    }

    /// Returns false if the frames were dropped for want of a connection.
    pub async fn finish(self) -> bool {
        match self.writer {
            Some(mut writer) => writer.flush().await,
            None => true,
        }
    }
}

/// A frame's parts as they wait in the link. A part keeps all of the buffer that it was read into, and only its
/// own size is counted. So a frame is copied unless it is large enough to be most of that buffer.
fn kept(parts: &[Bytes]) -> Vec<Bytes> {
    if parts.iter().any(|part| part.len() >= MIN_SHARED) {
        parts.to_vec()
    } else {
        vec![parts.concat().into()]
    }
}

/// A server that has nothing waiting always has room, so that others can't silence it.
fn has_room(backlog: Backlog) -> bool {
    backlog.lane == 0
        || (backlog.blocking < MAX_BLOCKING
            && backlog.lane < limit::BUFFERED_PER_SERVER / 2
            && backlog.total < limit::BUFFERED_PER_DEVICE / 2)
}
