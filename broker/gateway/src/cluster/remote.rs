//! Devices on other replicas: finding them, and calling them.

use std::sync::Arc;
use std::time::Duration;

use broker_mcp::{Error, Json, Message, Nobody, Outcome, Peer, Request, instance};
use broker_schema::Control;
use tokio::sync::OnceCell;

use super::Cluster;
use super::question::Question;
use crate::app::App;
use crate::bus::Change;
use crate::devices::{self, DeviceKey, DeviceStatus};

/// A replica that has frozen must not hold up the listing of other devices' tools for long.
const STATUS_LIMIT: Duration = Duration::from_secs(5);

/// A device on another replica.
pub struct Location {
    replica: String,
    pub status: DeviceStatus,
}

pub(super) type Lookup = Arc<OnceCell<Option<Arc<Location>>>>;

impl Cluster {
    pub async fn locate(&self, app: &App, key: &DeviceKey) -> Option<Arc<Location>> {
        let lookup = self
            .locations
            .lock()
            .entry(key.clone())
            .or_default()
            .clone();
        let look = async || -> anyhow::Result<_> {
            anyhow::ensure!(app.outage().is_none());
            let whereabouts = app.store.device_whereabouts(&key.user, &key.device).await?;
            let replica = whereabouts.and_then(|whereabouts| whereabouts.replica);
            let Some(replica) = replica.filter(|replica| replica != instance()) else {
                return Ok(None);
            };
            let question = Question::Status { key: key.clone() };
            let answer =
                tokio::time::timeout(STATUS_LIMIT, self.ask(&replica, &question, &Nobody)).await?;
            let status = answer
                .transpose()?
                .and_then(|answer| answer.get("status").and_then(Json::read));
            Ok(status.map(|status| Arc::new(Location { replica, status })))
        };
        lookup
            .get_or_try_init(|| Box::pin(look()))
            .await
            .ok()?
            .clone()
    }

    pub fn forget(&self, key: &DeviceKey) {
        self.locations.lock().remove(key);
    }

    /// Forgets offline devices, which are the only ones that can pile up.
    pub fn sweep(&self) {
        self.locations
            .lock()
            .retain(|_, lookup| matches!(lookup.get(), Some(Some(_))));
    }

    pub(super) fn lost(&self, app: &App, replica: &str) {
        let there = |lookup: &Lookup| matches!(lookup.get(), Some(Some(location)) if location.replica == replica);
        let lost: Vec<_> = self
            .locations
            .lock()
            .extract_if(|_, lookup| there(lookup))
            .collect();
        lost.iter()
            .for_each(|(key, _)| app.bus.publish(&key.user, Change::Live));
    }

    /// `None` if the call went nowhere.
    pub async fn call_server(
        &self,
        app: &App,
        key: &DeviceKey,
        server: &str,
        request: &Request,
        peer: &Arc<dyn Peer>,
    ) -> Option<Outcome> {
        let location = self.locate(app, key).await?;
        let Request {
            method,
            params,
            client,
            one_way,
        } = request.clone();
        let question = Question::Call {
            key: key.clone(),
            server: server.into(),
            client,
            one_way,
        };
        let outcome = self
            .call(&location.replica, &question, method, params, &**peer)
            .await;
        if outcome.is_none() {
            self.forget(key);
        }
        outcome
    }

    pub async fn send_control(
        &self,
        app: &App,
        key: &DeviceKey,
        frame: Control,
    ) -> Result<(), Error> {
        let question = Question::Control {
            key: key.clone(),
            frame: frame.into(),
        };
        let sent = async {
            self.ask(&self.locate(app, key).await?.replica, &question, &Nobody)
                .await
        };
        sent.await.ok_or_else(|| devices::offline(key))?.map(drop)
    }

    /// Hands a client's response to the replica that asked.
    pub async fn settle(&self, replica: &str, session: &str, response: &Message) {
        let question = Question::Settle {
            session: session.into(),
            response: response.to_text().into_string(),
        };
        self.ask(replica, &question, &Nobody).await;
    }
}
