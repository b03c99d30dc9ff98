//! Messages both ways between two replicas, on a channel of its own, for as long as both want it.
//!
//! After the opening, the other replica accepts with a message that no JSON starts with. Any other
//! first message, such as a response, declines. Nothing here slows a sender down to its reader's pace, so
//! the users must bound what they have in flight.

use broker_mcp::Object;
use bytes::Bytes;
use serde::Serialize;

use super::trunk::{Channel, Incoming};
use super::{Cluster, IncomingCall, calls};

const ACCEPTED: &[u8] = b"+";

/// Dropping it ends the other replica's `receiver`.
pub struct DuplexSender(Channel);

pub struct Duplex {
    pub sender: DuplexSender,
    pub receiver: Incoming,
}

impl DuplexSender {
    /// Sends the message that `parts` make up. `None` if the other replica has been lost.
    pub async fn send(&self, parts: Vec<Bytes>) -> Option<()> {
        self.0.send(parts).await
    }
}

impl Cluster {
    /// `None` unless `replica` accepts `operation`.
    pub async fn open_duplex(&self, replica: &str, operation: &impl Serialize) -> Option<Duplex> {
        let (channel, mut receiver) = self.dial(replica)?;
        let opening = calls::opening(operation, "".into(), Object::new());
        channel.send(opening.into_pieces()).await?;
        let is_accepted = receiver.recv().await? == ACCEPTED;
        is_accepted.then(|| Duplex {
            sender: DuplexSender(channel),
            receiver,
        })
    }
}

impl IncomingCall {
    /// The other end of [`Cluster::open_duplex`].
    pub async fn accept_duplex(self) -> Option<Duplex> {
        self.channel.send(vec![ACCEPTED.into()]).await?;
        Some(Duplex {
            sender: DuplexSender(self.channel),
            receiver: self.incoming,
        })
    }
}
