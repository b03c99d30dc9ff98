//! One connection of one device, from its hello to its end.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use broker_mcp::{ByteString, Error, Method, Outcome, Peer, Request, Service};
use broker_schema::{Control, Frame, PROTOCOL_VERSION, Server};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};
use tokio::time::{sleep, timeout};

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::hosted::HostedServer;
use super::queue::Queue;
use super::{DeviceKey, DeviceStatus, LocalDirectory, ServerStatus};
use crate::health::LAST_REQUEST;
use crate::store::{self, Hello, StoredHandshake};

/// How long a call waits for this link to learn of its server. The caller and the link each read
/// the store after an edit, and the caller may be first.
const CATCH_UP: Duration = Duration::from_secs(3);
/// Edits that come within this long of one another are applied together, since each look reads
/// every server.
const EDIT_PAUSE: Duration = Duration::from_millis(100);
/// How long calls wait for a device that was sent away, in seconds.
const MOVE_LIMIT: i64 = 20;

/// Thousands of devices may connect or be sent away at once. They queue here, so that they neither
/// time out waiting for a database connection nor take all of those from clients.
static STORE_SLOTS: Semaphore = Semaphore::const_new(4);

pub struct DeviceLink {
    pub key: DeviceKey,
    /// The store numbers each device's connections, so that replicas agree on which is the newest.
    pub connection: i64,
    pub queue: Queue,
    /// What the device has been told to run.
    desired: Mutex<BTreeMap<String, Server>>,
    servers: watch::Sender<BTreeMap<String, Arc<HostedServer>>>,
    /// Closed once the device is being sent away.
    calls: TaskTracker,
    replaced: CancellationToken,
}

/// Why the gateway ends a link.
#[derive(Debug, PartialEq)]
pub enum Ending {
    /// The device has connected again.
    Replaced,
    Stopping,
}

/// Keeps a link registered. Dropping it ends every call on it.
pub struct OpenLink {
    pub link: Arc<DeviceLink>,
    directory: Arc<LocalDirectory>,
    edits: watch::Receiver<()>,
}

/// The right to make one call, which a stopping gateway waits for.
pub struct CallPermit {
    link: Arc<DeviceLink>,
    _counted: Option<TaskTrackerToken>,
}

impl DeviceLink {
    pub(super) async fn open(
        directory: &Arc<LocalDirectory>,
        key: DeviceKey,
        queue: Queue,
        hello: Hello,
        running: Vec<String>,
    ) -> store::Result<Option<OpenLink>> {
        let _turn = STORE_SLOTS.acquire().await;
        let edits = directory.bus.watch_stored(&key.user);
        let stored = directory
            .store
            .servers(&key.user, Some(&key.device))
            .await?;
        let mut memories = directory.store.handshakes(&key.user, &key.device).await?;
        let connection = directory
            .store
            .device_connected(&key.user, &key.device, &hello, broker_mcp::instance())
            .await?;
        let Some(connection) = connection else {
            return Ok(None);
        };

        let link = Arc::new(Self {
            key,
            connection,
            queue,
            desired: Mutex::default(),
            servers: watch::Sender::default(),
            calls: TaskTracker::new(),
            replaced: CancellationToken::new(),
        });
        let servers = link.reconcile(directory, stored, &mut memories).0;
        let _ = link.queue.control(&Control::ServerHello {
            protocol_version: PROTOCOL_VERSION,
            servers,
        });
        for (name, hosted) in link.servers.borrow().iter() {
            if running.contains(name) {
                hosted.resume();
            }
        }
        directory.add(&link);
        directory.announce(&link.key, connection);
        Ok(Some(OpenLink {
            link,
            directory: directory.clone(),
            edits,
        }))
    }

