//! A connection between two ends of the tunnel that are in one process.

use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::{Sink, Stream};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio_tungstenite::tungstenite::{Error, Message};

/// One end. It hands over a WebSocket's messages as they are, with no framing and no copy. Its queue needs
/// no bound, since a link's window limits what is sent and not yet acknowledged.
pub struct InMemory {
    sender: UnboundedSender<Message>,
    receiver: UnboundedReceiver<Message>,
}

impl InMemory {
    pub fn pair() -> (Self, Self) {
        let (to_first, first_receiver) = unbounded_channel();
        let (to_second, second_receiver) = unbounded_channel();
        let first = Self {
            sender: to_second,
            receiver: first_receiver,
        };
        let second = Self {
            sender: to_first,
            receiver: second_receiver,
        };
        (first, second)
    }
}

impl Stream for InMemory {
    type Item = Result<Message, Error>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Self::Item>> {
        let next = self.receiver.poll_recv(context);
        next.map(|message| message.map(Ok))
    }
}

impl Sink<Message> for InMemory {
    type Error = Error;

    fn poll_ready(self: Pin<&mut Self>, _: &mut Context) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn start_send(self: Pin<&mut Self>, message: Message) -> Result<(), Error> {
        self.sender.send(message).map_err(|_| Error::AlreadyClosed)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn poll_close(self: Pin<&mut Self>, _: &mut Context) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }
}
