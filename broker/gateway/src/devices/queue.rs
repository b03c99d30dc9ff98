//! Frames on their way to a device, bounded in bytes for each server and for all together.

use std::sync::Arc;

use broker_link::{Lane, Order, SharedLink};
use broker_mcp::{Error, Message, Method, Text, Wire, code};
use broker_schema::{Control, MCP_SUFFIX, ProcessId, limit, mcp_prefix};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::failure::{disconnected, full};
use super::plain::PlainQueue;

#[derive(Clone)]
pub enum Queue {
    /// The device has the `resume` extension, so what is queued outlasts a connection.
    Link(Arc<SharedLink>),
    Plain(PlainQueue),
}

impl Queue {
    pub fn control(&self, frame: &Control) -> Result<(), Error> {
        let text = within_limit(Text::new(&frame.to_json()))?;
        match self {
            Self::Link(link) => push(link, Lane::Control, text, || Order::InTurn),
            Self::Plain(queue) => queue.push(text, None),
        }
    }

    /// Each instance has a lane of its own, so that it holds up no other.
    pub fn wire_to_instance(&self, server: &str, key: &str) -> ServerWire {
        ServerWire {
            lane: format!("{server} {key}"),
            ..self.wire(server)
        }
    }

    pub fn wire(&self, server: &str) -> ServerWire {
        ServerWire {
            lane: server.into(),
            queue: self.clone(),
            server: server.into(),
            prefix: Arc::new(mcp_prefix(server, None).into()),
            plain_room: Arc::new(Semaphore::new(limit::BUFFERED_PER_SERVER)),
        }
    }
}

/// The way to one server. Its clones lead to the same process.
#[derive(Clone)]
pub struct ServerWire {
    queue: Queue,
    server: String,
    lane: String,
    /// The start of each frame, which names the process if that has an id.
    prefix: Arc<Mutex<String>>,
    plain_room: Arc<Semaphore>,
}

impl ServerWire {
    pub fn lead_to(&self, process: ProcessId) {
        *self.prefix.lock() = mcp_prefix(&self.server, Some(process));
    }
}

impl Wire for ServerWire {
    fn send(&self, message: Message) -> Result<(), Error> {
        let mut text = Text::new(&self.prefix.lock());
        message.write(&mut text);
        text.push(MCP_SUFFIX);
        let text = within_limit(text)?;
        let link = match &self.queue {
            Queue::Link(link) => link,
            Queue::Plain(queue) => return queue.push(text, Some(&self.plain_room)),
        };
        let lane = Lane::Server(&self.lane);
        // A request that has not left whole is taken back, and the server never hears of the call.
        if let Message::Notification {
            method: Method::Cancelled,
            params,
        } = &message
            && let Some(call) = params.get("requestId")
            && link.with(|link| link.cancel(lane, &call.text()))
        {
            return Ok(());
        }
        push(link, lane, text, || match &message {
            Message::Request { id, .. } => Order::Overtakable {
                call: Some(id.text().into()),
            },
            Message::Response { .. } => Order::Overtakable { call: None },
            Message::Notification { .. } => Order::InTurn,
        })
    }
}

fn push(
    link: &SharedLink,
    lane: Lane,
    text: Text,
    order: impl FnOnce() -> Order,
) -> Result<(), Error> {
    if link.is_closed() {
        return Err(disconnected());
    }
    let size = text.size();
    let parts = text.into_pieces();
    link.with(|link| {
        if link.try_append(&parts) {
            return Ok(());
        }
        let backlog = link.backlog(lane);
        if backlog.lane + size > limit::BUFFERED_PER_SERVER
            || backlog.total + size > limit::BUFFERED_PER_DEVICE
        {
            return Err(full());
        }
        link.push(lane, parts, order());
        Ok(())
    })
}

fn within_limit(text: Text) -> Result<Text, Error> {
    if text.size() > limit::FRAME {
        let why = "The message is over the limit of 64 MiB, and was not sent";
        return Err(Error::new(code::OVER_LIMIT, why));
    }
    Ok(text)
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
        let (queue, mut frames) = PlainQueue::new();
        let queue = Queue::Plain(queue);
        let wires = ["a", "b", "c", "d", "e"].map(|server| queue.wire(server));
        assert_eq!(wires.each_ref().map(fill), [128, 128, 128, 128, 0]);
        let linked = Queue::Link(Arc::new(SharedLink::new(false)));
        let on_link = ["a", "b", "c", "d", "e"].map(|server| fill(&linked.wire(server)));
        assert_eq!(on_link, [128, 128, 128, 128, 0]);
        for _ in 0..3 {
            drop(frames.try_recv());
        }
        assert_eq!([fill(&wires[1]), fill(&wires[4])], [0, 3]);
    }
}