    /// Follows the store. Returns the servers that the device must be told of, and those it must
    /// remove.
    fn reconcile(
        &self,
        directory: &Arc<LocalDirectory>,
        stored: Vec<store::StoredServer>,
        memories: &mut HashMap<i64, StoredHandshake>,
    ) -> (Vec<Server>, Vec<String>) {
        let mut desired = self.desired.lock();
        let names: HashSet<_> = stored.iter().map(|server| &server.name).collect();
        let gone = desired.extract_if(.., |name, _| !names.contains(name));
        let removed: Vec<_> = gone.map(|(name, _)| name).collect();
        let mut updated = Vec::new();
        self.servers.send_modify(|servers| {
            for name in &removed {
                stop(servers, name);
            }
            for server in stored {
                let wanted = match desired.get(&server.name) {
                    _ if server.approved => server.desired(),
                    // An approved server whose new command waits for an admin is disabled rather
                    // than removed, since removing it would delete its values on the device.
                    Some(known) => Server {
                        enabled: false,
                        ..known.clone()
                    },
                    None => continue,
                };
                if desired.insert(server.name.clone(), wanted.clone()).as_ref() != Some(&wanted) {
                    stop(servers, &server.name);
                    if wanted.enabled {
                        let hosted = HostedServer::new(
                            directory,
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
                if let Some(hosted) = hosted(&server_id) {
                    hosted.upstream.receive(text.slice_ref(frame), None);
                }
            }
            Ok(Frame::Control(Control::Ping)) => drop(self.queue.control(&Control::Pong)),
            Ok(Frame::Control(Control::ServerSpawnResult {
                server_id,
                ok,
                error,
                failure_kind,
            })) => match hosted(&server_id) {
                Some(hosted) if ok => hosted.upstream.started(),
                Some(hosted) => hosted.not_started(failure_kind, &error.unwrap_or_default()),
                None => {}
            },
            Ok(Frame::Control(Control::TunnelError(error))) => {
                if let Some(hosted) = error.server_id.as_deref().and_then(hosted) {
                    hosted.failed(&error, &self.queue);
                }
            }
            Ok(Frame::Control(_)) => {}
            Err(error) => tracing::debug!(device = &*self.key.device, "dropped a frame: {error}"),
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
    pub fn end_if_older_than(&self, connection: i64) {
        if connection > self.connection {
            self.replaced.cancel();
        }
    }

    pub(super) fn calls_in_flight(&self) -> usize {
        self.calls.len()
    }

    /// `None` once the device is being sent away.
    pub fn admit(self: Arc<Self>, request: &Request) -> Option<CallPermit> {
        // A listen has no end, so stopping doesn't wait for it. The token is taken before the
        // check, so that `send_away` can't find no calls in flight between the two.
        let counted = (request.method != Method::Listen).then(|| self.calls.token());
        (!self.calls.is_closed()).then(|| CallPermit {
            link: self,
            _counted: counted,
        })
    }
}

fn stop(servers: &mut BTreeMap<String, Arc<HostedServer>>, name: &str) {
    if let Some(hosted) = servers.remove(name) {
        hosted.close("was changed, disabled or removed");
    }
}

impl CallPermit {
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

impl OpenLink {
    /// Runs until the gateway wants the connection closed, and says why.
    ///
    /// The two steps that query the store are boxed, so that an idle link doesn't keep room for
    /// them.
    pub(super) async fn run(&self) -> Ending {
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
                () = self.link.replaced.cancelled() => return Ending::Replaced,
                () = self.directory.health.stop.cancelled() => {
                    sleep(LAST_REQUEST).await;
                    Box::pin(self.send_away()).await;
                    return Ending::Stopping;
                }
            }
        }
    }

    async fn follow(&self) -> store::Result<()> {
        let Self {
            directory, link, ..
        } = self;
        let DeviceKey { user, device } = &link.key;
        // The device may have connected to another replica, and the notice of that may have been
        // lost.
        if directory.replicas.is_some()
            && let Some(newest) = directory.store.device_location(user, device).await?
        {
            link.end_if_older_than(newest.connection);
        }
        let (updated, removed) = link.reconcile(
            directory,
            directory.store.servers(user, Some(device)).await?,
            &mut HashMap::new(),
        );
        if !updated.is_empty() || !removed.is_empty() {
            let _ = link.queue.control(&Control::DesiredStateUpdate {
                added: Vec::new(),
                updated,
                removed: removed.into_iter().map(Into::into).collect(),
            });
            directory.announce(&link.key, link.connection);
        }
        self.cancel_parked_calls_of_the_revoked().await
    }

    /// A *parked* call waits on its server while its client is away fetching input. No connection
    /// carries it, so nothing else would end it when its token is revoked.
    async fn cancel_parked_calls_of_the_revoked(&self) -> store::Result<()> {
        let servers: Vec<_> = self.link.servers.borrow().values().cloned().collect();
        for hosted in servers {
            for holder in hosted.upstream.parked_holders() {
                if !self
                    .directory
                    .store
                    .holder_exists(&holder.as_str().into())
                    .await?
                {
                    hosted.upstream.cancel_parked(&holder);
                }
            }
        }
        Ok(())
    }

    /// Finishes the calls in flight. The device is marked as moving first, so that new calls wait
    /// for it to connect again, and the mark is renewed for as long as a call takes.
    async fn send_away(&self) {
        let DeviceKey { user, device } = &self.link.key;
        loop {
            let turn = STORE_SLOTS.acquire().await;
            let until = store::now() + MOVE_LIMIT;
            let _ = self
                .directory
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

impl Drop for OpenLink {
    fn drop(&mut self) {
        self.directory.remove(&self.link);
        let lost = format!(
            "is out of reach: device {} went offline, and the outcome of a call in flight is unknown",
            self.link.key.device
        );
        for hosted in self.link.servers.borrow().values() {
            hosted.close(&lost);
        }
        self.directory
            .announce(&self.link.key, self.link.connection);
    }
}
