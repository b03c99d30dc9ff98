//! Reading what a server lists.

use std::sync::Arc;
use std::time::Duration;

use broker_mcp::{Client, Error, Handshake, Json, List, Listed, Method, Nobody, Object, Outcome};
use broker_mcp::{Filter, Peer, Request, Revision, Service, Upstream};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::time::timeout;

use super::Tool;

/// Bounds the work that a server causes by announcing changes without pause.
pub const LIST_PAUSE: Duration = Duration::from_millis(100);
/// A server's tools are not kept waiting longer than this for its other lists, which are then not stored.
const OTHER_LISTS_LIMIT: Duration = Duration::from_secs(2);

/// All that a client can learn of a server without calling it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Listing {
    pub handshake: Handshake,
    /// Each list is an array, in the server's own order.
    pub tools: Json,
    pub prompts: Option<Json>,
    /// Some SDKs declare resources for every server. A client that lists them as it connects must not
    /// start all of those.
    pub has_no_resources: bool,
    /// For how long the server says that its lists may be kept, if it says so.
    pub ttl_ms: Option<u64>,
    #[serde(skip)]
    sorted: std::sync::OnceLock<Arc<Vec<Tool>>>,
}

impl Listing {
    pub async fn fetch(
        upstream: &Upstream,
        client: &Arc<Client>,
        may_lack_resources: bool,
    ) -> Result<Self, Error> {
        let handshake = upstream.ready().await?;
        let tools = fetch_tools(upstream, client).await?;
        let other = async |list: List, is_wanted: bool| {
            let fetch = is_wanted.then(|| list.fetch_as(upstream, client))?;
            timeout(OTHER_LISTS_LIMIT, fetch).await.ok()?.ok()
        };
        // Resources come and go by themselves. Their absence is believed only of a server that announces
        // no changes, and that has tools for which it will be started and asked again.
        let checks_resources = may_lack_resources
            && handshake.has(&["resources"])
            && !handshake.has(&["resources", "listChanged"])
            && !tools.items.is_empty();
        let (prompts, resources, templates) = tokio::join!(
            other(List::Prompts, handshake.has(&["prompts"])),
            other(List::Resources, checks_resources),
            other(List::Templates, checks_resources),
        );
        let is_empty = |list: Option<Listed>| list.is_some_and(|list| list.items.is_empty());
        let lifetimes = [tools.ttl_ms, prompts.as_ref().and_then(|it| it.ttl_ms)];
        Ok(Self {
            handshake: (*handshake).clone(),
            has_no_resources: is_empty(resources) && is_empty(templates),
            // SDKs send 0 where a server's author has chosen nothing.
            ttl_ms: lifetimes.into_iter().flatten().filter(|ms| *ms > 0).min(),
            tools: array(tools),
            prompts: prompts.map(array),
            sorted: Default::default(),
        })
    }

    pub fn sorted_tools(&self) -> &Arc<Vec<Tool>> {
        self.sorted
            .get_or_init(|| Tool::sorted(self.tools.items().unwrap_or_default()))
    }

    /// `None` if only a running server can say.
    pub fn items(&self, list: List) -> Option<Json> {
        match list {
            List::Tools => Some(self.tools.clone()),
            List::Prompts => self.prompts.clone(),
            List::Resources | List::Templates => self.has_no_resources.then(|| Vec::new().into()),
        }
    }

    pub fn lists_the_same_as(&self, other: &Self) -> bool {
        let prompts = |listing: &Self| Some(listing.prompts.as_ref()?.text().into_owned());
        self.sorted_tools() == other.sorted_tools()
            && prompts(self) == prompts(other)
            && self.has_no_resources == other.has_no_resources
    }
}

/// A server that has declared no tools is asked all the same, and may fail.
pub async fn fetch_tools(upstream: &Upstream, client: &Arc<Client>) -> Result<Listed, Error> {
    let listed = List::Tools.fetch_as(upstream, client).await;
    match upstream.handshake() {
        Some(handshake) if !handshake.has(&["tools"]) => Ok(listed.unwrap_or_default()),
        _ => listed,
    }
}

fn array(list: Listed) -> Json {
    Json::from(list.into_definitions()).detached()
}

/// Hears that a server's tools or prompts have changed.
#[derive(Default)]
pub struct Changes(Notify);

impl Changes {
    /// Runs until the server is closed.
    pub async fn listen(self: &Arc<Self>, upstream: &Upstream) {
        let filter = Filter {
            tools: true,
            prompts: true,
            ..Filter::default()
        };
        let client = Arc::new(Client::own(Revision::MODERN));
        let listen = Request::new(Method::Listen, filter.params(), client);
        let _ = upstream.call(listen, self.clone()).await;
    }

    pub async fn next(&self) {
        self.0.notified().await;
    }

    /// Call it before a listing, which covers every change that was announced until then.
    pub fn forget(&self) {
        self.0.notified().now_or_never();
    }
}

impl Peer for Changes {
    fn notify(&self, method: Method, _: Object) {
        if method.is_list_change() {
            self.0.notify_one();
        }
    }

    fn ask(&self, method: Method, params: Object) -> BoxFuture<'static, Outcome> {
        Nobody.ask(method, params)
    }
}
