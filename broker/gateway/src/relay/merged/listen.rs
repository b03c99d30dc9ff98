//! A listen on the merged endpoint, made of listens on whichever servers are there.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use broker_mcp::{
    Client, Era, Error, Filter, List, Method, Object, Outcome, Peer, Request, Service, Task,
    extension,
};
use futures_util::future::{BoxFuture, join_all};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::Merged;
use crate::devices::ServerStatus;
use crate::ids::Slug;
use crate::relay::tasks;

/// Changes that come together, as when a device connects, are announced together.
const SETTLE: Duration = Duration::from_millis(50);

/// The peer of a listen on one server.
struct ServerListener {
    peer: Arc<dyn Peer>,
    /// A watched resource's URI as its server knows it, and as the client does.
    uris: Option<(String, String)>,
    /// Takes what the server agreed to watch, or its error, whichever comes first.
    verdict: Mutex<Option<oneshot::Sender<Result<Filter, Error>>>>,
    /// Set once the client has had its acknowledgement. No notification may reach it before that.
    open: Arc<std::sync::OnceLock<()>>,
}

impl ServerListener {
    fn decide(&self, verdict: Result<Filter, Error>) {
        if let Some(waiter) = self.verdict.lock().take() {
            let _ = waiter.send(verdict);
        }
    }
}

impl Peer for ServerListener {
    fn notify(&self, method: Method, mut params: Object) {
        if method == Method::Acknowledged {
            return self.decide(Filter::of(&params));
        }
        if let Some((own, merged)) = &self.uris
            && let Some(uri) = params
                .str("uri")
                .and_then(|uri| Some(format!("{merged}{}", uri.strip_prefix(own)?)))
        {
            params.set("uri", &*uri);
        }
        if self.open.get().is_some() {
            self.peer.notify(method, params);
        }
    }

    fn ask(&self, method: Method, params: Object) -> BoxFuture<'static, Outcome> {
        self.peer.ask(method, params)
    }
}

struct Listen<'a> {
    merged: &'a Merged,
    client: Arc<Client>,
    peer: Arc<dyn Peer>,
    open: Arc<std::sync::OnceLock<()>>,
    is_restored: bool,
}

impl Listen<'_> {
    fn listen_on(
        &self,
        slug: &Slug,
        filter: &Filter,
        uris: Option<(String, String)>,
    ) -> (Task, oneshot::Receiver<Result<Filter, Error>>) {
        let (verdict, receiver) = oneshot::channel();
        let listener = Arc::new(ServerListener {
            peer: self.peer.clone(),
            uris,
            verdict: Some(verdict).into(),
            open: self.open.clone(),
        });
        let route = self.merged.route(slug);
        let request = Request::new(Method::Listen, filter.params(), self.client.clone());
        let task = Task::spawn(async move {
            if let Err(error) = route.call(request, listener.clone()).await {
                listener.decide(Err(error));
            }
        });
        (task, receiver)
    }

    /// After a restart a client may be back before the device is. So a restored subscription that finds
    /// no server looks again whenever another set of servers is ready.
    async fn find_resource(&self, uri: &str) -> Result<(Slug, String), Error> {
        let mut changes = self.merged.relay.bus.watch(&self.merged.principal.user);
        loop {
            let searched = self.servers().await?;
            let found = self.merged.find_resource(uri, self.client.era()).await;
            if found.is_ok() || !self.is_restored {
                return found;
            }
            while self.servers().await?.keys().eq(searched.keys()) {
                if changes.changed().await.is_err() {
                    return found;
                }
            }
        }
    }

    async fn watch(&self, uri: &str) -> Result<Task, Error> {
        let (slug, own) = self.find_resource(uri).await?;
        let filter = Filter {
            uris: BTreeSet::from([own.clone()]),
            ..Filter::default()
        };
        let (task, verdict) = self.listen_on(&slug, &filter, Some((own, uri.into())));
        let accepted = verdict.await.unwrap_or_else(|_| Ok(Filter::default()))?;
        (accepted == filter)
            .then_some(task)
            .ok_or_else(|| Error::invalid_params("The server does not watch this resource"))
    }

    /// Watches tasks on their servers. Returns the listens, and the ids that were accepted.
    async fn watch_tasks(&self, ids: BTreeSet<String>) -> (Vec<Task>, BTreeSet<String>) {
        let mut filters = BTreeMap::<Slug, Filter>::new();
        for id in ids {
            if let Some(slug) = tasks::claimed_server(&id) {
                filters.entry(slug).or_default().tasks.insert(id);
            }
        }
        let mut listens = Vec::new();
        let mut accepted = BTreeSet::new();
        for (slug, filter) in filters {
            let (listen, verdict) = self.listen_on(&slug, &filter, None);
            if let Ok(Ok(watched)) = verdict.await {
                listens.push(listen);
                accepted.extend(watched.tasks);
            }
        }
        (listens, accepted)
    }

    /// The servers that are ready and may be seen.
    async fn servers(&self) -> Result<BTreeMap<Slug, ServerStatus>, Error> {
        let catalog = self.merged.catalog().await?;
        let visible = catalog
            .servers
            .iter()
            .filter(|server| self.merged.principal.limits.allows_server(&server.slug));
        Ok(visible
            .filter_map(|server| Some((server.slug.clone(), server.ready()?.clone())))
            .collect())
    }
}

