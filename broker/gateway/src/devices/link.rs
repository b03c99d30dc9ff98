//! One connection of one device, from its hello to its end.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use broker_mcp::{ByteString, Error, LISTEN, Outcome, Peer, Request, Service};
use broker_schema::{Control, Frame, PROTOCOL_VERSION, Server, close};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};
use tokio::time::{sleep, timeout};
use tokio_tungstenite::tungstenite::protocol::CloseFrame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::hosted::Hosted;
use super::queue::Queue;
use super::tunnel::closing;
use super::{DeviceKey, DeviceStatus, ServerStatus, announce};
use crate::app::App;
use crate::store::{self, Hello, Remembered};

/// A caller may hear of a new server before this link does.
const CATCH_UP: Duration = Duration::from_secs(3);
/// Edits that come within this long of one another are applied together, since each look reads every server.
const EDIT_PAUSE: Duration = Duration::from_millis(100);
/// How long calls wait for a device that was sent away, in seconds.
const MOVE_LIMIT: i64 = 20;

/// Devices come and go by the thousand, and must neither time out on the store nor crowd clients out of it.
static STORE_TURNS: Semaphore = Semaphore::const_new(4);

pub struct Link {
    pub key: DeviceKey,
    pub connection: i64,
    pub queue: Queue,
    /// What the device has been told to run.
    desired: Mutex<BTreeMap<String, Server>>,
    servers: watch::Sender<BTreeMap<String, Arc<Hosted>>>,
    /// Closed once the device is being sent away.
    calls: TaskTracker,
    replaced: CancellationToken,
}

/// Keeps a link registered. Dropping it ends every call on it.
pub struct Open {
    pub link: Arc<Link>,
    app: Arc<App>,
    edits: watch::Receiver<()>,
}

/// The right to make one call, which a stopping gateway waits for.
pub struct Admitted {
    link: Arc<Link>,
    _counted: Option<TaskTrackerToken>,
}

impl Link {
    pub(super) async fn open(
        app: &Arc<App>,
        key: DeviceKey,
        queue: Queue,
        hello: Hello,
        running: Vec<String>,
    ) -> store::Result<Option<Open>> {
        let _turn = STORE_TURNS.acquire().await;
        let edits = app.bus.watch_stored(&key.user);
        let stored = app.store.servers(&key.user, Some(&key.device)).await?;
        let mut memories = app.store.handshakes(&key.user, &key.device).await?;
        let connection = app
            .store
            .device_connected(&key.user, &key.device, &hello, broker_mcp::instance())
            .await?;
        let Some(connection) = connection else {
            return Ok(None);
        };
        let (desired, servers, calls, replaced) = Default::default();
        let link = Arc::new(Self {
            key,
            connection,
            queue,
            desired,
            servers,
            calls,
            replaced,
        });
        let servers = link.reconcile(app, stored, &mut memories).0;
        let _ = link.queue.control(&Control::ServerHello {
            protocol_version: PROTOCOL_VERSION,
            servers,
        });
        link.servers
            .borrow()
            .iter()
            .filter(|(name, _)| running.contains(name))
            .for_each(|(_, hosted)| hosted.resume());
        app.devices.add(&link);
        announce(app, &link.key, connection);
        Ok(Some(Open {
            link,
            app: app.clone(),
            edits,
        }))
    }

    /// Follows the store. Returns the servers that the device must be told of, and those it must remove.
    fn reconcile(
        &self,
        app: &Arc<App>,
        stored: Vec<store::StoredServer>,
        memories: &mut HashMap<i64, Remembered>,
    ) -> (Vec<Server>, Vec<String>) {
        let mut desired = self.desired.lock();
        let names: HashSet<_> = stored.iter().map(|server| &server.name).collect();
        let gone = desired.extract_if(.., |name, _| !names.contains(name));
        let (removed, mut updated): (Vec<_>, _) =
            (gone.map(|(name, _)| name).collect(), Vec::new());
        self.servers.send_modify(|servers| {
            let stop = |hosted: Arc<Hosted>| hosted.close("was changed, disabled or removed");
            removed
                .iter()
                .filter_map(|name| servers.remove(name))
                .for_each(stop);
            for server in stored {
                let wanted = match desired.get(&server.name) {
                    _ if server.approved => server.desired(),
                    // Removing it would delete its values on the device.
                    Some(known) => Server {
                        enabled: false,
                        ..known.clone()
                    },
                    None => continue,
                };
                if desired.insert(server.name.clone(), wanted.clone()).as_ref() != Some(&wanted) {
                    servers.remove(&server.name).into_iter().for_each(stop);
                    if wanted.enabled {
                        let hosted = Hosted::new(
                            app,
                            self,
                            server.id,
                            wanted.clone(),
                            memories.remove(&server.id),
                        );
                        servers.insert(server.name, hosted);
                    }
                    updated.push(wanted);
                }
            }
        });
        (updated, removed)
    }

