//! Keeping a server's status, tools and stored handshake up to date.

use std::sync::Arc;
use std::time::Duration;

use broker_mcp::{Client, Filter, Handshake, Json, List, Method, Nobody, Object, Outcome};
use broker_mcp::{Peer, Phase, Request, Revision, Service, Upstream};
use broker_text::head;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::launch::Launch;
use super::{DeviceKey, LocalDirectory, ServerFailure, ServerState, ServerStatus, Tool};
use crate::store::{StoredHandshake, now};

const LIST_RETRY: Duration = Duration::from_secs(15);
/// Bounds the work that a server causes by announcing changes without pause.
const LIST_PAUSE: Duration = Duration::from_millis(100);
/// Of one server's instructions, this much is kept for the merged endpoint.
const MAX_INSTRUCTIONS: usize = 16 << 10;

pub struct StatusMonitor {
    pub directory: Arc<LocalDirectory>,
    pub key: DeviceKey,
    pub connection: i64,
    pub upstream: Arc<Upstream>,
    pub status: Arc<Mutex<ServerStatus>>,
    pub changed: Arc<ToolsChanged>,
}

#[derive(Default)]
pub struct ToolsChanged(Notify);

impl Peer for ToolsChanged {
    fn notify(&self, method: Method, _: Object) {
        if method == List::Tools.changed() {
            self.0.notify_one();
        }
    }

    fn ask(&self, method: Method, params: Object) -> BoxFuture<'static, Outcome> {
        Nobody.ask(method, params)
    }
}

impl StatusMonitor {
    /// Runs until the server is closed. `saved` is what the store has of it.
    ///
    /// The query and the listing are boxed, so that an idle server's task doesn't keep room for
    /// them.
    pub async fn run(self, id: i64, launch: Arc<Launch>, mut saved: StoredHandshake) {
        let filter = Filter {
            tools: true,
            ..Filter::default()
        };
        let listen = Request::new(
            Method::Listen,
            filter.params(),
            Arc::new(Client::own(Revision::MODERN)),
        );
        let follow = async {
            let mut phases = self.upstream.phase();
            let mut first = true;
            loop {
                let phase = phases.borrow_and_update().clone();
                let process = launch.process();
                let current = StoredHandshake {
                    launch: launch.name(process),
                    memory: Json::of(&self.upstream.memory()).text().into_owned(),
                };
                // If the process has changed meanwhile, the memory may be of either. The change of
                // phase that came with it brings us here again.
                let is_certain = launch.process() == process;
                // At first the upstream knows nothing. The stored handshake must not be overwritten
                // with that, because the device may be about to say that the same process still
                // runs.
                let unheard = std::mem::take(&mut first) && matches!(phase, Phase::Opening);
                if current != saved && is_certain && !unheard {
                    match Box::pin(self.directory.store.put_handshake(
                        id,
                        &current.launch,
                        &current.memory,
                    ))
                    .await
                    {
                        Ok(()) => saved = current,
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

    /// Publishes the status for `phase`, and keeps the tools current while it is ready. Never
    /// returns.
    async fn report(&self, phase: Phase) {
        match phase {
            Phase::Opening => self.publish(ServerStatus::default()),
            Phase::Refused(error) => self.publish_failure(
                ServerState::Failed,
                format!("The handshake failed: {error}"),
            ),
            Phase::Down(error) if ServerFailure::of(&error) == Some(ServerFailure::Refused) => {
                self.publish_failure(ServerState::Refused, error.to_string())
            }
            Phase::Down(error) => self.publish_failure(ServerState::Failed, error.to_string()),
            Phase::Ready(handshake) => loop {
                let listed = Box::pin(self.list_tools(&handshake)).await;
                let _ = timeout(
                    if listed { Duration::MAX } else { LIST_RETRY },
                    self.changed.0.notified(),
                )
                .await;
                sleep(LIST_PAUSE).await;
            },
        }
        std::future::pending().await
    }

    /// Returns whether the listing succeeded.
    async fn list_tools(&self, handshake: &Handshake) -> bool {
        // This listing covers any change that was announced before it, so that wake-up is used up.
        let _already_covered = futures_util::FutureExt::now_or_never(self.changed.0.notified());

        let mut status = ServerStatus {
            state: ServerState::Ready,
            has_prompts: handshake.has(&["prompts"]),
            has_resources: handshake.has(&["resources"]),
            instructions: handshake
                .instructions
                .as_ref()
                .and_then(Json::as_str)
                .map(|text| head(&text, MAX_INSTRUCTIONS).into()),
            ..ServerStatus::default()
        };
        match List::Tools.fetch(&*self.upstream).await {
            Ok(mut tools) => {
                tools.sort_by(|a, b| a.0.cmp(&b.0));
                status.tools = Arc::new(
                    tools
                        .into_iter()
                        .map(|(name, tool)| Tool {
                            name,
                            definition: tool.text().into(),
                        })
                        .collect(),
                );
            }
            Err(_) if !handshake.has(&["tools"]) => {}
            // The server has gone down, and the change of phase is about to publish why.
            Err(_) if self.upstream.handshake().is_none() => return false,
            Err(error) => {
                status.tools = self.status.lock().tools.clone();
                status.error = Some(format!(
                    "Its tools could not be listed: {:.2000}",
                    error.to_string()
                ));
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
        new.error_at = new.error.as_ref().map(|_| now()).or(status.error_at);
        new.error = new.error.or_else(|| status.error.clone());
        let unchanged_since = status.since.filter(|_| status.state == new.state);
        new.since = Some(unchanged_since.unwrap_or_else(now));
        new.denials = status.denials.clone();
        if *status != new {
            *status = new;
            drop(status);
            self.directory.announce(&self.key, self.connection);
        }
    }
}
