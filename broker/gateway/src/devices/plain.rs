//! The queue and frames for a daemon without broker's extensions, such as stdiod: frames go as text,
//! nothing is acknowledged, and a process has no id.

use std::sync::Arc;

use broker_mcp::{Error as CallError, Text};
use broker_schema::{Control, Server, ServerId, ValuesEdit, limit};
use futures_util::{Sink, SinkExt};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_tungstenite::tungstenite::protocol::frame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{Data, OpCode};
use tokio_tungstenite::tungstenite::{Error, Message};

use super::failure::{disconnected, full};

/// What a frame is counted as beyond its text, so that tiny ones are bounded too.
const OVERHEAD: usize = 512;
/// A large frame goes out in fragments, so that it is never copied whole.
pub const FRAGMENT: usize = 64 << 10;

pub struct Queued {
    pub text: Text,
    /// Its share of the server's and of the device's bound, which is returned once it has been
    /// written.
    _room: [Option<OwnedSemaphorePermit>; 2],
}

pub type Frames = UnboundedReceiver<Box<Queued>>;

#[derive(Clone)]
pub struct PlainQueue {
    frames: UnboundedSender<Box<Queued>>,
    room: Arc<Semaphore>,
}

impl PlainQueue {
    pub fn new() -> (Self, Frames) {
        let (frames, receiver) = unbounded_channel();
        let room = Arc::new(Semaphore::new(limit::BUFFERED_PER_DEVICE));
        (Self { frames, room }, receiver)
    }

    pub fn push(&self, text: Text, server_room: Option<&Arc<Semaphore>>) -> Result<(), CallError> {
        let size = (text.size() + OVERHEAD) as u32;
        let take = |room: &Arc<Semaphore>| {
            room.clone()
                .try_acquire_many_owned(size)
                .map_err(|_| full())
        };
        let queued = Queued {
            text,
            _room: [server_room.map(take).transpose()?, Some(take(&self.room)?)],
        };
        self.frames
            .send(Box::new(queued))
            .map_err(|_| disconnected())
    }
}

/// Such a daemon starts a server that has died only when it is described again.
pub fn start(server: &Server) -> Control {
    Control::DesiredStateUpdate {
        added: Vec::new(),
        updated: vec![server.clone()],
        removed: Vec::new(),
    }
}

/// Such a daemon has no frame for a restart. So the server is disabled, which stops it and keeps its
/// values, and is then enabled again.
pub fn restart(server: &Server) -> [Control; 2] {
    let disabled = Server {
        enabled: false,
        ..server.clone()
    };
    [start(&disabled), start(server)]
}

/// Such a daemon deletes a server's values only when it is told that the server was removed. So that is
/// repeated at the next hello, for the servers that were `removed` while it was away. A later server of
/// the same name is taken out of the hello's `servers`, and follows the removal.
pub fn missed_removals(servers: &mut Vec<Server>, removed: Vec<ServerId>) -> Vec<Control> {
    if removed.is_empty() {
        return Vec::new();
    }
    let successors = servers.extract_if(.., |server| removed.contains(&server.server_id));
    let starts: Vec<_> = successors.map(|server| start(&server)).collect();
    let removal = Control::DesiredStateUpdate {
        added: Vec::new(),
        updated: Vec::new(),
        removed,
    };
    [removal].into_iter().chain(starts).collect()
}

/// The frame that sets the values of `edit`. The protocol can't unset any.
pub fn set_values(server_id: ServerId, edit: ValuesEdit) -> Control {
    let (templated_args, env) = edit
        .set
        .into_iter()
        .partition(|(name, _)| ValuesEdit::is_placeholder(name));
    Control::ServerSpecUpdate {
        server_id,
        env,
        templated_args,
    }
}

/// Writes frames until the socket fails. `busy` is whether several calls are in flight.
pub async fn write(
    sink: &mut (impl Sink<Message, Error = Error> + Unpin),
    frames: &mut Frames,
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
