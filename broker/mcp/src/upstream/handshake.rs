//! What a server says of itself when it is opened, in either era.

use serde::{Deserialize, Serialize};

use super::{Callers, Sharing, tasks};
use crate::revision::{self, key};
use crate::{Client, Era, Error, Json, List, Object, Revision, extension};

/// What a server said of itself, in answer to `initialize` or `server/discover`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Handshake {
    /// The revision as the server named it, which need not be a [`Revision`] that broker knows.
    /// Empty if the handshake is only assumed.
    pub version: String,
    pub capabilities: Json,
    pub info: Option<Json>,
    pub instructions: Option<Json>,
}

/// What is worth storing about a server.
pub struct Memory {
    /// The era to try first at its next start.
    pub first: Option<Era>,
    /// This and `callers` are of the present process, and are true only for as long as that lives.
    pub handshake: Option<Handshake>,
    pub callers: Callers,
}

impl Handshake {
    fn new(version: &str, result: &Object, info: Option<&Json>) -> Self {
        Self {
            version: version.into(),
            capabilities: Json::from(result.child("capabilities")).detached(),
            info: info.map(Json::detached),
            instructions: result
                .get("instructions")
                .filter(|text| text.as_str().is_some())
                .map(Json::detached),
        }
    }

    /// Reads the result of `server/discover`, which must offer the modern revision.
    pub(super) fn from_discover(result: &Object) -> Result<Self, Error> {
        let modern = Revision::MODERN.as_str();
        let offered: Vec<String> = result
            .get("supportedVersions")
            .and_then(Json::read)
            .unwrap_or_default();
        if !offered.iter().any(|name| name == modern) {
            return Err(revision::unsupported(modern));
        }
        let meta = result.child("_meta");
        Ok(Self::new(modern, result, meta.get(key::SERVER_INFO)))
    }

    /// Reads the result of the `initialize` that was sent for `client`. A server that names no legacy
    /// revision is taken to speak the one that it was asked for.
    pub(super) fn from_initialize(result: &Object, client: &Client) -> Self {
        let named = result
            .str("protocolVersion")
            .filter(|name| !name.is_empty() && Era::of(name) == Era::Legacy);
        let version = named.as_deref().unwrap_or(legacy_revision(client).as_str());
        Self::new(version, result, result.get("serverInfo"))
    }

    /// Stands in for the handshake of a running process when none was stored: a legacy server with
    /// tools. It is used only if the process refuses to be opened again.
    pub(super) fn assumed() -> Self {
        let capabilities = Object::new().with("tools", Object::new());
        Self::new("", &Object::new().with("capabilities", capabilities), None)
    }

    pub(super) fn is_assumed(&self) -> bool {
        self.version.is_empty()
    }

    pub fn era(&self) -> Era {
        Era::of(&self.version)
    }

    /// Whether the server has the capability at this path, such as `["tools", "listChanged"]`.
    pub fn has(&self, capability: &[&str]) -> bool {
        self.capabilities
            .at(capability)
            .is_some_and(|value| !matches!(&*value.text(), "false" | "null"))
    }

    /// The answer to `server/discover` that a process on stdio with this handshake would bring.
    pub fn describe_to(&self, client: &Client) -> Object {
        self.describe(Sharing::Own.offers_tasks(client.era(), self.era()))
    }

    /// The answer that such a process would bring to a request for `list`: one page with all the
    /// `items`, which the client may keep for `ttl_ms`.
    pub fn page_for(
        &self,
        client: &Client,
        list: List,
        items: Json,
        ttl_ms: Option<u64>,
    ) -> Object {
        let mut page = Object::new().with(list.member(), items);
        if list == List::Tools && !Sharing::Own.offers_tasks(client.era(), self.era()) {
            page = tasks::list_without_tasks(page, self.era());
        }
        if client.era() == Era::Modern {
            page.set("ttlMs", Json::of(&ttl_ms.unwrap_or(0)));
            self.add_server_info(&mut page);
        }
        page
    }

    /// Our answer to a client's `server/discover`.
    pub(super) fn describe(&self, has_tasks: bool) -> Object {
        let mut capabilities = self.capabilities.object().unwrap_or_default();
        if !has_tasks {
            remove_tasks(&mut capabilities);
        }
        // Whatever the server says, any of its lists may change when it is restarted.
        for list in List::CHANGING {
            let name = list.member();
            if self.has(&[name]) {
                capabilities.set(name, capabilities.child(name).with("listChanged", true));
            }
        }
        let mut result = Object::new().with("capabilities", capabilities);
        if let Some(instructions) = &self.instructions {
            result.set("instructions", instructions.clone());
        }
        self.add_server_info(&mut result);
        result
    }

    /// Names the server in `result`, as a modern server does in each of its own.
    pub(super) fn add_server_info(&self, result: &mut Object) {
        if let Some(info) = &self.info {
            result.meta(|meta| meta.fill(key::SERVER_INFO, info.clone()));
        }
    }
}

/// The params of an `initialize` in the name of `client`.
pub fn initialize_params(client: &Client) -> Object {
    let info = client.info.clone().unwrap_or_else(Client::own_info);
    Object::new()
        .with("protocolVersion", legacy_revision(client))
        .with("capabilities", client.capabilities.clone())
        .with("clientInfo", info)
}

/// The revision to ask a legacy server for.
fn legacy_revision(client: &Client) -> Revision {
    client.version.min(Revision::LATEST_LEGACY)
}

/// Takes tasks out of a client's or a server's capabilities, in the form of either era.
pub fn remove_tasks(capabilities: &mut Object) {
    capabilities.remove("tasks");
    let mut extensions = capabilities.child("extensions");
    if extensions.remove(extension::TASKS).is_some() {
        capabilities.set("extensions", extensions);
    }
}
