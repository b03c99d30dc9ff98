//! Frames on their way to a device, bounded in bytes for each server and for all together.

use std::sync::Arc;

use broker_mcp::{Error, Message, Text, Wire, code};
use broker_schema::{Control, MCP_SUFFIX, limit, mcp_prefix};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

/// What a frame is counted as beyond its text, so that tiny ones are bounded too.
const OVERHEAD: usize = 512;

pub struct Queued {
    pub text: Text,
    /// Its share of the server's and of the device's bound, which is returned once it has been
    /// written.
    _room: [Option<OwnedSemaphorePermit>; 2],
}

#[derive(Clone)]
pub struct Queue {
    frames: mpsc::UnboundedSender<Box<Queued>>,
    room: Arc<Semaphore>,
}

impl Queue {
    pub fn new() -> (Self, mpsc::UnboundedReceiver<Box<Queued>>) {
        let (frames, receiver) = mpsc::unbounded_channel();
        (
            Self {
                frames,
                room: Arc::new(Semaphore::new(limit::BUFFERED_PER_DEVICE)),
            },
            receiver,
        )
    }

    pub fn control(&self, frame: &Control) -> Result<(), Error> {
        self.push(Text::new(&frame.to_json()), None)
    }

    pub fn wire(&self, server: &str) -> ServerWire {
        let room = Arc::new(Semaphore::new(limit::BUFFERED_PER_SERVER));
        ServerWire {
            queue: self.clone(),
            prefix: mcp_prefix(server),
            room,
        }
    }

    fn push(&self, text: Text, server_room: Option<&Arc<Semaphore>>) -> Result<(), Error> {
        let size = text.size();
        if size > limit::FRAME {
            return Err(Error::new(
                code::OVER_LIMIT,
                "The message is over the limit of 64 MiB, and was not sent",
            ));
        }
        let take = |room: &Arc<Semaphore>| {
            let full = "Too much is already waiting to go to the device, so this was not sent";
            room.clone()
                .try_acquire_many_owned((size + OVERHEAD) as u32)
                .map_err(|_| Error::new(code::OVER_LIMIT, full))
        };
        let queued = Queued {
            text,
            _room: [server_room.map(take).transpose()?, Some(take(&self.room)?)],
        };
        self.frames
            .send(Box::new(queued))
            .map_err(|_| Error::unavailable("The device has disconnected, so this was not sent"))
    }
}

pub struct ServerWire {
    queue: Queue,
    prefix: String,
    room: Arc<Semaphore>,
}

impl Wire for ServerWire {
    fn send(&self, message: Message) -> Result<(), Error> {
        let mut text = Text::new(&self.prefix);
        message.write(&mut text);
        text.push(MCP_SUFFIX);
        self.queue.push(text, Some(&self.room))
    }
}

#[cfg(test)]
mod tests {
    use broker_mcp::{Json, Object};

    use super::*;

    #[test]
    fn a_server_has_128_mib_and_a_device_512_until_they_are_written() {
        // All the frames share this text, so that the test needs next to no memory.
        let text = Json::of(&"x".repeat((1 << 20) - 1024));
        let fill = |wire: &ServerWire| {
            let send = |_| {
                wire.send(Message::notification(
                    "m",
                    Object::new().with("a", text.clone()),
                ))
            };
            let refused: Vec<_> = (0..2000).map(send).filter_map(Result::err).collect();
            assert!(refused.iter().all(|error| error.code() == code::OVER_LIMIT));
            2000 - refused.len()
        };
        let (queue, mut frames) = Queue::new();
        let wires = ["a", "b", "c", "d", "e"].map(|server| queue.wire(server));
        assert_eq!(wires.each_ref().map(fill), [128, 128, 128, 128, 0]);
        for _ in 0..3 {
            drop(frames.try_recv());
        }
        assert_eq!([fill(&wires[1]), fill(&wires[4])], [0, 3]);
    }
}
