//! One server on a connected device, whichever way that device runs it.

use std::sync::Arc;

use broker_mcp::{ByteString, Error, Method, Outcome, Peer, Request};
use broker_schema::{FailureKind, ProcessId, Server, TunnelError};

use super::context::Context;
use super::pool::Pool;
use super::record::Record;
use super::single::SingleServer;
use super::{ServerFailure, ServerStatus};
use crate::store::StoredMemory;

#[derive(Clone)]
pub enum HostedServer {
    /// The device has the `instances` extension.
    Pool(Arc<Pool>),
    Single(Arc<SingleServer>),
}

/// Requests that the gateway makes of itself. They travel as calls do, so that they find the device's
/// replica. No client may send one, and no server is sent one.
pub mod own_method {
    pub const PREFIX: &str = "broker/";
    /// Has the client's instance list its tools now. The result's `changed` says whether they differ.
    pub const RELIST: &str = "broker/relist";
    /// Reads again the lists that the client is shown, if they have expired.
    pub const REFRESH: &str = "broker/refresh";
    /// Stops the instance that `Client::instance` names.
    pub const STOP_INSTANCE: &str = "broker/stopInstance";
    /// Stops the client's instance, if that is its session's alone.
    pub const END_SESSION: &str = "broker/endSession";
}

impl HostedServer {
    pub fn new(context: Context, id: i64, server: Server, stored: StoredMemory) -> Self {
        let record = Record::new(context.store.clone(), id, &server, &stored);
        if context.has_instances {
            Self::Pool(Pool::new(context, server, record, &stored.lists))
        } else {
            Self::Single(SingleServer::new(context, server, record))
        }
    }

    pub fn pool(&self) -> Option<Arc<Pool>> {
        match self {
            Self::Pool(pool) => Some(pool.clone()),
            Self::Single(_) => None,
        }
    }

    pub fn status(&self) -> ServerStatus {
        match self {
            Self::Pool(pool) => pool.status(),
            Self::Single(single) => single.status(),
        }
    }

    pub async fn call(&self, request: Request, peer: Arc<dyn Peer>) -> Outcome {
        let is_own = matches!(&request.method, Method::Other(_))
            && request.method.starts_with(own_method::PREFIX);
        // All but a pool's plain call are boxed, so that their state is not part of its future.
        match self {
            Self::Pool(pool) if is_own => Box::pin(pool.answer_own(request)).await,
            Self::Pool(pool) if request.method == Method::Listen => {
                Box::pin(pool.listen(request, peer)).await
            }
            Self::Pool(pool) => pool.call(request, peer).await,
            Self::Single(_) if request.client.colleague.is_some() => Err(Error::unavailable(
                "This server can't be shared, since its device runs one process for all callers. Its \
                 owner has to run a current broker there",
            )),
            Self::Single(_) if is_own => Err(Error::method_not_found(&request.method)),
            Self::Single(single) => Box::pin(single.call(request, peer)).await,
        }
    }

    /// Takes one MCP message.
    pub fn receive(&self, process: Option<ProcessId>, message: ByteString) {
        match (self, process) {
            (Self::Pool(pool), Some(process)) => pool.receive(process, message),
            (Self::Pool(_), None) => {}
            (Self::Single(single), _) => single.upstream.receive(message, None),
        }
    }

    /// The device has started the one process of a [`SingleServer`]. A pool ignores this, since each of
    /// its processes is reported by `InstanceStarted`.
    pub fn started(&self) {
        if let Self::Single(single) = self {
            single.upstream.started();
        }
    }

    pub fn not_started(&self, kind: Option<FailureKind>, report: &str) {
        let failure = ServerFailure::of_spawn(kind, report);
        match self {
            Self::Pool(pool) => pool.withdrawn(failure.error(&pool.server.name, report)),
            Self::Single(single) => {
                let error = failure.error(&single.server.name, report);
                single.upstream.down(error);
            }
        }
    }

    pub fn failed(&self, failure: &TunnelError) {
        match self {
            Self::Pool(pool) => pool.failed(failure),
            Self::Single(single) => single.failed(failure),
        }
    }

    /// The device is about to end every process. New calls wait for the next.
    pub fn expect_restart(&self) {
        match self {
            Self::Pool(pool) => pool.expect_restart(),
            Self::Single(single) => single.upstream.expect_restart(),
        }
    }

    /// The credentials for which something lasts here that no connection of theirs carries: an instance,
    /// or a call that is parked while its client fetches input.
    pub fn holders(&self) -> Vec<String> {
        match self {
            Self::Pool(pool) => pool.holders(),
            Self::Single(single) => Vec::from_iter(single.upstream.parked_holders()),
        }
    }

    /// Stops the instances of `holder`, and cancels its parked calls.
    pub fn revoke(&self, holder: &str) {
        match self {
            Self::Pool(pool) => pool.revoke(holder),
            Self::Single(single) => single.upstream.cancel_parked(holder),
        }
    }

    /// What is known of its processes is stored in the background. This waits for that, so that the
    /// next link can take them up.
    pub async fn flush(&self) {
        match self {
            Self::Pool(pool) => pool.flush().await,
            Self::Single(single) => single.flush().await,
        }
    }

    /// `what` completes a sentence about the server.
    pub fn close(&self, what: &str) {
        let error = |server: &Server| Error::unavailable(format!("Server {} {what}", server.name));
        match self {
            Self::Pool(pool) => pool.close(error(&pool.server)),
            Self::Single(single) => single.close(error(&single.server)),
        }
    }
}
