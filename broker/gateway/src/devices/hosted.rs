//! One server on a connected device, and what the device reports of it.

use std::sync::Arc;

use broker_mcp::{Error, Handshake, Json, Memory, Object, Options, Task, Upstream, code};
use broker_schema::{Control, Server, TunnelError, code as tunnel};
use parking_lot::Mutex;

use super::ServerStatus;
use super::follower::Follower;
use super::link::Link;
use super::queue::Queue;
use crate::app::App;
use crate::secret;

/// A device's policy names this command when it refuses a server.
const REFUSAL: &str = "server approve";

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
            (false, true) => {
                self.upstream.down(self.error(&format!("was refused: {why}")).with_data(refused()))
            }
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
