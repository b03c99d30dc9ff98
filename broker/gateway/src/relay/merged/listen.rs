//! A listen on the merged endpoint, made of listens on whichever servers are there.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use broker_mcp::{
    ACKNOWLEDGED, Client, Era, Error, Filter, LISTEN, List, Method, Nobody, Object, Outcome, Peer,
    Request, Service, Task,
};
use futures_util::future::{BoxFuture, join_all};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::Merged;
use crate::devices::ServerStatus;

/// Changes that come together, as when a device connects, are announced together.
const SETTLE: Duration = Duration::from_millis(50);

/// The peer of a listen on one server.
struct Part {
    peer: Arc<dyn Peer>,
    /// A watched resource's URI as its server knows it, and as the client does.
    uris: Option<(String, String)>,
    verdict: Mutex<Option<oneshot::Sender<Result<Filter, Error>>>>,
    /// Nothing may reach the client before its own acknowledgement.
    open: Arc<std::sync::OnceLock<()>>,
}

impl Part {
    fn decide(&self, verdict: Result<Filter, Error>) {
        let _ = self
            .verdict
            .lock()
            .take()
            .map(|waiter| waiter.send(verdict));
    }
}

impl Peer for Part {
    fn notify(&self, method: Method, mut params: Object) {
        if method == ACKNOWLEDGED {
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
        Nobody.ask(method, params)
    }
}

struct Listen<'a> {
    merged: &'a Merged,
    client: Arc<Client>,
    peer: Arc<dyn Peer>,
    open: Arc<std::sync::OnceLock<()>>,
}

impl Listen<'_> {
    fn part(
        &self,
        slug: &str,
        filter: &Filter,
        uris: Option<(String, String)>,
    ) -> (Task, oneshot::Receiver<Result<Filter, Error>>) {
        let (verdict, receiver) = oneshot::channel();
        let part = Arc::new(Part {
            peer: self.peer.clone(),
            uris,
            verdict: Some(verdict).into(),
            open: self.open.clone(),
        });
        let (route, request) = (
            self.merged.route(slug),
            Request::new(LISTEN, filter.params(), self.client.clone()),
        );
        let task = Task::spawn(async move {
            if let Err(error) = route.call(request, part.clone()).await {
                part.decide(Err(error));
            }
        });
        (task, receiver)
    }

    async fn watch(&self, uri: &str) -> Result<Task, Error> {
        let (slug, own) = self.merged.find_resource(uri).await?;
        let filter = Filter {
            uris: BTreeSet::from([own.clone()]),
            ..Filter::default()
        };
        let (task, verdict) = self.part(&slug, &filter, Some((own, uri.into())));
        let accepted = verdict.await.unwrap_or_else(|_| Ok(Filter::default()))?;
        (accepted == filter)
            .then_some(task)
            .ok_or_else(|| Error::invalid_params("The server does not watch this resource"))
    }

    /// The servers that are ready and may be seen.
    async fn members(&self) -> Result<BTreeMap<String, ServerStatus>, Error> {
        let catalog = self.merged.catalog().await?;
        let visible = catalog
            .members
            .iter()
            .filter(|member| self.merged.principal.limits.allows_server(&member.slug));
        Ok(visible
            .filter_map(|member| Some((member.slug.clone(), member.ready()?.clone())))
            .collect())
    }
}

/// The lists that differ between two sets of servers.
fn difference(
    old: &BTreeMap<String, ServerStatus>,
    new: &BTreeMap<String, ServerStatus>,
) -> Filter {
    let having = |has: fn(&ServerStatus) -> bool| {
        [old, new].map(|servers| servers.iter().filter(move |(_, status)| has(status)))
    };
    let differ = |has| {
        let [old, new] = having(has).map(|servers| servers.map(|(slug, _)| slug));
        old.ne(new)
    };
    let [old_tools, new_tools] = having(|status| !status.tools.is_empty())
        .map(|servers| servers.map(|(slug, status)| (slug, &status.tools)));
    let (prompts, resources) = (
        differ(|status| status.has_prompts),
        differ(|status| status.has_resources),
    );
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
        let (space, mut changes) = (self.space(), self.app.bus.watch(&self.principal.user));
        let mut late = space.lists.late.subscribe();
        let listen = Listen {
            merged: self,
            client: request.client,
            peer,
            open: Arc::default(),
        };
        let mut members = listen.members().await?;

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
        let accepted = Filter {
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
            ..filter.clone()
        };
        let mut parts = BTreeMap::new();
        loop {
            parts.retain(|slug, _| members.contains_key(slug));
            for slug in members.keys().filter(|_| each != Filter::default()) {
                parts
                    .entry(slug.clone())
                    .or_insert_with(|| listen.part(slug, &each, None).0);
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
                    let Ok(now) = listen.members().await else { continue };
                    difference(&members, &now).changes().for_each(announce);
                    members = now;
                }
            }
        }
    }
}