    pub(super) fn receive(&self, text: &ByteString) {
        let hosted = |name: &str| self.servers.borrow().get(name).cloned();
        match Frame::parse(text) {
            Ok(Frame::Mcp { server_id, frame }) => {
                hosted(&server_id)
                    .inspect(|hosted| hosted.upstream.receive(text.slice_ref(frame), None));
            }
            Ok(Frame::Control(Control::Ping)) => drop(self.queue.control(&Control::Pong)),
            Ok(Frame::Control(Control::ServerSpawnResult {
                server_id,
                ok,
                error,
                ..
            })) => {
                hosted(&server_id).inspect(|hosted| hosted.spawned(ok, &error.unwrap_or_default()));
            }
            Ok(Frame::Control(Control::TunnelError(error))) => {
                error
                    .server_id
                    .as_deref()
                    .and_then(hosted)
                    .inspect(|hosted| hosted.failed(&error, &self.queue));
            }
            Ok(Frame::Control(_)) => {}
            Err(error) => tracing::debug!(device = self.key.device, "dropped a frame: {error}"),
        }
    }

    pub fn status(&self) -> DeviceStatus {
        self.servers
            .borrow()
            .iter()
            .map(|(name, hosted)| (name.clone(), hosted.status()))
            .collect()
    }

    pub fn server_status(&self, name: &str) -> Option<ServerStatus> {
        self.servers
            .borrow()
            .get(name)
            .map(|hosted| hosted.status())
    }

    /// Ends this link if the device has made a later one.
    pub fn yield_to(&self, connection: i64) {
        if connection > self.connection {
            self.replaced.cancel();
        }
    }

    pub(super) fn calls_in_flight(&self) -> usize {
        self.calls.len()
    }

    pub fn admit(self: Arc<Self>, request: &Request) -> Option<Admitted> {
        let counted = (request.method != LISTEN).then(|| self.calls.token());
        (!self.calls.is_closed()).then(|| Admitted {
            link: self,
            _counted: counted,
        })
    }
}

impl Admitted {
    pub async fn call(self, server: &str, request: Request, peer: Arc<dyn Peer>) -> Outcome {
        let mut servers = self.link.servers.subscribe();
        let known = timeout(
            CATCH_UP,
            servers.wait_for(|servers| servers.contains_key(server)),
        )
        .await;
        let upstream = known
            .ok()
            .and_then(Result::ok)
            .map(|servers| servers[server].upstream.clone());
        upstream
            .ok_or_else(|| Error::unavailable(format!("Server {server} is not running")))?
            .call(request, peer)
            .await
    }
}

impl Open {
    /// Runs until the gateway wants the connection closed, and says why.
    pub(super) async fn keep(&self) -> CloseFrame {
        let mut edits = self.edits.clone();
        loop {
            tokio::select! {
                _ = edits.changed() => {
                    if Box::pin(self.follow()).await.is_err() {
                        sleep(Duration::from_secs(1)).await;
                        edits.mark_changed();
                    }
                    sleep(EDIT_PAUSE).await;
                }
                () = self.link.replaced.cancelled() => return closing(CloseCode::Policy, close::REPLACED),
                () = self.app.relay.stopping.cancelled() => {
                    Box::pin(self.send_away()).await;
                    return closing(CloseCode::Away, "the gateway is stopping");
                }
            }
        }
    }

    async fn follow(&self) -> store::Result<()> {
        let (Self { app, link, .. }, DeviceKey { user, device }) = (self, &self.link.key);
        if app.relay.cluster.is_some() {
            // Word of a later connection may have been lost.
            app.store
                .device_whereabouts(user, device)
                .await?
                .inspect(|newest| link.yield_to(newest.connection));
        }
        let (updated, removed) = link.reconcile(
            app,
            app.store.servers(user, Some(device)).await?,
            &mut HashMap::new(),
        );
        if !updated.is_empty() || !removed.is_empty() {
            let _ = link.queue.control(&Control::DesiredStateUpdate {
                added: Vec::new(),
                updated,
                removed: removed.into_iter().map(Into::into).collect(),
            });
            announce(app, &link.key, link.connection);
        }
        self.cancel_parked_calls_of_the_revoked().await
    }

    async fn cancel_parked_calls_of_the_revoked(&self) -> store::Result<()> {
        let servers: Vec<_> = self.link.servers.borrow().values().cloned().collect();
        for hosted in servers {
            for holder in hosted.upstream.parked_holders() {
                if self.app.store.holder_of(&holder).await?.is_none() {
                    hosted.upstream.cancel_parked(&holder);
                }
            }
        }
        Ok(())
    }

    /// Finishes the calls in flight. New ones wait for the device to connect again.
    async fn send_away(&self) {
        let DeviceKey { user, device } = &self.link.key;
        loop {
            let turn = STORE_TURNS.acquire().await;
            let until = store::now() + MOVE_LIMIT;
            let _ = self
                .app
                .store
                .device_moving(user, device, broker_mcp::instance(), until)
                .await;
            drop(turn);
            self.link.calls.close();
            if timeout(CATCH_UP, self.link.calls.wait()).await.is_ok() {
                return;
            }
        }
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        self.app.devices.remove(&self.link);
        let lost = format!(
            "is out of reach: device {} went offline, and the outcome of a call in flight is unknown",
            self.link.key.device
        );
        self.link
            .servers
            .borrow()
            .values()
            .for_each(|hosted| hosted.close(&lost));
        announce(&self.app, &self.link.key, self.link.connection);
    }
}
