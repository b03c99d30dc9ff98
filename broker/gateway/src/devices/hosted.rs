//! One server on a connected device: what the device reports of it, and what the gateway knows.

use std::sync::Arc;
use std::time::Duration;

use broker_mcp::{ByteString, Client, Error, Filter, Handshake, Json, LISTEN, List, Memory, Nobody, Object};
use broker_mcp::{Options, Outcome, Peer, Phase, Request, Service, Task, Upstream, code, revision};
use broker_schema::{Control, Server, TunnelError, code as tunnel};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::link::Link;
use super::queue::Queue;
use super::{DeviceKey, ServerState, ServerStatus, Tool, announce};
use crate::app::App;
use crate::secret;

/// A device's policy names this command when it refuses a server.
const REFUSAL: &str = "server approve";
const LIST_RETRY: Duration = Duration::from_secs(15);
/// Bounds the work that a server causes by announcing changes without pause.
const LIST_PAUSE: Duration = Duration::from_millis(100);

pub struct Hosted {
    pub upstream: Arc<Upstream>,
    server: Server,
    earlier: Mutex<Option<Handshake>>,
    status: Arc<Mutex<ServerStatus>>,
    follower: Mutex<Option<Task>>,
}

impl Hosted {
    /// `remembered` is the server's row of the handshakes table.
    pub fn new(
        app: &Arc<App>,
        link: &Link,
        id: i64,
        server: Server,
        remembered: Option<(String, String)>,
    ) -> Arc<Self> {
        let launch = secret::hash(&Json::of(&server).text());
        let saved =
            remembered.filter(|(then, _)| *then == launch).map(|(_, memory)| memory).unwrap_or_default();
        let memory: Memory = serde_json::from_str(&saved).unwrap_or_default();
        let options = Options { shared: true, timeout: app.relay.call_timeout };
        let upstream = Upstream::new(link.queue.wire(&server.server_id), options, memory.first);
        let status = Arc::<Mutex<ServerStatus>>::default();
        let follower = Follower {
            app: app.clone(),
            key: link.key.clone(),
            connection: link.connection,
            upstream: upstream.clone(),
            status: status.clone(),
            changed: Arc::default(),
        };
        let follower = Some(Task::spawn(follower.run(id, launch, saved))).into();
        Arc::new(Self { upstream, server, earlier: memory.handshake.into(), status, follower })
    }

    pub fn status(&self) -> ServerStatus {
        self.status.lock().clone()
    }

    /// The process was running before the device connected.
    pub fn resume(&self) {
        self.upstream.resume(self.earlier.lock().take());
    }

    fn error(&self, what: &str) -> Error {
        Error::unavailable(format!("Server {} {what:.16000}", self.server.name))
    }

    pub fn spawned(&self, ok: bool, why: &str) {
        match (ok, why.contains(REFUSAL)) {
            (true, _) => self.upstream.started(),
            (false, true) => self
                .upstream
                .down(self.error(&format!("was refused by the device's policy: {why}")).with_data(refused())),
            (false, false) => self.upstream.down(self.error(&format!("could not be started: {why}"))),
        }
    }

    pub fn failed(&self, failure: &TunnelError, queue: &Queue) {
        let message = &failure.message;
        match (&*failure.code, &failure.related_jsonrpc_id) {
            (tunnel::SERVER_OFFLINE | tunnel::SERVER_UNRESPONSIVE, _) => {
                if self.upstream.exited(self.error(&format!("has stopped: {message}"))) {
                    // Not every daemon restarts a server unasked.
                    let updated = vec![self.server.clone()];
                    let _ = queue.control(&Control::DesiredStateUpdate {
                        added: Vec::new(),
                        updated,
                        removed: Vec::new(),
                    });
                }
            }
            (tunnel::FRAME_TOO_LARGE, Some(id)) => {
                self.upstream.fail(&Json::of(id), Error::new(code::OVER_LIMIT, format!("{message:.2000}")));
            }
            (_, Some(id)) => drop(
                self.upstream.fail(&Json::of(id), self.error(&format!("did not get the call: {message}"))),
            ),
            (_, None) => {}
        }
    }

    /// `what` completes a sentence about the server.
    pub fn close(&self, what: &str) {
        self.follower.lock().take();
        self.upstream.close(self.error(what));
    }
}

