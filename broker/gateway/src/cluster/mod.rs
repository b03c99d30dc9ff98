//! Calls and notices between the replicas of one gateway, over NATS.
//!
//! This module knows nothing of devices or sessions. The layers above define their own operations
//! and notices, and answer those of other replicas by implementing [`Handler`].
//!
//! A call is delivered at most once, and its [`Delivery`] says what is known of it. A notice goes
//! to all replicas and may be lost, so it must only ever spare them a look at the store: whenever
//! notices may have been lost, each handler is told to [`Handler::resync`].

mod byte_stream;
mod calls;
mod duplex;
mod nats;
mod trunk;
#[cfg(test)]
mod trunk_tests;
mod trunks;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use broker_mcp::Json;
use bytes::Bytes;
pub use calls::{Delivery, IncomingCall};
pub use duplex::Duplex;
use futures_util::StreamExt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;
use tokio_util::task::TaskTracker;
use trunks::Trunks;

const NOTICES: &str = "broker.v1.notices";
const FLUSH_LIMIT: Duration = Duration::from_secs(2);

/// A layer's side of the cluster.
///
/// Operations and notices are enums whose variants' names differ from those of every other handler,
/// so a message belongs to the handler that can parse it.
pub trait Handler: Send + Sync + 'static {
    type Operation: DeserializeOwned + Send;
    type Notice: DeserializeOwned;

    fn answer(
        &self,
        operation: Self::Operation,
        call: IncomingCall,
    ) -> impl Future<Output = ()> + Send;

    fn on_notice(self: &Arc<Self>, notice: Self::Notice);

    /// The trunk to `replica` has ended, and the calls on it are about to fail.
    fn on_replica_lost(&self, _replica: &str) {}

    /// Notices may have been lost, so whatever they would have invalidated must be read again.
    fn resync(self: &Arc<Self>);
}

pub struct Cluster {
    nats: nats::Nats,
    trunks: Arc<Trunks>,
    notices: mpsc::UnboundedSender<Bytes>,
    /// Responses to other replicas that are ready but not yet sent.
    unsent_responses: TaskTracker,
}

impl Cluster {
    pub async fn connect(urls: &str, credentials: Option<&Path>) -> anyhow::Result<Self> {
        let nats = nats::connect(urls, credentials).await?;
        let (notices, mut queue) = mpsc::unbounded_channel();
        let publisher = nats.client.clone();
        tokio::spawn(async move {
            while let Some(notice) = queue.recv().await {
                let _ = publisher.publish(NOTICES, notice).await;
            }
        });
        Ok(Self {
            trunks: Trunks::new(nats.client.clone()),
            nats,
            notices,
            unsent_responses: TaskTracker::new(),
        })
    }

    pub fn is_connected(&self) -> bool {
        self.nats.is_connected()
    }

    /// Why other replicas can't be reached, if that is so.
    pub fn outage(&self) -> Option<&'static str> {
        if self.nats.is_denied() {
            Some("NATS denies the gateway's subjects")
        } else {
            (!self.is_connected()).then_some("NATS is unreachable")
        }
    }

    /// Begins to pass other replicas' calls and notices to the two handlers. `first` gets the first
    /// try at parsing each call, so it should be the busier one.
    pub async fn start(
        self: &Arc<Self>,
        first: Arc<impl Handler>,
        second: Arc<impl Handler>,
    ) -> anyhow::Result<()> {
        let handlers = (first, second);
        let accept = {
            let handlers = handlers.clone();
            let unsent = self.unsent_responses.clone();
            move |channel| {
                tokio::spawn(calls::serve(handlers.clone(), unsent.clone(), channel));
            }
        };
        let lost = {
            let (first, second) = handlers.clone();
            move |replica: &str| {
                first.on_replica_lost(replica);
                second.on_replica_lost(replica);
            }
        };
        self.trunks.start(accept, lost).await?;
        let notices = self.nats.client.subscribe(NOTICES).await?;
        let subjects = [NOTICES.into(), trunks::unused_subject()];
        tokio::spawn(self.nats.clone().keep_probing(subjects));
        tokio::spawn(self.clone().receive_notices(notices, handlers));
        Ok(())
    }

    async fn receive_notices(
        self: Arc<Self>,
        mut notices: async_nats::Subscriber,
        (first, second): (Arc<impl Handler>, Arc<impl Handler>),
    ) {
        let mut gaps = self.nats.gaps.clone();
        loop {
            tokio::select! {
                Some(message) = notices.next() => {
                    // A notice that neither can parse is from a newer replica, and is ignored.
                    if let Ok(notice) = serde_json::from_slice(&message.payload) {
                        first.on_notice(notice);
                    } else if let Ok(notice) = serde_json::from_slice(&message.payload) {
                        second.on_notice(notice);
                    }
                }
                Ok(()) = gaps.changed() => {
                    if self.is_connected() {
                        first.resync();
                        second.resync();
                    } else {
                        self.trunks.end_all();
                    }
                }
                else => return,
            }
        }
    }

    /// Tells every other replica, unless NATS is down.
    pub fn announce(&self, notice: &impl Serialize) {
        if self.is_connected() {
            let _ = self
                .notices
                .send(Json::of(notice).text().into_owned().into());
        }
    }

    /// Sends what is still queued. It is the last step of stopping.
    pub async fn drain(&self) {
        self.unsent_responses.close();
        self.unsent_responses.wait().await;
        let flushed = async {
            self.trunks.flush().await;
            self.nats.client.flush().await
        };
        let _ = tokio::time::timeout(FLUSH_LIMIT, flushed).await;
    }
}
