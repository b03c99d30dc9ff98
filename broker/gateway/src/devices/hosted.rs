//! One server on a connected device, and what the device reports of it.

use std::sync::Arc;

use broker_mcp::{Error, Handshake, Json, Memory, Options, Origin, Task, Upstream, code};
use broker_mcp::{Outcome, Peer, Request, Service};
use broker_schema::{DenialAdvice, ErrorCode, FailureKind, ProcessId, Server, TunnelError};
use broker_text::head;
use parking_lot::Mutex;

use super::denials::{Denials, MAX_ADVICE};
use super::launch::Launch;
use super::link::DeviceLink;
use super::monitor::StatusMonitor;
use super::queue::{Queue, ServerWire};
use super::recovery::Recovery;
use super::{LocalDirectory, ServerFailure, ServerStatus, plain};
use crate::store::StoredHandshake;

const MAX_STANDING: usize = 8;

pub struct HostedServer {
    pub upstream: Arc<Upstream>,
    denials: Denials,
    /// Tells pages and other replicas that the status has changed.
    announce: Box<dyn Fn() + Send + Sync>,
    server: Server,
    queue: Queue,
    wire: ServerWire,
    /// Whether the device has the `process_ids` extension.
    names_processes: bool,
    launch: Arc<Launch>,
    /// The stored handshake and the launch that it was made with, in case that process still runs.
    earlier: Mutex<Option<(String, Handshake)>>,
    status: Arc<Mutex<ServerStatus>>,
    tasks: Mutex<Vec<Task>>,
}

impl HostedServer {
    pub fn new(
        directory: &Arc<LocalDirectory>,
        link: &DeviceLink,
        id: i64,
        server: Server,
        remembered: Option<StoredHandshake>,
    ) -> Arc<Self> {
        let launch = Arc::new(Launch::new(&server));
        let saved = remembered
            .filter(|then| launch.has_description_of(&then.launch))
            .unwrap_or_default();
        let memory: Memory = serde_json::from_str(&saved.memory).unwrap_or_default();
        let earlier = memory
            .handshake
            .map(|handshake| (saved.launch.clone(), handshake));
        let options = Options {
            shared: true,
            timeout: directory.call_timeout,
        };
        let wire = link.queue.wire(&server.server_id);
        let upstream = Upstream::new(wire.clone(), options, memory.first);
        let status = Arc::<Mutex<ServerStatus>>::default();
        let monitor = StatusMonitor {
            directory: directory.clone(),
            key: link.key.clone(),
            connection: link.connection,
            upstream: upstream.clone(),
            status: status.clone(),
            changed: Arc::default(),
        };
        let recovery = Recovery {
            upstream: upstream.clone(),
            server: server.clone(),
            queue: link.queue.clone(),
            launch: launch.clone(),
            presence: link.watch_presence(),
            names_processes: link.extensions.process_ids,
        };
        let tasks = vec![
            Task::spawn(monitor.run(id, launch.clone(), saved)),
            Task::spawn(recovery.run()),
        ];
        let announce = {
            let directory = Arc::downgrade(directory);
            let key = link.key.clone();
            let connection = link.connection;
            move || {
                if let Some(directory) = directory.upgrade() {
                    directory.announce(&key, connection);
                }
            }
        };
        Arc::new(Self {
            upstream,
            denials: Denials::default(),
            announce: Box::new(announce),
            server,
            queue: link.queue.clone(),
            wire,
            names_processes: link.extensions.process_ids,
            launch,
            earlier: earlier.into(),
            status,
            tasks: tasks.into(),
        })
    }

    pub fn status(&self) -> ServerStatus {
        self.status.lock().clone()
    }

    pub async fn call(&self, request: Request, peer: Arc<dyn Peer>) -> Outcome {
        let watch = self.denials.watch(&request.method);
        let outcome = self.upstream.call(request, peer).await;
        match watch {
            Some(watch) => watch.explain(outcome, &self.server.name),
            None => outcome,
        }
    }

    pub fn denied(&self, standing: &[String], fresh: &[DenialAdvice]) {
        for denial in fresh {
            self.denials.happened(denial);
        }
        let standing = standing.iter().take(MAX_STANDING);
        let standing: Vec<String> = standing
            .map(|advice| head(advice, MAX_ADVICE).into())
            .collect();
        let earlier = std::mem::replace(&mut self.status.lock().denials, standing.clone());
        if earlier != standing {
            (self.announce)();
        }
    }

    /// False for a frame that names another process than the one that we talk to.
    pub fn is_current(&self, process: Option<ProcessId>) -> bool {
        let ours = self.launch.process();
        process.is_none() || ours.is_none() || process == ours
    }

    /// For a device without process ids, which says only that a process was running before it connected.
    pub fn resume(&self) {
        self.upstream.resume(self.stored_handshake(None));
    }

    pub fn started(&self, process: Option<ProcessId>, already_running: bool) {
        if !self.names_processes {
            return self.upstream.started();
        }
        // Without an id, the device sent this before it had our hello, and will say it again.
        let Some(process) = process else { return };
        if self.launch.process() == Some(process) {
            return;
        }
        if !already_running {
            // The device names again those that the new process's rule has not lifted.
            self.denied(&[], &[]);
        }
        let origin = if already_running {
            Origin::Running(self.stored_handshake(Some(process)))
        } else {
            Origin::New
        };
        self.upstream.change_process(origin, || {
            self.wire.lead_to(process);
            self.launch.set_process(process);
        });
    }

    fn stored_handshake(&self, process: Option<ProcessId>) -> Option<Handshake> {
        let (launch, handshake) = self.earlier.lock().take()?;
        // A gateway of release 0.1 stored no id. Its handshake is taken, as it would have taken it, for that
        // of the process which has kept running.
        let is_its_own = launch == self.launch.name(process) || launch == self.launch.name(None);
        is_its_own.then_some(handshake)
    }

    pub fn not_started(&self, kind: Option<FailureKind>, report: &str) {
        let failure = ServerFailure::of_spawn(kind, report);
        self.upstream.down(failure.error(&self.server.name, report));
    }

    pub fn failed(&self, failure: &TunnelError) {
        if !self.is_current(failure.process) {
            return;
        }
        let name = &self.server.name;
        let message = &failure.message;
        match (&failure.code, &failure.related_jsonrpc_id) {
            (ErrorCode::ServerOffline | ErrorCode::ServerUnresponsive, _) => {
                if self
                    .upstream
                    .exited(ServerFailure::Stopped.error(name, message))
                {
                    // Not every daemon restarts a server unasked.
                    let _ = self.queue.control(&plain::start(&self.server));
                }
            }
            (ErrorCode::FrameTooLarge, Some(id)) => {
                self.upstream.fail(
                    &Json::of(id),
                    Error::new(code::OVER_LIMIT, format!("{message:.2000}")),
                );
            }
            (_, Some(id)) => {
                self.upstream.fail(
                    &Json::of(id),
                    ServerFailure::Undelivered.error(name, message),
                );
            }
            (_, None) => {}
        }
    }

    /// `what` completes a sentence about the server.
    pub fn close(&self, what: &str) {
        self.tasks.lock().clear();
        self.upstream.close(Error::unavailable(format!(
            "Server {} {what}",
            self.server.name
        )));
    }
}
