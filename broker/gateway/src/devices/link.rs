//! One link of one device: its servers and their calls, from a hello until the device is given up.
//!
//! With the `resume` extension a link outlives its connections, which `carrier` attaches one after another.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use broker_mcp::{Error, Method, Outcome, Peer, Request};
use broker_schema::{Control, Extensions, KnownServers, PROTOCOL_VERSION, Server, ServerId};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::time::{sleep, timeout};

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::connection::Connection;
use super::context::Context;
use super::hosted::HostedServer;
use super::queue::Queue;
use super::values::PendingEdits;
use super::{DeviceKey, DeviceStatus, LocalDirectory, ServerStatus, plain};
use crate::health::LAST_REQUEST;
use crate::ids::HolderId;
use crate::store::{self, Hello, StoredMemory};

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
    /// The store numbers each device's links, so that replicas agree on which is the newest.
    pub connection: i64,
    pub queue: Queue,
    pub extensions: Extensions,
    pub edits: PendingEdits,
    /// What the device names to resume it: this replica's name, a hyphen, and a random number.
    id: String,
    /// Whose credential opened it. No other may resume it.
    holder: HolderId,
    resumed: mpsc::Sender<Connection>,
    presence: watch::Sender<Presence>,
    pings: AtomicU64,
    pongs: watch::Sender<u64>,
    /// All of the device's servers, as it has been told of them.
    known: Mutex<KnownServers>,
    /// What the device has been told to run.
    desired: Mutex<BTreeMap<String, Server>>,
    servers: watch::Sender<BTreeMap<String, HostedServer>>,
    /// Closed once the device is being sent away.
    calls: TaskTracker,
    replaced: CancellationToken,
}

/// What a device's hello says, and whose credential came with it.
pub struct Arrival {
    pub hello: Hello,
    pub holder: HolderId,
    pub extensions: Extensions,
    /// The servers whose process has kept running.
    pub running: Vec<String>,
}

/// A device's request to resume a link.
#[derive(Serialize, Deserialize)]
pub struct Resume {
    pub key: DeviceKey,
    pub holder: HolderId,
    pub link_id: String,
}

impl Resume {
    /// The replica that holds the link, if the device is to be believed.
    pub fn replica(&self) -> Option<&str> {
        let (replica, _) = self.link_id.split_once('-')?;
        Some(replica)
    }
}

/// Whether a link has a connection. The table in `carrier` says what each state means for calls.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Presence {
    Connected,
    Away,
    Offline,
    Ended,
}

/// How the store differs from what the device has been told.
struct Changes {
    updated: Vec<Server>,
    removed: Vec<ServerId>,
    /// Absent if it is the same.
    known: Option<KnownServers>,
}

