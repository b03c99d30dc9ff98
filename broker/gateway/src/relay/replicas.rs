//! What replicas say to one another about legacy sessions.
//!
//! A session's requests may each reach a different replica. Its settings are in the store, but a
//! call in flight and an event stream exist only on the replica where they began.

use std::sync::Arc;

use broker_mcp::{Asks, Json, Message, Object, instance};
use bytes::Bytes;
use futures_util::stream::BoxStream;
use serde::{Deserialize, Serialize};

use super::sessions::{LegacySession, Sessions};
use crate::cluster::{Delivery, Handler, IncomingCall};

/// A longer request id is not passed on, since a notice has to fit in one NATS message.
const LONGEST_ID: usize = 4096;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    /// `response` is a client's, to a request that the receiving replica sent it.
    Settle { session: String, response: String },
    /// Answered with the rest of an event stream, as bytes.
    ResumeStream { session: String, last_event: String },
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Notice {
    /// The session has changed or ended.
    Session { session: String },
    /// The session's GET stream is now open on the sender.
    Streaming { session: String },
    /// The client has cancelled a request. `request` is its id, as JSON.
    Cancelled { session: String, request: String },
}

impl Sessions {
    pub(super) fn announce(&self, notice: Notice) {
        if let Some(cluster) = &self.cluster {
            cluster.announce(&notice);
        }
    }

    /// Applies a client's response or cancellation, on whichever replica has the request.
    pub(super) async fn settle(self: Arc<Self>, session: Arc<LegacySession>, message: Message) {
        if session.mcp.settle(&message) {
            return;
        }
        let Some(cluster) = &self.cluster else { return };
        let session = session.id.clone();
        match &message {
            // We chose this id, and it names the replica that asked.
            Message::Response { id, .. } => {
                let replica = Asks::origin(id).unwrap_or_default();
                let response = message.to_text().into_string();
                cluster
                    .ask(&replica, &Operation::Settle { session, response })
                    .await;
            }
            // The client chose this id, so any replica may have the request.
            Message::Notification { params, .. } => {
                let id = params.get("requestId").map(Json::text);
                let id = id.filter(|id| id.len() < LONGEST_ID);
                let request = id.unwrap_or("null".into()).into();
                cluster.announce(&Notice::Cancelled { session, request });
            }
            Message::Request { .. } => {}
        }
    }

    /// The rest of an event stream that began on `replica`, if that still has it.
    pub(super) async fn resume(
        &self,
        session: &LegacySession,
        replica: &str,
        last_event: &str,
    ) -> Option<BoxStream<'static, Bytes>> {
        match &self.cluster {
            Some(cluster) if replica != instance() => {
                let operation = Operation::ResumeStream {
                    session: session.id.clone(),
                    last_event: last_event.into(),
                };
                cluster.open_stream(replica, &operation).await
            }
            _ => session.resume(last_event),
        }
    }
}

impl Handler for Sessions {
    type Operation = Operation;
    type Notice = Notice;

    async fn answer(&self, operation: Operation, call: IncomingCall) {
        match operation {
            Operation::Settle { session, response } => {
                if let Some(session) = self.in_memory(&session)
                    && let Ok(response) = Message::parse(response)
                {
                    session.mcp.settle(&response);
                    return call.reply(Delivery::Answered(Ok(Object::new()))).await;
                }
            }
            Operation::ResumeStream {
                session,
                last_event,
            } => {
                if let Some(session) = self.in_memory(&session)
                    && let Some(rest) = session.resume(&last_event)
                {
                    return call.reply_with_stream(rest).await;
                }
            }
        }
        call.reply(Delivery::NotSent).await;
    }

    fn on_notice(self: &Arc<Self>, notice: Notice) {
        match notice {
            Notice::Session { session } => self.reload(Vec::from_iter(self.in_memory(&session))),
            Notice::Streaming { session } => {
                if let Some(session) = self.in_memory(&session) {
                    // A session has one GET stream. A new reader ends the one that may be open
                    // here.
                    drop(session.background.read(None));
                }
            }
            Notice::Cancelled { session, request } => {
                if let Some(session) = self.in_memory(&session) {
                    let id = Json::parse(request).unwrap_or(Json::NULL);
                    session.mcp.settle(&Message::cancellation(id));
                }
            }
        }
    }

    fn resync(self: &Arc<Self>) {
        self.reload(self.all_in_memory());
    }
}
