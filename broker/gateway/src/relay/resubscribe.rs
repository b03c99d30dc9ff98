//! A listen on one server, subscribed again whenever the server or its device comes back.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use broker_mcp::{Era, Error, Filter, Method, Object, Outcome, Peer, Request, code};
use futures_util::future::BoxFuture;

use super::route::Route;
use crate::devices::{Backoff, ServerFailure, unshared};
use crate::limits::Limits;

/// A listen that has lost its server tries again at each change, and at least this often.
const RELISTEN: Duration = Duration::from_secs(10);

impl Route {
    /// After each absence, it announces that every list has changed.
    pub(super) async fn listen(&self, mut request: Request, peer: Arc<dyn Peer>) -> Outcome {
        let mut filter = Filter::of(&request.params)?;
        // Here every legacy listen waits for its server.
        filter.is_restored = false;
        let is_whole = match self.server().await {
            Ok(Some(server)) => self.is_allowed(&server, Limits::allows_all_of),
            _ => self.principal.limits.allows_all_of(&self.slug),
        };
        if !is_whole {
            if request.client.era() == Era::Legacy && !filter.uris.is_empty() {
                return Err(Error::method_not_found(Method::Subscribe.as_str()));
            }
            filter = Filter {
                tools: filter.tools,
                tasks: filter.tasks,
                has_stream: filter.has_stream,
                ..Filter::default()
            };
        }
        let peer = self
            .watch_tasks(&mut filter.tasks, &mut request, peer)
            .await?;
        request.params = filter.params();
        let resubscriber = Arc::new(Resubscriber {
            peer,
            filter,
            acknowledged: false.into(),
            missed: false.into(),
        });
        let mut changes = self.relay.bus.watch(&self.principal.user);
        let mut backoff = Backoff::default();
        loop {
            let ended = match self.callable(&request).await {
                // A share has been narrowed since the filter was made.
                Ok(server) if is_whole && !self.is_allowed(&server, Limits::allows_all_of) => {
                    return Err(unshared());
                }
                Ok(server) => {
                    self.forward(&server, request.clone(), resubscriber.clone())
                        .await
                }
                Err(error) => Err(error),
            };
            // A legacy client can't be told that a subscription failed, and would never ask again.
            // So its listen waits for a server that is down from the start.
            let waits = request.client.era() == Era::Legacy
                && ended
                    .as_ref()
                    .is_err_and(|error| error.code() == code::UNAVAILABLE);
            if !waits && !resubscriber.acknowledged.load(Ordering::Relaxed) {
                return ended;
            }
            resubscriber.missed.store(true, Ordering::Relaxed);
            // Watching a resource starts the server, and its failure is itself a change. Without a
            // pause, one that dies at its start would be started again and again.
            let failure = ended.as_ref().err().and_then(ServerFailure::of);
            let has_died = matches!(
                failure,
                Some(ServerFailure::NotStarted | ServerFailure::Stopped)
            );
            if has_died && resubscriber.filter.watches_items() {
                tokio::time::sleep(backoff.next_wait()).await;
            }
            let _ = tokio::time::timeout(RELISTEN, changes.changed()).await;
        }
    }
}

/// The peer of one listen after another, which its client takes for one.
struct Resubscriber {
    peer: Arc<dyn Peer>,
    filter: Filter,
    /// The client gets only the first acknowledgement.
    acknowledged: AtomicBool,
    /// Changes may have gone unannounced since the last listen ended.
    missed: AtomicBool,
}

impl Peer for Resubscriber {
    fn notify(&self, method: Method, params: Object) {
        if method != Method::Acknowledged || !self.acknowledged.swap(true, Ordering::Relaxed) {
            self.peer.notify(method, params);
        }
        if self.missed.swap(false, Ordering::Relaxed) {
            for change in self.filter.changes() {
                self.peer.notify(change, Object::new());
            }
        }
    }

    fn ask(&self, method: Method, params: Object) -> BoxFuture<'static, Outcome> {
        self.peer.ask(method, params)
    }
}
