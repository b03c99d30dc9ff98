//! What is known of a connected device's servers.

use std::collections::BTreeMap;
use std::sync::Arc;

use broker_mcp::{Client, Handshake, Json};
use broker_schema::Instances;
use broker_text::head;
use serde::{Deserialize, Serialize};

use super::identity::{SHARED, capabilities_key, instance_key};
use crate::store::{now, now_ms};

/// Of one server's instructions, this much is kept for the merged endpoint.
const MAX_INSTRUCTIONS: usize = 16 << 10;
const MAX_ERROR: usize = 16_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ServerState {
    #[default]
    Starting,
    /// It can be called, whether or not it has a process.
    Ready,
    /// It could not start, or has ended and waits for its restart.
    Failed,
    /// The device's own policy doesn't allow it.
    Refused,
}

/// The texts here come from the device and its servers. A replica of an earlier release sends fewer
/// members.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ServerStatus {
    pub state: ServerState,
    /// The last failure, which is kept after a recovery.
    pub error: Option<String>,
    /// It may quote what a client's call caused, so it is only for the server's owner.
    pub error_is_private: bool,
    /// When that was, in Unix seconds.
    pub error_at: Option<i64>,
    /// When it came into its state.
    pub since: Option<i64>,
    /// Advice on what its sandbox has denied.
    pub denials: Vec<String>,
    /// In the order of their names. A client may have others: see [`Self::tools_of`].
    pub tools: Arc<Vec<Tool>>,
    pub has_prompts: bool,
    pub has_resources: bool,
    /// What the server tells a model about using it.
    pub instructions: Option<Arc<str>>,
    /// It is being listed again, and meanwhile its last lists are served.
    pub keeps_lists: bool,
    /// Its resources can be listed without starting it, since it has none.
    pub has_no_resources: bool,
    pub lists_expire_at_ms: Option<u64>,
    /// Absent on a device that runs one process for all clients, and runs it all the time.
    pub sharing: Option<Instances>,
    /// Whether its rule lets colleagues use it. Absent until a device that has instances has said.
    pub is_shareable: Option<bool>,
    /// Oldest first.
    pub instances: Vec<InstanceStatus>,
    /// The tools of those for whom they differ, by an instance's key or by a key of capabilities.
    pub own_tools: BTreeMap<String, Arc<Vec<Tool>>>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct InstanceStatus {
    pub started_at: i64,
    pub key: String,
    /// Both are absent if all clients share it.
    pub client: Option<String>,
    pub holder: Option<String>,
    /// The name of its user, unless that is the server's owner.
    #[serde(default)]
    pub colleague: Option<String>,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tool {
    pub name: String,
    /// The whole definition, as JSON.
    pub definition: String,
}

impl Tool {
    pub(super) fn sorted(definitions: Vec<Json>) -> Arc<Vec<Self>> {
        let read = |definition: Json| {
            Some(Self {
                name: definition.at(&["name"])?.read()?,
                definition: definition.text().into(),
            })
        };
        let mut tools: Vec<_> = definitions.into_iter().filter_map(read).collect();
        tools.sort_by(|a, b| a.name.cmp(&b.name));
        tools.into()
    }
}

impl ServerStatus {
    pub(super) fn ready(handshake: &Handshake, tools: Arc<Vec<Tool>>) -> Self {
        let instructions = handshake.instructions.as_ref().and_then(Json::as_str);
        Self {
            state: ServerState::Ready,
            tools,
            has_prompts: handshake.has(&["prompts"]),
            has_resources: handshake.has(&["resources"]),
            instructions: instructions.map(|text| head(&text, MAX_INSTRUCTIONS).into()),
            ..Self::default()
        }
    }

    pub(super) fn failed(state: ServerState, error: &str) -> Self {
        let mut status = Self {
            state,
            ..Self::default()
        };
        status.set_error(error, false);
        status
    }

    pub(super) fn set_error(&mut self, error: &str, is_private: bool) {
        self.error = Some(head(error, MAX_ERROR).into());
        self.error_is_private = is_private;
        self.error_at = Some(now());
    }

    /// Takes over what outlasts a change from the status `before`.
    pub(super) fn succeed(&mut self, before: &Self) {
        if self.error.is_none() {
            self.error = before.error.clone();
            self.error_is_private = before.error_is_private;
            self.error_at = before.error_at;
        }
        let unchanged_since = before.since.filter(|_| before.state == self.state);
        self.since = Some(unchanged_since.unwrap_or_else(now));
        self.denials = before.denials.clone();
    }

    /// The error as any token that may use the whole server is shown it.
    pub fn public_error(&self) -> Option<&str> {
        if self.error_is_private {
            Some("A process of it has stopped: its owner can see why on the dashboard")
        } else {
            self.error.as_deref()
        }
    }

    /// Whether its tools are shown to clients.
    pub fn is_listed(&self) -> bool {
        self.state == ServerState::Ready || self.keeps_lists
    }

    pub fn lists_have_expired(&self) -> bool {
        self.lists_expire_at_ms.is_some_and(|at| at <= now_ms())
    }

    /// Equal for the clients that get the same process.
    pub fn instance_key(&self, client: &Client) -> String {
        match self.sharing {
            Some(sharing) => instance_key(client, sharing),
            None => SHARED.into(),
        }
    }

    /// Whether a call of `client` would have to start a process.
    pub fn is_idle_for(&self, client: &Client) -> bool {
        let key = self.instance_key(client);
        self.sharing.is_some() && self.instances.iter().all(|instance| instance.key != key)
    }

    /// The key under which `client` has tools of its own, if it has.
    pub fn own_tools_key(&self, client: &Client) -> Option<String> {
        if self.own_tools.is_empty() {
            return None;
        }
        let keys = [self.instance_key(client), capabilities_key(client)];
        keys.into_iter()
            .find(|key| self.own_tools.contains_key(key))
    }

    pub fn tools_of(&self, client: &Client) -> &Arc<Vec<Tool>> {
        match self.own_tools_key(client) {
            Some(key) => &self.own_tools[&key],
            None => &self.tools,
        }
    }

    pub fn tool(&self, name: &str) -> Option<&Tool> {
        self.tools
            .binary_search_by(|tool| tool.name.as_str().cmp(name))
            .ok()
            .map(|index| &self.tools[index])
    }
}

/// A device's approved and enabled servers, by the name that it knows them by.
pub type DeviceStatus = BTreeMap<String, ServerStatus>;
