//! The listens that are made on behalf of a legacy client, which knows nothing of them.
//!
//! Such a client expects logs and changes to lists without asking, and subscribes to resources one by
//! one. So it has one *general* listen, and one more for each resource.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::legacy::discover;
use super::{Session, Stream};
use crate::{Client, Error, Filter, Level, Method, Object, Outcome, Peer, Request, Service, Task};

/// How long `resources/subscribe` waits for its listen to be acknowledged.
const SUBSCRIBE_LIMIT: Duration = Duration::from_secs(30);

/// One session's listens. Dropping a task ends its listen.
#[derive(Default)]
pub struct Listens {
    general: Option<Task>,
    /// The log level that `general` was started with.
    general_level: Option<Level>,
    /// A resource has no task from when it is restored until the client can receive its updates.
    resources: HashMap<String, Option<Task>>,
}

impl Listens {
    pub fn uris(&self) -> BTreeSet<String> {
        self.resources.keys().cloned().collect()
    }

    /// Ends the listens for all other resources. Those for new ones are yet to be started.
    pub fn set_uris(&mut self, uris: BTreeSet<String>) {
        self.resources.retain(|uri, _| uris.contains(uri));
        for uri in uris {
            self.resources.entry(uri).or_default();
        }
    }

    pub fn has_unstarted(&self) -> bool {
        self.resources.values().any(Option::is_none)
    }

    pub fn has_general(&self) -> bool {
        self.general.is_some()
    }

    fn is_watching(&self, uri: &str) -> bool {
        self.resources.get(uri).is_some_and(is_running)
    }
}

impl Session {
    /// Sends what belongs to no request to the background outlet. Call it once a legacy client can
    /// receive that: after its `notifications/initialized`, or when it opens a stream.
    ///
    /// A listen that is running is left alone, since two would each announce a change.
    pub fn listen(&self, service: &Arc<dyn Service>) {
        let mut state = self.state.lock();
        let Some(client) = state.client.clone() else {
            return;
        };
        let listens = &mut state.listens;
        if !is_running(&listens.general) || listens.general_level != client.log_level {
            let replaced = listens.general.take();
            let (task, _) = self.start_listen(general_filter(), service, &client, replaced);
            listens.general = Some(task);
            listens.general_level = client.log_level;
        }
        for (uri, listen) in &mut listens.resources {
            if !is_running(listen) {
                let filter = Filter {
                    is_restored: true,
                    ..resource_filter(uri)
                };
                let (task, _) = self.start_listen(filter, service, &client, None);
                *listen = Some(task);
            }
        }
    }

    /// Shows the servers that the client has a stream open, until the task is dropped.
    pub fn show_stream(&self, service: &Arc<dyn Service>) -> Option<Task> {
        let filter = Filter {
            has_stream: true,
            ..Filter::default()
        };
        let (task, _) = self.start_listen(filter, service, &self.client()?, None);
        Some(task)
    }

    pub(super) async fn subscribe(
        &self,
        uri: String,
        service: &Arc<dyn Service>,
        client: &Arc<Client>,
    ) -> Result<(), Error> {
        if self.state.lock().listens.resources.len() >= Filter::MAX_URIS {
            return Err(Filter::too_many_uris());
        }
        // A listen would wait for a server that is down, but this request should fail and say why.
        discover(&**service, client).await?;
        if self.state.lock().listens.is_watching(&uri) {
            return Ok(());
        }
        let (task, verdict) = self.start_listen(resource_filter(&uri), service, client, None);
        match tokio::time::timeout(SUBSCRIBE_LIMIT, verdict).await {
            Ok(Ok(verdict)) => verdict?,
            Ok(Err(_)) | Err(_) => return Err(Error::unconfirmed_subscription()),
        }
        self.state.lock().listens.resources.insert(uri, Some(task));
        Ok(())
    }

    pub(super) fn unsubscribe(&self, uri: &str) {
        self.state.lock().listens.resources.remove(uri);
    }

    /// Returns the listen's task, and the way to learn whether it was accepted. `replaced` runs on
    /// until then, so that nothing is missed between the two.
    fn start_listen(
        &self,
        filter: Filter,
        service: &Arc<dyn Service>,
        client: &Arc<Client>,
        replaced: Option<Task>,
    ) -> (Task, oneshot::Receiver<Result<(), Error>>) {
        let (sender, verdict) = oneshot::channel();
        let peer = Arc::new(ListenPeer {
            stream: self.asks.through(self.background.clone()),
            undecided: Mutex::new(Some(Undecided {
                verdict: sender,
                _replaced: replaced,
            })),
        });
        let service = service.clone();
        let request = Request::new(Method::Listen, filter.params(), client.clone());
        let task = Task::spawn(async move {
            if let Err(error) = service.call(request, peer.clone()).await {
                peer.decide(Err(error));
            }
        });
        (task, verdict)
    }
}

fn is_running(listen: &Option<Task>) -> bool {
    listen.as_ref().is_some_and(Task::is_running)
}

fn general_filter() -> Filter {
    Filter {
        tools: true,
        prompts: true,
        resources: true,
        rest: true,
        ..Filter::default()
    }
}

fn resource_filter(uri: &str) -> Filter {
    Filter {
        uris: [uri.to_owned()].into(),
        ..Filter::default()
    }
}

/// The peer of a listen. It keeps the acknowledgement from the client, and passes on all else.
struct ListenPeer {
    stream: Stream,
    undecided: Mutex<Option<Undecided>>,
}

/// What is kept until a listen is acknowledged or fails.
struct Undecided {
    verdict: oneshot::Sender<Result<(), Error>>,
    _replaced: Option<Task>,
}

impl ListenPeer {
    fn decide(&self, verdict: Result<(), Error>) {
        if let Some(undecided) = self.undecided.lock().take() {
            let _ = undecided.verdict.send(verdict);
        }
    }
}

impl Peer for ListenPeer {
    fn notify(&self, method: Method, params: Object) {
        match method {
            Method::Acknowledged => self.decide(Ok(())),
            _ => self.stream.notify(method, params),
        }
    }

    fn ask(&self, method: Method, params: Object) -> BoxFuture<'static, Outcome> {
        self.stream.ask(method, params)
    }
}
