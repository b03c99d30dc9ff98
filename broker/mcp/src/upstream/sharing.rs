//! All that differs between a server with many clients and a server with one.
//!
//! What the legacy era ties to one client's session, such as its roots and its tasks, is withheld from
//! a server behind the gateway. A client may have several sessions there, and the roots of a client on
//! another machine mean nothing to the server.

use super::handshake::remove_tasks;
use super::prober::WireKind;
use crate::revision::key;
use crate::{Client, Era, Json, Object, Revision, extension};

/// Whose a server is.
#[derive(Clone, Copy, PartialEq)]
pub enum Sharing {
    /// Many clients use one process on stdio.
    Shared,
    /// One client has a process on stdio to itself, with any number of its sessions.
    Own,
    /// One client has the server to itself over HTTP, as in `broker connect`.
    Dedicated,
}

impl Sharing {
    /// Whether the first call opens the server, in its client's name. Otherwise it is opened as soon
    /// as it starts, as [`client_for_all`] unless it has been given a client.
    pub(super) fn is_opened_by_its_client(self) -> bool {
        self == Self::Dedicated
    }

    pub(super) fn wire_kind(self) -> WireKind {
        match self {
            Self::Shared | Self::Own => WireKind::MayStaySilent,
            Self::Dedicated => WireKind::ReportsFailures,
        }
    }

    /// Tasks changed their shape in the modern era, and are not translated. A modern task is reached
    /// only by its id, so whoever shares a server must keep each id to the client that got it.
    pub(super) fn offers_tasks(self, client: Era, server: Era) -> bool {
        client == server && (self == Self::Dedicated || server == Era::Modern)
    }

    /// Whether a legacy server may list its client's roots, and hears when they change.
    pub(super) fn offers_roots(self) -> bool {
        self == Self::Dedicated
    }

    /// Whether a server's request that belongs to no call goes to the client that listens. With many
    /// clients, that would be a guess.
    pub(super) fn asks_the_listener(self) -> bool {
        self != Self::Shared
    }

    /// Describes `client` in `params`, as a modern server expects in every request.
    pub(super) fn introduce(self, client: &Client, params: &mut Object) {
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

/// `client`, as a server on stdio is told of it in a handshake. Results are translated for each of its
/// sessions, so the revision is ours to choose.
pub fn opener(client: &Client) -> Client {
    let mut capabilities = client.capabilities.object().unwrap_or_default();
    capabilities.remove("roots");
    remove_tasks(&mut capabilities);
    Client {
        version: Revision::LATEST_LEGACY,
        capabilities: Json::from(capabilities).detached(),
        ..client.clone()
    }
}
