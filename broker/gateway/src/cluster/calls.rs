//! A call from one replica to another, on a channel of its own.
//!
//! The caller sends an opening: a line with the operation, then a JSON-RPC notification with the
//! MCP method and params. Back come the server's notifications and requests, and last a response.

use std::collections::HashMap;
use std::sync::Arc;

use broker_mcp::{
    Asks, ByteString, Error, Json, Message, Method, Nobody, Object, Outcome, Outlet, Peer, Text,
    instance,
};
use futures_util::StreamExt;
use futures_util::future::{AbortHandle, abortable};
use futures_util::stream::FuturesUnordered;
use serde::Serialize;
use tokio_util::task::TaskTracker;

use super::trunk::{Channel, Incoming};
use super::{Cluster, Handler};
use crate::outbox::Outbox;

/// What became of a call to another replica.
#[derive(Debug)]
pub enum Delivery {
    Answered(Outcome),
    /// The replica did nothing, because the device or session isn't there. Only then may the call
    /// be sent again.
    NotSent,
    /// The replica can't be reached, so nothing was sent, and trying again would not help.
    Unreachable,
    /// The replica was lost after the call had left. It may or may not have run.
    Unknown,
}

impl Delivery {
    /// What the caller is to be told, or `None` if the call may be sent again.
    pub fn into_outcome(self) -> Option<Outcome> {
        let why = match self {
            Self::Answered(outcome) => return Some(outcome),
            Self::NotSent => return None,
            Self::Unreachable => {
                "The gateway can't reach its other replicas, so the call was not sent"
            }
            Self::Unknown => {
                "The gateway replica that held the device was lost. The call's outcome is unknown, and it \
                 was not repeated"
            }
        };
        Some(Err(Error::unavailable(why)))
    }

    /// On the wire, the response's id tells the two answers apart: null for `NotSent`, else 0. A
    /// server controls the outcome but not this id, so it can't have a call sent again. The
    /// encoding can't change, because replicas of two versions work together during an upgrade.
    fn into_response(self) -> Message {
        match self.into_outcome() {
            Some(outcome) => Message::Response {
                id: Json::of(&0),
                outcome,
            },
            None => Message::Response {
                id: Json::NULL,
                outcome: Ok(Object::new()),
            },
        }
    }

    fn from_response(id: &Json, outcome: Outcome) -> Self {
        if id.text() == "null" {
            Self::NotSent
        } else {
            Self::Answered(outcome)
        }
    }
}

async fn receive(incoming: &mut Incoming) -> Option<Message> {
    Message::parse(ByteString::try_from(incoming.recv().await?).ok()?).ok()
}

pub(super) fn opening(operation: &impl Serialize, method: Method, params: Object) -> Text {
    let mut opening = Text::of(&Json::of(operation));
    opening.push("\n");
    Message::Notification { method, params }.write(&mut opening);
    opening
}

impl Cluster {
    /// As [`Self::call`], for an operation that comes with no MCP request.
    pub async fn ask(&self, replica: &str, operation: &impl Serialize) -> Delivery {
        self.call(replica, operation, "".into(), Object::new(), &Nobody)
            .await
    }

    /// Dropping the future cancels the call.
    pub async fn call(
        &self,
        replica: &str,
        operation: &impl Serialize,
        method: Method,
        params: Object,
        peer: &dyn Peer,
    ) -> Delivery {
        let Some((mut channel, mut incoming)) = self.dial(replica) else {
            return Delivery::Unreachable;
        };
        let opening = opening(operation, method, params);
        let Some((id, outcome)) = converse(&channel, &mut incoming, opening, peer).await else {
            return Delivery::Unknown;
        };
        channel.done = true;
        Delivery::from_response(&id, outcome)
    }

    /// `replica` may be any text that a client sent, and becomes part of a NATS subject. So it must
    /// have the form of a replica's name.
    pub(super) fn dial(&self, replica: &str) -> Option<(Channel, Incoming)> {
        let is_name = replica.len() == instance().len()
            && replica.bytes().all(|byte| byte.is_ascii_hexdigit());
        let reachable = is_name && replica != instance() && self.is_connected();
        reachable.then(|| self.trunks.dial(replica))
    }
}