/// A link that has just been opened.
pub struct Opened {
    pub open: OpenLink,
    /// To send before all else.
    pub hello: Control,
    /// The connections on which the device resumes the link.
    pub resumed: mpsc::Receiver<Connection>,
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
    /// What the store had as the device's known servers when the link was opened.
    recorded: KnownServers,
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
        arrival: Arrival,
    ) -> store::Result<Option<Opened>> {
        let _turn = STORE_SLOTS.acquire().await;
        let edits = directory.bus.watch_stored(&key.user);
        let stored = directory
            .store
            .servers(&key.user, Some(&key.device))
            .await?;
        let mut memories = directory.store.memories(&key.user, &key.device).await?;
        let recorded = if arrival.extensions.values {
            KnownServers::new()
        } else {
            directory
                .store
                .known_servers(&key.user, &key.device)
                .await?
        };
        let connection = directory
            .store
            .device_connected(
                &key.user,
                &key.device,
                &arrival.hello,
                broker_mcp::instance(),
            )
            .await?;
        let Some(connection) = connection else {
            return Ok(None);
        };

        let (resumed_sender, resumed) = mpsc::channel(2);
        let link = Arc::new(Self {
            extensions: arrival.extensions,
            edits: PendingEdits::default(),
            id: format!("{}-{}", broker_mcp::instance(), broker_mcp::nonce()),
            holder: arrival.holder,
            resumed: resumed_sender,
            presence: watch::Sender::new(Presence::Connected),
            pings: AtomicU64::new(0),
            pongs: watch::Sender::new(0),
            known: Mutex::new(recorded.clone()),
            key,
            connection,
            queue,
            desired: Mutex::default(),
            servers: watch::Sender::default(),
            calls: TaskTracker::new(),
            replaced: CancellationToken::new(),
        });
        let mut changes = link.reconcile(directory, stored, &mut memories);
        let mut running = arrival.running;
        running.retain(|name| {
            !changes
                .removed
                .iter()
                .any(|removed| removed.as_str() == name)
        });
        for frame in plain::missed_removals(&mut changes.updated, changes.removed) {
            let _ = link.queue.control(&frame);
        }
        let known = link.extensions.values.then(|| link.known.lock().clone());
        let hello = link.hello(changes.updated, known);
        // A pool learns of its processes from the device's offer.
        for (name, hosted) in link.servers.borrow().iter() {
            if let HostedServer::Single(single) = hosted
                && running.contains(name)
            {
                single.resume();
            }
        }
        directory.add(&link);
        directory.announce(&link.key, connection);
        let open = OpenLink {
            link,
            directory: directory.clone(),
            edits,
            recorded,
        };
        Ok(Some(Opened {
            open,
            hello,
            resumed,
        }))
    }

    pub(super) fn hello(
        &self,
        servers: Vec<Server>,
        known_servers: Option<KnownServers>,
    ) -> Control {
        Control::ServerHello {
            protocol_version: PROTOCOL_VERSION,
            servers,
            extensions: self.extensions,
            link: self.extensions.resume.then(|| self.id.clone()),
            known_servers,
        }
    }

    pub(super) fn is_named_by(&self, resume: &Resume) -> bool {
        self.extensions.resume && self.id == resume.link_id && self.holder == resume.holder
    }

    /// Carries on over `connection`. If the link has just ended that is dropped, and the device dials again.
    pub(super) fn attach(&self, connection: Connection) {
        let _ = self.resumed.try_send(connection);
    }

    pub(super) fn watch_presence(&self) -> watch::Receiver<Presence> {
        self.presence.subscribe()
    }

    pub(super) fn presence(&self) -> Presence {
        *self.presence.borrow()
    }

    pub(super) async fn wait_for_presence(&self, is_awaited: impl FnMut(&Presence) -> bool) {
        let _ = self.presence.subscribe().wait_for(is_awaited).await;
    }

    pub(super) async fn ended(&self) {
        self.wait_for_presence(|presence| *presence == Presence::Ended)
            .await;
    }

    /// Returns how many pings the device has been sent.
    pub(super) fn ping(&self) -> Result<u64, Error> {
        let count = self.pings.fetch_add(1, Ordering::SeqCst) + 1;
        self.queue.control(&Control::Ping).map(|()| count)
    }

    /// Waits until the device has read all that is queued now. It applies frames in order, so a pong
    /// shows that.
    pub(super) async fn round_trip(&self) -> Result<(), Error> {
        let pings = self.ping()?;
        let _ = self
            .pongs
            .subscribe()
            .wait_for(|pongs| *pongs >= pings)
            .await;
        Ok(())
    }

    /// Follows the store. Returns what the device must be told.
    fn reconcile(
        &self,
        directory: &Arc<LocalDirectory>,
        stored: Vec<store::StoredServer>,
        memories: &mut HashMap<i64, StoredMemory>,
    ) -> Changes {
        let mut desired = self.desired.lock();
        let known: KnownServers = stored
            .iter()
            .map(|server| (server.name.as_str().into(), server.id as u64))
            .collect();
        let before = std::mem::replace(&mut *self.known.lock(), known.clone());
        let removed = gone(&before, &known);
        for name in &removed {
            desired.remove(name.as_str());
        }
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
                            Context::new(directory, self),
                            server.id,
                            wanted.clone(),
                            memories.remove(&server.id).unwrap_or_default(),
                        );
                        servers.insert(server.name, hosted);
                    }
                    updated.push(wanted);
                }
            }
        });
        Changes {
            updated,
            removed,
            known: (known != before).then_some(known),
        }
    }

    pub(super) fn server(&self, name: &str) -> Option<HostedServer> {
        self.servers.borrow().get(name).cloned()
    }

    pub(super) fn all_servers(&self) -> Vec<HostedServer> {
        self.servers.borrow().values().cloned().collect()
    }

    pub(super) fn pong(&self) {
        self.pongs.send_modify(|pongs| *pongs += 1);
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

/// A server that was removed and added again has the same name and a new id, and counts as gone.
fn gone(before: &KnownServers, now: &KnownServers) -> Vec<ServerId> {
    let gone = before
        .iter()
        .filter(|(name, id)| now.get(*name) != Some(id));
    gone.map(|(name, _)| name.clone()).collect()
}

fn stop(servers: &mut BTreeMap<String, HostedServer>, name: &str) {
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
        let hosted = known
            .ok()
            .and_then(Result::ok)
            .map(|servers| servers[server].clone());
        hosted
            .ok_or_else(|| Error::unavailable(format!("Server {server} is not running")))?
            .call(request, peer)
            .await
    }
}

impl OpenLink {
    pub(super) fn set_presence(&self, presence: Presence) {
        let before = self.link.presence.send_replace(presence);
        // `Away` looks the same as `Connected` from outside.
        if before == Presence::Offline || presence == Presence::Offline {
            self.directory
                .announce(&self.link.key, self.link.connection);
        }
    }

