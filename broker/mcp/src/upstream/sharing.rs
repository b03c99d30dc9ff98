//! All that differs between a server with many clients and a server with one.
//!
//! What the legacy era ties to one client's session, such as its roots and its tasks, is withheld from
//! a shared server, because any other client could then reach it.

use super::handshake::remove_tasks;
use super::prober::WireKind;
use crate::revision::key;
use crate::{Client, Era, Json, Object, Revision, extension};

#[derive(Clone, Copy, PartialEq)]
pub enum Sharing {
    /// Many clients use one process on stdio, as behind the gateway.
    Shared,
    /// One client has the server to itself over HTTP, as in `broker connect`.
    Dedicated,
}

impl Sharing {
    /// Whether the first call opens the server, in its client's name. Otherwise it is opened as soon
    /// as it starts, as [`client_for_all`].
    pub fn is_opened_by_its_client(self) -> bool {
        self == Self::Dedicated
    }

    pub fn wire_kind(self) -> WireKind {
        match self {
            Self::Shared => WireKind::MayStaySilent,
            Self::Dedicated => WireKind::ReportsFailures,
        }
    }

    /// Tasks changed their shape in the modern era, and are not translated. A modern task is reached
    /// only by its id, so whoever shares a server must keep each id to the client that got it.
    pub fn offers_tasks(self, client: Era, server: Era) -> bool {
        client == server && (self == Self::Dedicated || server == Era::Modern)
    }

    /// Whether a legacy server may list its client's roots, and hears when they change.
    pub fn offers_roots(self) -> bool {
        self == Self::Dedicated
    }

    /// Whether a server's request that belongs to no call goes to the client that listens. With many
    /// clients, that would be a guess.
    pub fn asks_the_listener(self) -> bool {
        self == Self::Dedicated
    }

    /// Describes `client` in `params`, as a modern server expects in every request.
    pub fn introduce(self, client: &Client, params: &mut Object) {
        let mut capabilities = client.capabilities.object().unwrap_or_default();
        if !self.offers_tasks(client.era(), Era::Modern) {
            remove_tasks(&mut capabilities);
        }
        // A modern client gives its roots within its own call, so those reach nobody else.
        if !self.offers_roots() && client.era() == Era::Legacy {
            capabilities.remove("roots");
        }
        params.meta(|meta| {
            meta.set(key::VERSION, Revision::MODERN);
            meta.set(key::CAPABILITIES, capabilities);
            if let Some(info) = &client.info {
                meta.set(key::CLIENT_INFO, info.clone());
            }
            if let Some(level) = client.least_level() {
                meta.set(key::LOG_LEVEL, Json::of(&level));
            }
        });
    }
}

/// The client that a shared server is told of: this program, with each capability that it can pass on
/// to a real client.
pub fn client_for_all() -> Client {
    let elicitation = Object::new()
        .with("form", Object::new())
        .with("url", Object::new());
    let capabilities = Object::new()
        .with("sampling", Object::new())
        .with("elicitation", elicitation);
    let capabilities =
        extension::declare(capabilities, extension::APPS, extension::apps_settings());
    Client {
        capabilities: Json::from(capabilities).detached(),
        ..Client::own(Revision::LATEST_LEGACY)
    }
}
