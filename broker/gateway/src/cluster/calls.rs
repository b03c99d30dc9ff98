//! A call on a channel: one request, then notifications and requests back, then its response.

use std::collections::HashMap;
use std::sync::Arc;

use broker_mcp::{Asks, ByteString, Error, Json, Message, Object, Outcome, Outlet, Peer, instance};
use futures_util::StreamExt;
use futures_util::future::{AbortHandle, abortable};
use futures_util::stream::FuturesUnordered;

use super::trunk::{Channel, Incoming};
use super::{Cluster, remote};
use crate::app::App;
use crate::relay::outbox::Outbox;

async fn receive(incoming: &mut Incoming) -> Option<Message> {
    Message::parse(ByteString::try_from(incoming.recv().await?).ok()?).ok()
}

impl Cluster {
    /// Dropping the future cancels the call. `replica` may be anything that a client has sent.
    pub(super) async fn call(
        &self,
        replica: &str,
        method: &'static str,
        params: Object,
        peer: &dyn Peer,
    ) -> Outcome {
        let named = replica.len() == instance().len() && replica.bytes().all(|byte| byte.is_ascii_hexdigit());
        if !named || replica == instance() || !self.is_connected() {
            return Err(Error::unavailable(
                "The gateway can't reach its other replicas, so the call was not sent",
            ));
        }
        let (mut channel, mut incoming) = self.trunks.dial(replica);
        let request = Message::Request { id: Json::of(&0), method: ByteString::from_static(method), params };
        let outcome = converse(&channel, &mut incoming, request, peer).await;
        channel.done = outcome.is_some();
        outcome.unwrap_or_else(|| {
            let why = "The gateway replica that held the device was lost. The call's outcome is unknown, and it was not repeated";
            Err(Error::unavailable(why))
        })
    }
}

async fn converse(
    channel: &Channel,
    incoming: &mut Incoming,
    request: Message,
    peer: &dyn Peer,
) -> Option<Outcome> {
    channel.send(request.to_text().into_pieces()).await?;
    let (mut asks, mut withdrawals) = (FuturesUnordered::new(), HashMap::<String, AbortHandle>::new());
    loop {
        tokio::select! {
            message = receive(incoming) => match message? {
                Message::Response { outcome, .. } => return Some(outcome),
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

/// Answers the call on a channel that another replica has opened.
pub(super) async fn serve(app: Arc<App>, (mut channel, mut incoming): (Channel, Incoming)) {
    let Some(Message::Request { id, method, params }) = receive(&mut incoming).await else { return };
    let (outbox, asks) = (Arc::new(Outbox::default()), Arc::new(Asks::default()));
    let mut reader = outbox.read(None);
    let work = async {
        let outcome = remote::answer(&app, &method, params, Arc::new(asks.through(outbox.clone()))).await;
        outbox.send(Message::Response { id, outcome });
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