    /// Runs until the gateway wants the connection closed, and says why.
    ///
    /// The two steps that query the store are boxed, so that an idle link doesn't keep room for
    /// them.
    pub(super) async fn run(&self) -> Ending {
        if self.link.extensions.values {
            return self.follow_until_ending().await;
        }
        tokio::select! {
            ending = self.follow_until_ending() => ending,
            never = Box::pin(self.record_known_servers()) => match never {},
        }
    }

    async fn follow_until_ending(&self) -> Ending {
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
                    tokio::select! {
                        biased;
                        () = Box::pin(self.send_away()) => {}
                        () = self.wont_be_back() => {}
                    }
                    Box::pin(self.flush()).await;
                    return Ending::Stopping;
                }
            }
        }
    }

    /// Keeps the record from which [`plain::missed_removals`] are found. A server leaves it only once
    /// the device has read of its removal.
    async fn record_known_servers(&self) -> Infallible {
        let DeviceKey { user, device } = &self.link.key;
        let mut recorded = self.recorded.clone();
        // `reconcile` marks this after every look at the store, and queues its frames without waiting.
        let mut looks = self.link.servers.subscribe();
        loop {
            let known = self.link.known.lock().clone();
            if known == recorded {
                let _ = looks.changed().await;
                continue;
            }
            let is_read =
                gone(&recorded, &known).is_empty() || self.link.round_trip().await.is_ok();
            let store = &self.directory.store;
            if is_read && store.set_known_servers(user, device, &known).await.is_ok() {
                recorded = known;
            } else {
                sleep(Duration::from_secs(1)).await;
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
        let Changes {
            updated,
            removed,
            known,
        } = link.reconcile(
            directory,
            directory.store.servers(user, Some(device)).await?,
            &mut HashMap::new(),
        );
        if let Some(servers) = known
            && link.extensions.values
        {
            let _ = link.queue.control(&Control::KnownServers { servers });
        }
        if !updated.is_empty() || !removed.is_empty() {
            let _ = link.queue.control(&Control::DesiredStateUpdate {
                added: Vec::new(),
                updated,
                removed,
            });
            directory.announce(&link.key, link.connection);
        }
        self.end_what_the_revoked_have_left().await?;
        self.stop_instances_of_former_colleagues().await
    }

    async fn stop_instances_of_former_colleagues(&self) -> store::Result<()> {
        for pool in self
            .link
            .all_servers()
            .iter()
            .filter_map(HostedServer::pool)
        {
            // The pool's colleagues are read before the store's. In the other order, one who accepts and
            // calls between the two reads would be taken for a former colleague.
            let mut former = pool.colleagues();
            if former.is_empty() {
                continue;
            }
            for id in self.directory.store.colleague_ids(pool.server_id()).await? {
                former.remove(&id);
            }
            for id in former {
                pool.unshare(&id);
            }
        }
        Ok(())
    }

    /// No connection carries an instance or a parked call, so nothing else would end those when their
    /// token is revoked.
    async fn end_what_the_revoked_have_left(&self) -> store::Result<()> {
        let servers = self.link.all_servers();
        let holders: BTreeSet<String> = servers.iter().flat_map(HostedServer::holders).collect();
        for holder in holders {
            let holder = HolderId::from(holder);
            if !holder.is_dashboard() && !self.directory.store.holder_exists(&holder).await? {
                for hosted in &servers {
                    hosted.revoke(&holder);
                }
            }
        }
        Ok(())
    }

    /// Completes when a stopping gateway should give up on the device. Such a gateway accepts no
    /// connection, so a device that has lost its own can resume only through another replica. That is
    /// waited for only while the device is `Away`, and not at all if there is no other replica.
    async fn wont_be_back(&self) {
        let stands_alone = self.directory.replicas.is_none();
        let is_gone = |presence: &Presence| match presence {
            Presence::Connected => false,
            Presence::Away => stands_alone,
            Presence::Offline | Presence::Ended => true,
        };
        self.link.wait_for_presence(is_gone).await;
    }

    async fn flush(&self) {
        let _turn = STORE_SLOTS.acquire().await;
        for hosted in self.link.all_servers() {
            hosted.flush().await;
        }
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
        self.link.presence.send_replace(Presence::Ended);
        if let Queue::Link(packets) = &self.link.queue {
            packets.close();
        }
        // Colleagues get this error too, so it doesn't name the device.
        let lost = "is out of reach: its device went offline, and the outcome of a call in flight is unknown";
        for hosted in self.link.servers.borrow().values() {
            hosted.close(lost);
        }
        self.directory
            .announce(&self.link.key, self.link.connection);
    }
}