/// The response's id and outcome, or `None` if the trunk ended first.
async fn converse(
    channel: &Channel,
    incoming: &mut Incoming,
    opening: Text,
    peer: &dyn Peer,
) -> Option<(Json, Outcome)> {
    channel.send(opening.into_pieces()).await?;
    let mut asks = FuturesUnordered::new();
    let mut withdrawals = HashMap::<String, AbortHandle>::new();
    loop {
        tokio::select! {
            message = receive(incoming) => match message? {
                Message::Response { id, outcome } => return Some((id, outcome)),
                Message::Notification { method: Method::Cancelled, params } => {
                    if let Some(id) = params.get("requestId")
                        && let Some(withdrawal) = withdrawals.remove(&*id.text())
                    {
                        withdrawal.abort();
                    }
                }
                Message::Notification { method, params } => peer.notify(method, params),
                Message::Request { id, method, params } => {
                    let (ask, withdrawal) = abortable(peer.ask(method, params));
                    withdrawals.insert(id.text().into(), withdrawal);
                    asks.push(async move { (id, ask.await) });
                }
            },
            Some((id, outcome)) = asks.next() => {
                withdrawals.remove(&*id.text());
                if let Ok(outcome) = outcome {
                    channel.send(Message::Response { id, outcome }.to_text().into_pieces()).await?;
                }
            }
        }
    }
}

/// Reads the opening on a channel that another replica has opened, and hands the call to its
/// handler.
pub(super) async fn serve(
    (first, second): (Arc<impl Handler>, Arc<impl Handler>),
    unsent_responses: TaskTracker,
    (channel, mut incoming): (Channel, Incoming),
) {
    let Some(opening) = incoming.recv().await else {
        return;
    };
    let opening = ByteString::try_from(opening).unwrap_or_default();
    let (operation, request) = opening.split_once('\n').unwrap_or((&opening, &opening));
    let mut call = IncomingCall {
        channel,
        incoming,
        unsent_responses,
        method: "".into(),
        params: Object::new(),
    };
    if let Ok(Message::Notification { method, params }) = Message::parse(opening.slice_ref(request))
    {
        call.method = method;
        call.params = params;
        if let Ok(operation) = serde_json::from_str(operation) {
            return first.answer(operation, call).await;
        }
        if let Ok(operation) = serde_json::from_str(operation) {
            return second.answer(operation, call).await;
        }
    }
    let why = "The gateway's replicas are of versions that can't work together";
    call.reply(Delivery::Answered(Err(Error::unavailable(why))))
        .await;
}

/// The receiving end of a call.
pub struct IncomingCall {
    pub(super) channel: Channel,
    pub(super) incoming: Incoming,
    unsent_responses: TaskTracker,
    method: Method,
    params: Object,
}

impl IncomingCall {
    pub async fn reply(mut self, delivery: Delivery) {
        let _unsent = self.unsent_responses.token();
        self.channel
            .send(delivery.into_response().to_text().into_pieces())
            .await;
        self.channel.done = true;
    }

    /// Replies with the result of `work`, which gets the MCP method, its params, and the way back
    /// to the client. It is dropped if the caller leaves.
    pub async fn run<F: Future<Output = Delivery>>(
        self,
        work: impl FnOnce(Method, Object, Arc<dyn Peer>) -> F,
    ) {
        let Self {
            mut channel,
            mut incoming,
            unsent_responses,
            method,
            params,
        } = self;
        let outbox = Arc::new(Outbox::default());
        let asks = Arc::new(Asks::default());
        let mut reader = outbox.read(None);
        let work = async {
            let peer = Arc::new(asks.through(outbox.clone()));
            outbox.send(work(method, params, peer).await.into_response());
            outbox.finish();
            // The join below keeps this token until `write` has ended too.
            unsent_responses.token()
        };
        let write = async {
            while let Some(events) = reader.next(false).await {
                for event in events {
                    channel.send(event.pieces).await;
                }
            }
        };
        let read = async {
            while let Some(Message::Response { id, outcome }) = receive(&mut incoming).await {
                asks.answer(&id, outcome);
            }
        };
        channel.done = tokio::select! {
            biased;
            _ = async { tokio::join!(biased; work, write) } => true,
            () = read => false,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn carried(delivery: Delivery) -> Delivery {
        match Message::parse(delivery.into_response().to_text().into_string()) {
            Ok(Message::Response { id, outcome }) => Delivery::from_response(&id, outcome),
            _ => panic!("not a response"),
        }
    }

    #[test]
    fn only_a_call_that_was_not_sent_may_be_sent_again() {
        assert!(carried(Delivery::NotSent).into_outcome().is_none());
        let empty_result = Delivery::Answered(Ok(Object::new()));
        let error = Delivery::Answered(Err(Error::unavailable("offline")));
        for delivery in [
            empty_result,
            error,
            Delivery::Unknown,
            Delivery::Unreachable,
        ] {
            assert!(carried(delivery).into_outcome().is_some());
        }
    }
}
