//! What is known of the client that makes a call.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Era, Json, Method, Object, Revision, extension};

/// A client, as it described itself in `initialize` or in a modern request's `_meta`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Client {
    /// Equal for two calls only if they surely come from one client.
    pub id: String,
    /// Names the credential that it presented. Only the same holder can continue a call that waits for
    /// input.
    pub holder: String,
    pub version: Revision,
    pub capabilities: Json,
    /// Its `clientInfo`.
    pub info: Option<Json>,
    /// The level that it has chosen, if any.
    pub log_level: Option<Level>,
    /// For a request about a task: the instance of the server that has the task. No client can set this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance: Option<String>,
    /// Set if the server is another user's, and is shared with this client's. No client can set this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub colleague: Option<Box<Colleague>>,
}

/// A user with whom a server is shared.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Colleague {
    /// What the server's device knows them by.
    pub id: String,
    /// Only to be shown.
    pub name: String,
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
            instance: None,
            colleague: None,
        }
    }

    /// This program, as it reads lists for any client. A server may name its tools' views only to one
    /// that can show them.
    pub fn lister() -> Arc<Self> {
        let apps = extension::declare(Object::new(), extension::APPS, extension::apps_settings());
        Arc::new(Self {
            capabilities: apps.into(),
            ..Self::own(Revision::MODERN)
        })
    }

    /// This client, as lists are read for it. It is made modern, so that nothing is translated or left
    /// out for an older revision while reading. That is done when a list is shown.
    pub fn as_lister(&self) -> Arc<Self> {
        let mut capabilities = self.capabilities.object().unwrap_or_default();
        capabilities.remove("roots");
        Arc::new(Self {
            version: Revision::MODERN,
            capabilities: capabilities.into(),
            log_level: None,
            ..self.clone()
        })
    }

    /// A copy to keep. The original's JSON may be slices of a request, which would stay in memory whole.
    pub fn detached(&self) -> Self {
        Self {
            capabilities: self.capabilities.detached(),
            info: self.info.as_ref().map(Json::detached),
            instance: None,
            ..self.clone()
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

    /// Whether it has declared this [`extension`](crate::extension).
    pub fn has_extension(&self, name: &str) -> bool {
        self.capabilities.at(&["extensions", name]).is_some()
    }

    /// The lowest level of log that it gets, or `None` for no logs. By choosing no level, a legacy
    /// client leaves the choice to the server, and a modern one declines logs.
    pub(crate) fn least_level(&self) -> Option<Level> {
        match self.era() {
            Era::Legacy => self.log_level.or(Some(Level::Info)),
            Era::Modern => self.log_level,
        }
    }

    /// Whether the log message with these `params` is at a level that this client wants.
    pub fn wants_log(&self, params: &Object) -> bool {
        let level = params.get("level").and_then(Json::read);
        let level = level.unwrap_or(Level::Info);
        self.least_level().is_some_and(|least| level >= least)
    }

    /// The capability that a server's request needs and this client lacks, nested as it would be
    /// declared: for instance `{"elicitation":{"url":{}}}`.
    pub(crate) fn missing_capability(&self, method: &Method, params: &Object) -> Option<Object> {
        let path: &[&str] = match method {
            Method::CreateMessage => &["sampling"],
            Method::Elicit if params.str("mode").as_deref() == Some("url") => {
                &["elicitation", "url"]
            }
            // An empty `elicitation` means forms, but one that names only `url` does not.
            Method::Elicit if self.capabilities.at(&["elicitation", "url"]).is_some() => {
                &["elicitation", "form"]
            }
            Method::Elicit => &["elicitation"],
            Method::ListRoots => &["roots"],
            _ => return None,
        };
        if self.capabilities.at(path).is_some() {
            return None;
        }
        let nest = |inner, key: &&str| Object::new().with(*key, inner);
        Some(path.iter().rfold(Object::new(), nest))
    }
}

/// The severity of a log message, lowest first.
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
