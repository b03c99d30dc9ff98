//! Several replicas as one gateway.
//!
//! PostgreSQL says which replica holds a device, and NATS carries calls there, each at most once. Notices
//! to all replicas only spare them a look at the store, which they take anyway after losing NATS.

mod calls;
mod nats;
mod question;
mod remote;
mod resume;
mod trunk;
#[cfg(test)]
mod trunk_tests;
mod trunks;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_nats::connection;
use broker_mcp::{Json, Message};
use futures_util::StreamExt;
use parking_lot::Mutex;
pub use resume::resume;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, watch};
use trunks::Trunks;

use crate::app::App;
use crate::bus::Change;
use crate::devices::DeviceKey;

const NOTICES: &str = "broker.v1.notices";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Notice {
    /// The device has come or gone, or a server of its has changed.
    Device { key: DeviceKey, connection: i64 },
    /// The session has changed or ended.
    Session { session: String },
    /// The session's GET stream is now open on the sender.
    Streaming { session: String },
    /// `request` is an id, as JSON.
    Cancelled { session: String, request: String },
}

pub struct Cluster {
    nats: async_nats::Client,
    trunks: Arc<Trunks>,
    locations: Mutex<HashMap<DeviceKey, remote::Lookup>>,
    notices: mpsc::UnboundedSender<Notice>,
    /// Marked whenever messages may have been lost.
    gaps: watch::Receiver<()>,
}

impl Cluster {
    pub async fn connect(urls: &str) -> anyhow::Result<Self> {
        let (nats, gaps) = nats::connect(urls).await?;
        let (notices, mut queue) = mpsc::unbounded_channel::<Notice>();
        let publisher = nats.clone();
        tokio::spawn(async move {
            while let Some(notice) = queue.recv().await {
                let _ = publisher
                    .publish(NOTICES, Json::of(&notice).text().into_owned().into())
                    .await;
            }
        });
        Ok(Self {
            trunks: Trunks::new(nats.clone()),
            nats,
            locations: Mutex::default(),
            notices,
            gaps,
        })
    }

    pub fn is_connected(&self) -> bool {
        self.nats.connection_state() == connection::State::Connected
    }

    pub async fn start(&self, app: &Arc<App>) -> anyhow::Result<()> {
        anyhow::ensure!(
            app.store.is_shared(),
            "replicas share their state, so --nats needs --database postgres://..."
        );
        let (serving, losing) = (app.clone(), app.clone());
        let lost = move |replica: &str| {
            losing
                .relay
                .cluster
                .iter()
                .for_each(|cluster| cluster.lost(&losing, replica))
        };
        self.trunks
            .start(
                move |channel| drop(tokio::spawn(calls::serve(serving.clone(), channel))),
                lost,
            )
            .await?;
        let (app, mut notices, mut gaps) = (
            app.clone(),
            self.nats.subscribe(NOTICES).await?,
            self.gaps.clone(),
        );
        tokio::spawn(async move {
            let Some(cluster) = &app.relay.cluster else {
                return;
            };
            loop {
                tokio::select! {
                    Some(notice) = notices.next() => {
                        // A newer replica may have more to say.
                        serde_json::from_slice(&notice.payload).into_iter().for_each(|notice| cluster.heed(&app, notice));
                    }
                    Ok(()) = gaps.changed() => cluster.catch_up(&app),
                    else => return,
                }
            }
        });
        Ok(())
    }

    pub fn announce(&self, notice: Notice) {
        if self.is_connected() {
            let _ = self.notices.send(notice);
        }
    }

    fn heed(&self, app: &Arc<App>, notice: Notice) {
        let sessions = &app.relay.sessions;
        match notice {
            Notice::Device { key, connection } => {
                app.devices
                    .link(&key)
                    .inspect(|link| link.yield_to(connection));
                self.forget(&key);
                app.bus.publish(&key.user, Change::Live);
            }
            Notice::Session { session } => sessions.refresh(app, Some(&session)),
            Notice::Streaming { session } => drop(
                sessions
                    .held(&session)
                    .map(|held| held.background.read(None)),
            ),
            Notice::Cancelled { session, request } => {
                let cancellation =
                    Message::cancellation(Json::parse(request).unwrap_or(Json::NULL));
                sessions
                    .held(&session)
                    .inspect(|held| _ = held.session.settle(&cancellation));
            }
        }
    }

    fn catch_up(&self, app: &Arc<App>) {
        if !self.is_connected() {
            return self.trunks.end_all();
        }
        self.locations.lock().clear();
        app.relay.sessions.refresh(app, None);
        app.bus.publish_to_all(Change::Stored);
        // Other replicas that came back first took these for offline.
        app.devices.links().iter().for_each(|link| {
            self.announce(Notice::Device {
                key: link.key.clone(),
                connection: link.connection,
            })
        });
    }

    /// Sends what is still queued.
    pub async fn flush(&self) {
        let flushed = async {
            self.trunks.flush().await;
            self.nats.flush().await
        };
        let _ = tokio::time::timeout(Duration::from_secs(2), flushed).await;
    }
}
