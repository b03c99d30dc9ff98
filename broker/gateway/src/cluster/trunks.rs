//! This replica's trunks, carried on NATS subjects. A gap, a silence or a bounce ends one.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_nats::Subject;
use broker_mcp::instance;
use futures_util::StreamExt;
use parking_lot::Mutex;

use super::trunk::{Channel, Incoming, Payloads, Trunk, UnknownTrunk};

/// A beat to a replica that has died bounces, so this is how soon its calls fail.
const BEAT: Duration = Duration::from_millis(250);

pub struct Trunks {
    nats: async_nats::Client,
    /// By id. One that this replica dialled is also under the other's name.
    open: Mutex<HashMap<String, Arc<Trunk>>>,
    lost: OnceLock<Lost>,
}

type Lost = Box<dyn Fn(&str) + Send + Sync>;

/// `broker.v1.to.RECEIVER.SENDER.TRUNK`. With `-` as its sender it is where a bounce goes.
fn subject(to: &str, from: &str, trunk: &str) -> Subject {
    format!("broker.v1.to.{to}.{from}.{trunk}").into()
}

/// A subject like those of trunks, on which no replica listens.
pub fn unused_subject() -> String {
    subject("-", instance(), "-").into_string()
}

impl Trunks {
    pub fn new(nats: async_nats::Client) -> Arc<Self> {
        Arc::new(Self {
            nats,
            open: Mutex::default(),
            lost: OnceLock::new(),
        })
    }

    /// `accept` gets each channel that another replica opens, and `lost` the replica of a trunk
    /// that ends.
    pub async fn start(
        self: &Arc<Self>,
        accept: impl Fn((Channel, Incoming)) + Send + Sync + 'static,
        lost: impl Fn(&str) + Send + Sync + 'static,
    ) -> Result<(), async_nats::SubscribeError> {
        let _ = self.lost.set(Box::new(lost));
        let this = self.clone();
        let mut inbox = self.nats.subscribe(subject(instance(), "*", "*")).await?;
        tokio::spawn(async move {
            while let Some(message) = inbox.next().await {
                let mut names = message.subject.rsplit('.');
                let (Some(id), Some(peer)) = (names.next(), names.next()) else {
                    continue;
                };
                let known = this.open.lock().get(id).cloned();
                let trunk = match (known, UnknownTrunk::of(&message.payload)) {
                    (Some(trunk), _) => trunk,
                    (None, UnknownTrunk::Opening) => {
                        this.add(&mut this.open.lock(), id.into(), peer)
                    }
                    (None, UnknownTrunk::Stale) => {
                        let _ = this
                            .nats
                            .publish(subject(peer, instance(), id), UnknownTrunk::reset())
                            .await;
                        continue;
                    }
                    (None, UnknownTrunk::Ended) => continue,
                };
                if trunk.receive(message.payload, &accept).is_none() {
                    this.end(&trunk);
                }
            }
        });
        Ok(())
    }

    pub fn dial(self: &Arc<Self>, replica: &str) -> (Channel, Incoming) {
        let mut open = self.open.lock();
        let known = open.get(replica).cloned();
        let trunk = known.unwrap_or_else(|| {
            let trunk = self.add(&mut open, broker_mcp::nonce(), replica);
            open.entry(replica.into()).or_insert(trunk).clone()
        });
        trunk.open()
    }

    fn add(
        self: &Arc<Self>,
        open: &mut HashMap<String, Arc<Trunk>>,
        id: String,
        peer: &str,
    ) -> Arc<Trunk> {
        let (trunk, payloads) = Trunk::new(peer, self.nats.max_payload());
        tokio::spawn(self.clone().write(id.clone(), trunk.clone(), payloads));
        open.entry(id).or_insert(trunk).clone()
    }

    async fn write(self: Arc<Self>, id: String, trunk: Arc<Trunk>, mut payloads: Payloads) {
        let to = subject(&trunk.peer, instance(), &id);
        let bounce = subject(instance(), "-", &id);
        let mut beats = tokio::time::interval_at(tokio::time::Instant::now() + BEAT, BEAT);
        loop {
            let payload = tokio::select! {
                biased;
                payload = payloads.next() => payload,
                _ = beats.tick() => payloads.beat(),
            };
            if !trunk.is_alive()
                || self
                    .nats
                    .publish_with_reply(to.clone(), bounce.clone(), payload)
                    .await
                    .is_err()
            {
                return self.end(&trunk);
            }
        }
    }

    fn end(&self, trunk: &Arc<Trunk>) {
        if self
            .open
            .lock()
            .extract_if(|_, other| Arc::ptr_eq(other, trunk))
            .count()
            > 0
        {
            // The handlers hear of it before the calls fail. Otherwise a caller that tries again at
            // once could still find its device placed on the lost replica.
            if let Some(lost) = self.lost.get() {
                lost(&trunk.peer);
            }
            trunk.end();
        }
    }

    fn all(&self) -> Vec<Arc<Trunk>> {
        self.open.lock().values().cloned().collect()
    }

    pub fn end_all(&self) {
        for trunk in self.all() {
            self.end(&trunk);
        }
    }

    /// Waits until the other ends have everything that was sent.
    pub async fn flush(&self) {
        for trunk in self.all() {
            trunk.flush().await;
        }
    }
}
