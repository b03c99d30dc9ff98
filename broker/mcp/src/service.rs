//! A call as it is between a client's session and a server, the same for every revision.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

use crate::{Era, Error, Json, List, Method, Object, Outcome, Revision, code};

pub const LISTEN: &str = "subscriptions/listen";
pub const ACKNOWLEDGED: &str = "notifications/subscriptions/acknowledged";

/// Something that answers calls: a server, or a route to some.
///
/// For a client of any revision, `server/discover` describes it, and [`LISTEN`] with a [`Filter`] sends
/// [`ACKNOWLEDGED`] and then changes to the peer until the call is dropped.
pub trait Service: Send + Sync {
    fn call(&self, request: Request, peer: Arc<dyn Peer>) -> BoxFuture<'_, Outcome>;
}

/// The caller, while its call runs.
pub trait Peer: Send + Sync {
    /// Must not wait.
    fn notify(&self, method: Method, params: Object);
    /// Puts a server's request to the client. Dropping the future withdraws it.
    fn ask(&self, method: Method, params: Object) -> BoxFuture<'static, Outcome>;
}

/// The peer of a call that no client made.
pub struct Nobody;

impl Peer for Nobody {
    fn notify(&self, _: Method, _: Object) {}

    fn ask(&self, method: Method, _: Object) -> BoxFuture<'static, Outcome> {
        Box::pin(async move { Err(Error::method_not_found(&method)) })
    }
}

#[derive(Clone)]
pub struct Request {
    pub method: Method,
    /// Without the keys of `_meta` that describe the client.
    pub params: Object,
    pub client: Arc<Client>,
    /// A notification: it is done once it is sent.
    pub one_way: bool,
}

impl Request {
    pub fn new(method: impl Into<Method>, params: Object, client: Arc<Client>) -> Self {
        Self {
            method: method.into(),
            params,
            client,
            one_way: false,
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Client {
    /// Equal for two calls only if they surely come from one client.
    pub id: String,
    /// Whose credential it has. Only the same holder can continue a call that waits for input.
    pub holder: String,
    pub version: Revision,
    pub capabilities: Json,
    pub info: Option<Json>,
    pub log_level: Option<Level>,
}

impl Client {
    /// This program, for calls of its own.
    pub fn own(version: Revision) -> Self {
        Self {
            id: String::new(),
            holder: String::new(),
            version,
            capabilities: Object::new().into(),
            info: Some(Self::own_info()),
            log_level: None,
        }
    }

    /// This program's name and version, in the form of `clientInfo` and `serverInfo`.
    pub(crate) fn own_info() -> Json {
        let info = Object::new()
            .with("name", "broker")
            .with("version", env!("CARGO_PKG_VERSION"));
        Json::from(info).detached()
    }

    pub fn era(&self) -> Era {
        self.version.era()
    }

    /// A legacy client that has set no level leaves the choice to us. A modern one wants no logs.
    pub(crate) fn least_level(&self) -> Option<Level> {
        self.log_level
            .or((self.era() == Era::Legacy).then_some(Level::Info))
    }

    /// Whether the log message with these `params` is at a level that this client wants.
    pub(crate) fn wants_log(&self, params: &Object) -> bool {
        let level = params.get("level").and_then(Json::read);
        let level = level.unwrap_or(Level::Info);
        self.least_level().is_some_and(|least| level >= least)
    }

    /// The capability that this client lacks for a server's request, if any.
    pub(crate) fn missing_capability(&self, method: &Method, params: &Object) -> Option<Object> {
        let path: &[&str] = match method {
            Method::CreateMessage => &["sampling"],
            Method::Elicit if params.str("mode").as_deref() == Some("url") => {
                &["elicitation", "url"]
            }
            Method::Elicit => &["elicitation"],
            Method::ListRoots => &["roots"],
            _ => return None,
        };
        let needed = || {
            path.iter()
                .rfold(Object::new(), |inner, key| Object::new().with(*key, inner))
        };
        self.capabilities.at(path).is_none().then(needed)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Debug,
    Info,
    Notice,
    Warning,
    Error,
    Critical,
    Alert,
    Emergency,
}

/// The `notifications` of a listen, and of its acknowledgement.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Filter {
    #[serde(
        rename = "toolsListChanged",
        skip_serializing_if = "std::ops::Not::not"
    )]
    pub tools: bool,
    #[serde(
        rename = "promptsListChanged",
        skip_serializing_if = "std::ops::Not::not"
    )]
    pub prompts: bool,
    #[serde(
        rename = "resourcesListChanged",
        skip_serializing_if = "std::ops::Not::not"
    )]
    pub resources: bool,
    #[serde(
        rename = "resourceSubscriptions",
        skip_serializing_if = "BTreeSet::is_empty"
    )]
    pub uris: BTreeSet<String>,
    /// Ours, for legacy clients: logs and whatever else belongs to no call.
    #[serde(rename = "broker/rest", skip_serializing_if = "std::ops::Not::not")]
    pub rest: bool,
}

impl Filter {
    pub const MAX_URIS: usize = 1024;

    pub fn of(params: &Object) -> Result<Self, Error> {
        let filter = params.get("notifications").and_then(Json::read::<Self>);
        match filter.ok_or_else(|| Error::invalid_params("notifications must be a filter"))? {
            filter if filter.uris.len() <= Self::MAX_URIS => Ok(filter),
            _ => Err(Error::new(
                code::OVER_LIMIT,
                format!("At most {} resources can be watched", Self::MAX_URIS),
            )),
        }
    }

    pub fn params(&self) -> Object {
        Object::new().with("notifications", Json::of(self))
    }

    /// The notifications of changed lists that this selects.
    pub fn changes(&self) -> impl Iterator<Item = Method> {
        let lists = [
            (self.tools, List::Tools),
            (self.prompts, List::Prompts),
            (self.resources, List::Resources),
        ];
        lists
            .into_iter()
            .filter(|(wanted, _)| *wanted)
            .map(|(_, list)| list.changed())
    }
}
