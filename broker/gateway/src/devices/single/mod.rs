//! A server on a device without the `instances` extension, such as stdiod. It has one process, which
//! always runs, has no id, and is shared by all clients.

mod monitor;
mod recovery;

use std::sync::Arc;

use broker_mcp::{
    Error, Memory, Options, Outcome, Peer, Request, Service, Sharing, Task, Upstream,
};
use broker_schema::{Server, TunnelError};
use parking_lot::Mutex;

use super::context::Context;
use super::record::{Record, Remembered};
use super::{ServerFailure, ServerStatus, failure, plain};

pub struct SingleServer {
    pub server: Server,
    pub upstream: Arc<Upstream>,
    context: Context,
    record: Record,
    status: Mutex<ServerStatus>,
    tasks: Mutex<Vec<Task>>,
}

impl SingleServer {
    pub fn new(context: Context, server: Server, record: Record) -> Arc<Self> {
        let options = Options {
            sharing: Sharing::Shared,
            is_on_demand: false,
            timeout: context.call_timeout,
        };
        let wire = context.queue.wire(&server.server_id);
        let single = Arc::new(Self {
            upstream: Upstream::new(wire, options, record.earlier.first),
            server,
            context,
            record,
            status: Mutex::default(),
            tasks: Mutex::default(),
        });
        *single.tasks.lock() = vec![
            Task::spawn(single.clone().monitor()),
            Task::spawn(single.clone().recover()),
        ];
        single
    }

    pub fn status(&self) -> ServerStatus {
        self.status.lock().clone()
    }

    pub async fn call(&self, request: Request, peer: Arc<dyn Peer>) -> Outcome {
        let upstream = &self.upstream;
        let current = || self.remembered();
        self.record.note_caller(upstream, &request, current).await?;
        upstream.call(request, peer).await
    }

    /// The device says that the process was running before it connected.
    pub fn resume(&self) {
        let earlier = self.record.earlier.clone();
        self.upstream.resume(earlier.handshake, earlier.callers);
    }

    pub fn failed(&self, failure: &TunnelError) {
        let name = &self.server.name;
        if !failure::is_death(failure) {
            return failure::fail_call(&self.upstream, name, failure);
        }
        let report = ServerFailure::Stopped.error(name, &failure.message);
        let for_others = ServerFailure::Stopped.without_report(name);
        if self.upstream.exited(report, for_others) {
            // Not every daemon restarts a server unasked.
            let _ = self.context.queue.control(&plain::start(&self.server));
        }
    }

    /// Waits until the store has the handshake of the process, if that has had one.
    pub async fn flush(&self) {
        if self.remembered().handshake.is_some() {
            self.record.flush(|| self.remembered()).await;
        }
    }

    pub fn close(&self, error: Error) {
        self.tasks.lock().clear();
        self.upstream.close(error);
    }

    fn remembered(&self) -> Remembered {
        let Memory {
            first,
            handshake,
            callers,
        } = self.upstream.memory();
        Remembered {
            first,
            handshake,
            callers,
            instances: Vec::new(),
        }
    }
}
