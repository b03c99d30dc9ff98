//! Tasks, each of which can be reached only with the credential that made it.
//!
//! A server's own id for a task may be guessable, and says nothing of whose it is. So a client gets a
//! sealed id in its place: the server's slug, its id and the task's time of creation, with a MAC that
//! also covers the credential. Any replica can check one, and no task is stored.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use broker_mcp::{
    Client, Era, Error, Filter, Json, Method, Object, Outcome, Peer, Request, extension,
};
use futures_util::future::BoxFuture;
use ring::hmac;
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

use super::catalog::ServerRecord;
use super::reply::database_down;
use super::route::{Route, unknown};
use crate::devices::client_key;
use crate::ids::Slug;
use crate::store::Store;

const ID: &str = "taskId";
/// The key of `_meta` by which a call refers to earlier tasks.
const RELATED: &str = "io.modelcontextprotocol/relatedTaskIds";

/// The key for sealing. It is read from the store when the first task is made or asked for.
pub struct TaskIds {
    store: Store,
    key: OnceCell<hmac::Key>,
}

impl TaskIds {
    pub fn new(store: Store) -> Self {
        Self {
            store,
            key: OnceCell::new(),
        }
    }

    async fn key(&self) -> Result<&hmac::Key, Error> {
        let load = async || {
            let secret = self.store.task_key().await.map_err(database_down)?;
            Ok(hmac::Key::new(
                hmac::HMAC_SHA256,
                secret.expose().as_bytes(),
            ))
        };
        self.key.get_or_try_init(load).await
    }
}

/// What a sealed id holds. Replicas of two versions read each other's, so its JSON must stay.
#[derive(Serialize, Deserialize)]
struct TaskName {
    slug: Slug,
    id: String,
    /// A server that counts its tasks gives the same ids again after a restart, perhaps to someone
    /// else's. The time of creation tells the two apart.
    created: Option<String>,
    /// The key of the client that made it. A modern client may declare other capabilities with each
    /// request, and so get another instance than the one that has the task.
    #[serde(default)]
    client: Option<String>,
}

impl TaskName {
    fn read(payload: &str) -> Option<Self> {
        serde_json::from_slice(&BASE64.decode(payload).ok()?).ok()
    }

    /// Sends `request` to the instance that has the task.
    fn direct(&self, request: &mut Request) {
        Arc::make_mut(&mut request.client).instance = self.client.clone();
    }

    fn is_described_by(&self, task: &Object) -> bool {
        task.str(ID).as_deref() == Some(&self.id)
            && task.str("createdAt").as_deref() == self.created.as_deref()
    }
}

/// The server that a sealed id claims to be from. That server's route checks the claim.
pub fn claimed_server(sealed: &str) -> Option<Slug> {
    let (payload, _) = sealed.split_once('.')?;
    Some(TaskName::read(payload)?.slug)
}

/// Whether a client can't call a tool that runs only as a task. For a legacy one, the task is polled.
pub fn is_unable(client: &Client) -> bool {
    client.era() == Era::Modern && !client.has_extension(extension::TASKS)
}

/// Whether a request needs more than passing on, because it names a task or may make one.
pub fn may_involve_tasks(request: &Request) -> bool {
    let meta = request.params.get("_meta");
    request.method.starts_with("tasks/")
        || request.client.capabilities.text().contains("tasks")
        || meta.is_some_and(|meta| meta.at(&[RELATED]).is_some())
}

/// The sealed id that a request of `tasks/get`, `tasks/update` or `tasks/cancel` names.
pub fn sealed_id(request: &Request) -> Result<String, Error> {
    let is_known = matches!(
        request.method,
        Method::GetTask | Method::UpdateTask | Method::CancelTask
    );
    if !is_known || request.client.era() == Era::Legacy {
        return Err(Error::method_not_found(&request.method));
    }
    if !request.client.has_extension(extension::TASKS) {
        return Err(extension::tasks_required());
    }
    // The server might read another of the ids than the one that is checked here.
    let id = request.params.str(ID);
    let id = id.filter(|_| !request.params.is_ambiguous(ID));
    id.map(String::from)
        .ok_or_else(|| Error::invalid_params("params must have one taskId"))
}

impl Route {
    /// What the MAC covers. A slug can pass to another server, so the device and name are in it too.
    fn signed_text(&self, server: &ServerRecord, payload: &str) -> String {
        let parts = (&self.principal.holder, &server.key, &server.name, payload);
        Json::of(&parts).text().into_owned()
    }

    async fn seal(
        &self,
        server: &ServerRecord,
        task: &Object,
        client: &Client,
    ) -> Result<String, Error> {
        let name = TaskName {
            slug: self.slug.clone(),
            id: task.str(ID).unwrap_or_default().into(),
            created: task.str("createdAt").map(String::from),
            client: Some(
                client
                    .instance
                    .clone()
                    .unwrap_or_else(|| client_key(client)),
            ),
        };
        let payload = BASE64.encode(&*Json::of(&name).text());
        let key = self.relay.task_ids.key().await?;
        let mac = hmac::sign(key, self.signed_text(server, &payload).as_bytes());
        Ok(format!("{payload}.{}", BASE64.encode(mac)))
    }