/// The lists that differ between two sets of servers.
fn difference(old: &BTreeMap<Slug, ServerStatus>, new: &BTreeMap<Slug, ServerStatus>) -> Filter {
    let having = |has: fn(&ServerStatus) -> bool| {
        [old, new].map(|servers| servers.iter().filter(move |(_, status)| has(status)))
    };
    let differ = |has| {
        let [old, new] = having(has).map(|servers| servers.map(|(slug, _)| slug));
        old.ne(new)
    };
    let [old_tools, new_tools] = having(|status| !status.tools.is_empty())
        .map(|servers| servers.map(|(slug, status)| (slug, &status.tools)));
    let prompts = differ(|status| status.has_prompts);
    let resources = differ(|status| status.has_resources);
    Filter {
        tools: old_tools.ne(new_tools),
        prompts,
        resources,
        ..Filter::default()
    }
}

impl Merged {
    pub(super) async fn listen(&self, request: Request, peer: Arc<dyn Peer>) -> Outcome {
        let mut filter = Filter::of(&request.params)?;
        filter.rest &= request.client.era() == Era::Legacy;
        if !filter.tasks.is_empty() && !request.client.has_extension(extension::TASKS) {
            return Err(extension::tasks_required());
        }
        let cache = self.cache();
        let mut changes = self.relay.bus.watch(&self.principal.user);
        let mut late = cache.lists.late.subscribe();
        let listen = Listen {
            merged: self,
            client: request.client,
            peer,
            open: Arc::default(),
            is_restored: std::mem::take(&mut filter.is_restored),
        };
        let mut servers = listen.servers().await?;

        let uris = std::mem::take(&mut filter.uris);
        let mut watches = Vec::new();
        for (uri, watch) in uris
            .iter()
            .zip(join_all(uris.iter().map(|uri| listen.watch(uri)).collect::<Vec<_>>()).await)
        {
            match watch {
                Ok(task) => watches.push((uri.clone(), task)),
                Err(error) if listen.client.era() == Era::Legacy => return Err(error),
                Err(_) => {}
            }
        }
        let task_ids = std::mem::take(&mut filter.tasks);
        let (_task_listens, watched_tasks) = listen.watch_tasks(task_ids).await;
        let accepted = Filter {
            tasks: watched_tasks,
            uris: watches.iter().map(|(uri, _)| uri.clone()).collect(),
            ..filter.clone()
        };
        listen.peer.notify(Method::Acknowledged, accepted.params());
        let _ = listen.open.set(());

        let announce = |change: Method| {
            if filter.changes().any(|wanted| wanted == change) {
                listen.peer.notify(change, Object::new());
            }
        };
        // Tools are announced from the catalog instead, once it has them.
        let each = Filter {
            tools: false,
            has_stream: filter.has_stream || listen.client.era() == Era::Modern,
            ..filter.clone()
        };
        let mut listeners = BTreeMap::new();
        loop {
            listeners.retain(|slug, _| servers.contains_key(slug));
            for slug in servers.keys().filter(|_| each != Filter::default()) {
                listeners
                    .entry(slug.clone())
                    .or_insert_with(|| listen.listen_on(slug, &each, None).0);
            }
            tokio::select! {
                Ok((slug, list)) = late.recv() => {
                    if self.principal.limits.allows_all_of(&slug) {
                        announce(List::changed(list));
                    }
                }
                _ = changes.changed() => {
                    tokio::time::sleep(SETTLE).await;
                    changes.mark_unchanged();
                    let Ok(now) = listen.servers().await else { continue };
                    for change in difference(&servers, &now).changes() {
                        announce(change);
                    }
                    servers = now;
                }
            }
        }
    }
}
