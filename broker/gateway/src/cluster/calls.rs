//! A call on a channel: an opening, then notifications and requests back, then a response.
//!
//! The opening is a line with the [`Question`], and a notification with the method and params. The response
//! has a null id if nothing was done. No server chooses that id, so none can have a call sent again.

use std::collections::HashMap;
use std::sync::Arc;

use broker_mcp::{
    Asks, ByteString, Error, Json, Message, Method, Object, Outcome, Outlet, Peer, Text, instance,
};
use futures_util::StreamExt;
use futures_util::future::{AbortHandle, abortable};
use futures_util::stream::FuturesUnordered;

use super::Cluster;
use super::question::Question;
use super::trunk::{Channel, Incoming};
use crate::app::App;
use crate::relay::outbox::Outbox;

async fn receive(incoming: &mut Incoming) -> Option<Message> {
    Message::parse(ByteString::try_from(incoming.recv().await?).ok()?).ok()
}

impl Cluster {
    /// As [`Self::call`], for a question that stands alone.
    pub(super) async fn ask(
        &self,
        replica: &str,
        question: &Question,
        peer: &dyn Peer,
    ) -> Option<Outcome> {
        self.call(replica, question, "".into(), Object::new(), peer)
            .await
    }

    /// `None` if nothing was done. Dropping the future cancels the call. `replica` may be anything that a
    /// client has sent.
    pub(super) async fn call(
        &self,
        replica: &str,
        question: &Question,
        method: Method,
        params: Object,
        peer: &dyn Peer,
    ) -> Option<Outcome> {
        let failed = |why| Some(Err(Error::unavailable(why)));
        let named = replica.len() == instance().len()
            && replica.bytes().all(|byte| byte.is_ascii_hexdigit());
        if !named || replica == instance() || !self.is_connected() {
            return failed("The gateway can't reach its other replicas, so the call was not sent");
        }
        let mut opening = Text::of(&Json::of(question));
        opening.push("\n");
        Message::Notification { method, params }.write(&mut opening);
        let (mut channel, mut incoming) = self.trunks.dial(replica);
        let Some((id, outcome)) = converse(&channel, &mut incoming, opening, peer).await else {
            return failed(
                "The gateway replica that held the device was lost. The call's outcome is unknown, and it \
                 was not repeated",
            );
        };
        channel.done = true;
        (id.text() != "null").then_some(outcome)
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
    let (mut asks, mut withdrawals) = (
        FuturesUnordered::new(),
        HashMap::<String, AbortHandle>::new(),
    );
    loop {
        tokio::select! {
            message = receive(incoming) => match message? {
                Message::Response { id, outcome } => return Some((id, outcome)),
                Message::Notification { method, params } if method == "notifications/cancelled" => {
                    params.get("requestId").and_then(|id| withdrawals.remove(&*id.text())).inspect(AbortHandle::abort);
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

fn read_opening(text: ByteString) -> Option<(Question, Method, Object)> {
    let (question, rest) = text.split_once('\n')?;
    let Message::Notification { method, params } = Message::parse(text.slice_ref(rest)).ok()?
    else {
        return None;
    };
    Some((serde_json::from_str(question).ok()?, method, params))
}

/// Answers the call on a channel that another replica has opened.
pub(super) async fn serve(app: Arc<App>, (mut channel, mut incoming): (Channel, Incoming)) {
    let Some(opening) = incoming.recv().await else {
        return;
    };
    let (outbox, asks) = (Arc::new(Outbox::default()), Arc::new(Asks::default()));
    let mut reader = outbox.read(None);
    let work = async {
        let peer = Arc::new(asks.through(outbox.clone()));
        let outcome = match opening.try_into().ok().and_then(read_opening) {
            Some((question, method, params)) => question.answer(&app, method, params, peer).await,
            None => Some(Err(Error::unavailable(
                "The gateway's replicas are of versions that can't work together",
            ))),
        };
        let id = if outcome.is_some() {
            Json::of(&0)
        } else {
            Json::NULL
        };
        outbox.send(Message::Response {
            id,
            outcome: outcome.unwrap_or(Ok(Object::new())),
        });
        outbox.finish();
        // From here a draining gateway waits for the response to be sent.
        app.relay.calls.token()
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