fn refused() -> Object {
    Object::new().with("refusedByPolicy", true)
}

/// Keeps a server's status, tools and stored handshake up to date.
struct Follower {
    app: Arc<App>,
    key: DeviceKey,
    connection: i64,
    upstream: Arc<Upstream>,
    status: Arc<Mutex<ServerStatus>>,
    changed: Arc<ToolsChanged>,
}

#[derive(Default)]
struct ToolsChanged(Notify);

impl Peer for ToolsChanged {
    fn notify(&self, method: ByteString, _: Object) {
        if method == List::Tools.changed() {
            self.0.notify_one();
        }
    }

    fn ask(&self, method: ByteString, params: Object) -> BoxFuture<'static, Outcome> {
        Nobody.ask(method, params)
    }
}

impl Follower {
    async fn run(self, id: i64, launch: String, mut saved: String) {
        let filter = Filter { tools: true, ..Filter::default() };
        let listen = Request::new(LISTEN, filter.params(), Arc::new(Client::own(revision::MODERN)));
        let follow = async {
            let mut phases = self.upstream.phase();
            loop {
                let phase = phases.borrow_and_update().clone();
                let memory = Json::of(&self.upstream.memory()).text().into_owned();
                // While it opens, the handshake on record may still be the right one.
                if memory != saved && !matches!(phase, Phase::Opening) {
                    match Box::pin(self.app.store.put_handshake(id, &launch, &memory)).await {
                        Ok(()) => saved = memory,
                        Err(error) => tracing::warn!("a server's handshake was not saved: {error}"),
                    }
                }
                tokio::select! {
                    _ = phases.changed() => {}
                    () = self.report(phase) => {}
                }
            }
        };
        tokio::select! {
            _ = self.upstream.call(listen, self.changed.clone()) => {}
            () = follow => {}
        }
    }

    /// Never returns.
    async fn report(&self, phase: Phase) {
        match phase {
            Phase::Opening => self.publish(ServerStatus::default()),
            Phase::Refused(error) => {
                self.publish_failure(ServerState::Failed, format!("The handshake failed: {error}"))
            }
            Phase::Down(error) if error.0.get("data").is_some() => {
                self.publish_failure(ServerState::Refused, error.to_string())
            }
            Phase::Down(error) => self.publish_failure(ServerState::Failed, error.to_string()),
            Phase::Ready(handshake) => loop {
                let listed = Box::pin(self.list_tools(&handshake)).await;
                let _ =
                    timeout(if listed { Duration::MAX } else { LIST_RETRY }, self.changed.0.notified()).await;
                sleep(LIST_PAUSE).await;
            },
        }
        std::future::pending().await
    }

    async fn list_tools(&self, handshake: &Handshake) -> bool {
        let _already_covered = futures_util::FutureExt::now_or_never(self.changed.0.notified());
        let (has_prompts, has_resources) = (handshake.has(&["prompts"]), handshake.has(&["resources"]));
        let mut status =
            ServerStatus { state: ServerState::Ready, has_prompts, has_resources, ..ServerStatus::default() };
        match List::Tools.fetch(&*self.upstream).await {
            Ok(mut tools) => {
                tools.sort_by(|a, b| a.0.cmp(&b.0));
                status.tools = Arc::new(
                    tools
                        .into_iter()
                        .map(|(name, tool)| Tool { name, definition: tool.text().into() })
                        .collect(),
                );
            }
            Err(_) if !handshake.has(&["tools"]) => {}
            // The phase is about to say why.
            Err(_) if self.upstream.handshake().is_none() => return false,
            Err(error) => {
                status.tools = self.status.lock().tools.clone();
                status.error = Some(format!("Its tools could not be listed: {:.2000}", error.to_string()));
            }
        }
        let listed = status.error.is_none();
        self.publish(status);
        listed
    }

    fn publish_failure(&self, state: ServerState, error: String) {
        self.publish(ServerStatus {
            state,
            error: Some(format!("{error:.16000}")),
            ..ServerStatus::default()
        });
    }

    fn publish(&self, mut new: ServerStatus) {
        let mut status = self.status.lock();
        new.error = new.error.or_else(|| status.error.clone());
        if *status != new {
            *status = new;
            drop(status);
            announce(&self.app, &self.key, self.connection);
        }
    }
}