    /// `None` unless the id was sealed for this credential and this server.
    async fn unseal(&self, server: &ServerRecord, sealed: &str) -> Result<Option<TaskName>, Error> {
        let key = self.relay.task_ids.key().await?;
        let (payload, mac) = sealed.split_once('.').unwrap_or_default();
        let mac = BASE64.decode(mac).unwrap_or_default();
        let verified = hmac::verify(key, self.signed_text(server, payload).as_bytes(), &mac);
        Ok(verified.ok().and_then(|()| TaskName::read(payload)))
    }

    /// As [`Route::forward`], with sealed ids on the client's side and the server's own on the other.
    pub(super) async fn forward_with_tasks(
        &self,
        server: &ServerRecord,
        mut request: Request,
        peer: Arc<dyn Peer>,
    ) -> Outcome {
        if let Some(related) = request.params.meta(|meta| meta.remove(RELATED)) {
            let sealed = related.read().unwrap_or_default();
            let tasks = self.unseal_all(server, &sealed).await?;
            if let Some(task) = tasks.values().next() {
                task.direct(&mut request);
            }
            let ids: Vec<_> = tasks.values().map(|task| &task.id).collect();
            request
                .params
                .meta(|meta| meta.set(RELATED, Json::of(&ids)));
        }
        if request.method.starts_with("tasks/") {
            return self.forward_about_task(server, request, peer).await;
        }
        // The key is loaded first, since a task whose id can't be sealed would run for nobody.
        if request.client.has_extension(extension::TASKS) {
            self.relay.task_ids.key().await?;
        }
        let client = request.client.clone();
        let mut result = self.forward(server, request, peer).await?;
        if result.str("resultType").as_deref() == Some("task") {
            let sealed = self.seal(server, &result, &client).await?;
            result.set(ID, &*sealed);
        }
        Ok(result)
    }

    async fn forward_about_task(
        &self,
        server: &ServerRecord,
        mut request: Request,
        peer: Arc<dyn Peer>,
    ) -> Outcome {
        let sealed = sealed_id(&request)?;
        let name = self.unseal(server, &sealed).await?;
        let name = name.ok_or_else(|| unknown("task", &sealed))?;
        request.params.set(ID, &*name.id);
        name.direct(&mut request);

        // A task is read before it is changed, to see that it is still the one that was sealed.
        let mut get = request.clone();
        get.method = Method::GetTask;
        get.params.remove("inputResponses");
        let task = self.forward(server, get, peer.clone()).await?;
        if !name.is_described_by(&task) {
            return Err(unknown("task", &sealed));
        }
        if request.method == Method::GetTask {
            return Ok(task.with(ID, &*sealed));
        }
        self.forward(server, request, peer).await
    }

    /// By their sealed ids. Those that are not this credential's are left out.
    async fn unseal_all(
        &self,
        server: &ServerRecord,
        sealed_ids: &BTreeSet<String>,
    ) -> Result<BTreeMap<String, TaskName>, Error> {
        let mut tasks = BTreeMap::new();
        for sealed in sealed_ids {
            if let Some(name) = self.unseal(server, sealed).await? {
                tasks.insert(sealed.clone(), name);
            }
        }
        Ok(tasks)
    }

    /// Replaces the sealed `ids` of a listen by the server's own. Returns the peer for that listen.
    pub(super) async fn watch_tasks(
        &self,
        ids: &mut BTreeSet<String>,
        request: &mut Request,
        peer: Arc<dyn Peer>,
    ) -> Result<Arc<dyn Peer>, Error> {
        if ids.is_empty() {
            return Ok(peer);
        }
        if !request.client.has_extension(extension::TASKS) {
            return Err(extension::tasks_required());
        }
        let tasks = self
            .unseal_all(&*self.callable(request).await?, ids)
            .await?;
        if let Some(task) = tasks.values().next() {
            task.direct(request);
        }
        *ids = tasks.values().map(|task| task.id.clone()).collect();
        Ok(Arc::new(TaskWatcher { peer, tasks }))
    }
}

/// The peer of a listen for tasks. It puts the sealed ids back.
struct TaskWatcher {
    peer: Arc<dyn Peer>,
    tasks: BTreeMap<String, TaskName>,
}

impl Peer for TaskWatcher {
    fn notify(&self, method: Method, mut params: Object) {
        let mut tasks = self.tasks.iter();
        if method == Method::TaskChanged {
            let Some((sealed, _)) = tasks.find(|(_, name)| name.is_described_by(&params)) else {
                return;
            };
            params.set(ID, &**sealed);
        } else if method == Method::Acknowledged {
            let mut accepted = Filter::of(&params).unwrap_or_default();
            let watched = tasks.filter(|(_, name)| accepted.tasks.contains(&name.id));
            accepted.tasks = watched.map(|(sealed, _)| sealed.clone()).collect();
            params = accepted.params();
        }
        self.peer.notify(method, params);
    }

    fn ask(&self, method: Method, params: Object) -> BoxFuture<'static, Outcome> {
        self.peer.ask(method, params)
    }
}
