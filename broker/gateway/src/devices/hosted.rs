//! One server on a connected device, and what the device reports of it.

use std::sync::Arc;

use broker_mcp::{Error, Handshake, Json, Memory, Options, Task, Upstream, code};
use broker_schema::{Control, ErrorCode, Server, TunnelError};
use parking_lot::Mutex;

use super::follower::Follower;
use super::link::Link;
use super::queue::Queue;
use super::{ServerStatus, Trouble};
use crate::app::App;
use crate::secret;
use crate::store::Remembered;

pub struct Hosted {
    pub upstream: Arc<Upstream>,
    server: Server,
    earlier: Mutex<Option<Handshake>>,
    status: Arc<Mutex<ServerStatus>>,
    follower: Mutex<Option<Task>>,
}

impl Hosted {
    pub fn new(
        app: &Arc<App>,
        link: &Link,
        id: i64,
        server: Server,
        remembered: Option<Remembered>,
    ) -> Arc<Self> {
        let launch = secret::hash(&Json::of(&server).text());
        let saved = remembered
            .filter(|then| then.launch == launch)
            .map(|then| then.memory)
            .unwrap_or_default();
        let memory: Memory = serde_json::from_str(&saved).unwrap_or_default();
        let options = Options {
            shared: true,
            timeout: app.relay.call_timeout,
        };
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
        Arc::new(Self {
            upstream,
            server,
            earlier: memory.handshake.into(),
            status,
            follower,
        })
    }

    pub fn status(&self) -> ServerStatus {
        self.status.lock().clone()
    }

    /// The process was running before the device connected.
    pub fn resume(&self) {
        self.upstream.resume(self.earlier.lock().take());
    }

    pub fn spawned(&self, ok: bool, report: &str) {
        match ok {
            true => self.upstream.started(),
            false => self
                .upstream
                .down(Trouble::of_spawn(report).error(&self.server.name, report)),
        }
    }

    pub fn failed(&self, failure: &TunnelError, queue: &Queue) {
        let (name, message) = (&self.server.name, &failure.message);
        match (&failure.code, &failure.related_jsonrpc_id) {
            (ErrorCode::ServerOffline | ErrorCode::ServerUnresponsive, _) => {
                if self.upstream.exited(Trouble::Stopped.error(name, message)) {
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
                self.upstream
                    .fail(&Json::of(id), Trouble::Undelivered.error(name, message));
            }
            (_, None) => {}
        }
    }

    /// `what` completes a sentence about the server.
    pub fn close(&self, what: &str) {
        self.follower.lock().take();
        self.upstream.close(Error::unavailable(format!(
            "Server {} {what}",
            self.server.name
        )));
    }
}
