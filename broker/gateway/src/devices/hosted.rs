//! One server on a connected device, and what the device reports of it.

use std::sync::Arc;

use broker_mcp::{Error, Handshake, Json, Memory, Options, Task, Upstream, code};
use broker_schema::{Control, ErrorCode, FailureKind, Server, TunnelError};
use parking_lot::Mutex;

use super::link::DeviceLink;
use super::monitor::StatusMonitor;
use super::queue::Queue;
use super::{LocalDirectory, ServerFailure, ServerStatus};
use crate::secret;
use crate::store::StoredHandshake;

pub struct HostedServer {
    pub upstream: Arc<Upstream>,
    server: Server,
    /// The stored handshake, which is used if the process turns out to have kept running.
    earlier: Mutex<Option<Handshake>>,
    status: Arc<Mutex<ServerStatus>>,
    monitor: Mutex<Option<Task>>,
}

impl HostedServer {
    pub fn new(
        directory: &Arc<LocalDirectory>,
        link: &DeviceLink,
        id: i64,
        server: Server,
        remembered: Option<StoredHandshake>,
    ) -> Arc<Self> {
        // The tunnel gives a process no id, so a hash of its description stands in for one. A
        // stored handshake is of no use once the description has changed.
        let launch = secret::hash(&Json::of(&server).text());
        let saved = remembered
            .filter(|then| then.launch == launch)
            .map(|then| then.memory)
            .unwrap_or_default();
        let memory: Memory = serde_json::from_str(&saved).unwrap_or_default();
        let options = Options {
            shared: true,
            timeout: directory.call_timeout,
        };
        let upstream = Upstream::new(link.queue.wire(&server.server_id), options, memory.first);
        let status = Arc::<Mutex<ServerStatus>>::default();
        let monitor = StatusMonitor {
            directory: directory.clone(),
            key: link.key.clone(),
            connection: link.connection,
            upstream: upstream.clone(),
            status: status.clone(),
            changed: Arc::default(),
        };
        let monitor = Some(Task::spawn(monitor.run(id, launch, saved))).into();
        Arc::new(Self {
            upstream,
            server,
            earlier: memory.handshake.into(),
            status,
            monitor,
        })
    }

    pub fn status(&self) -> ServerStatus {
        self.status.lock().clone()
    }

    /// The process was running before the device connected.
    pub fn resume(&self) {
        self.upstream.resume(self.earlier.lock().take());
    }

    pub fn not_started(&self, kind: Option<FailureKind>, report: &str) {
        let failure = ServerFailure::of_spawn(kind, report);
        self.upstream.down(failure.error(&self.server.name, report));
    }

    pub fn failed(&self, failure: &TunnelError, queue: &Queue) {
        let name = &self.server.name;
        let message = &failure.message;
        match (&failure.code, &failure.related_jsonrpc_id) {
            (ErrorCode::ServerOffline | ErrorCode::ServerUnresponsive, _) => {
                if self
                    .upstream
                    .exited(ServerFailure::Stopped.error(name, message))
                {
                    // Not every daemon restarts a server unasked.
                    let updated = vec![self.server.clone()];
                    let _ = queue.control(&Control::DesiredStateUpdate {
                        added: Vec::new(),
                        updated,
                        removed: Vec::new(),
                    });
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
        self.monitor.lock().take();
        self.upstream.close(Error::unavailable(format!(
            "Server {} {what}",
            self.server.name
        )));
    }
}
