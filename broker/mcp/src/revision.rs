//! MCP's revisions, and the two eras that they fall into.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::{Error, Json, Object, code};

/// A revision of MCP that broker speaks. An earlier one compares as less.
///
/// A peer may name any other. Such a name stays text: see [`claimed`] and
/// [`Handshake::version`](crate::Handshake::version).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Revision {
    V2024_11_05,
    V2025_03_26,
    V2025_06_18,
    V2025_11_25,
    V2026_07_28,
}

impl Revision {
    pub const MODERN: Self = Self::V2026_07_28;
    pub const LATEST_LEGACY: Self = Self::V2025_11_25;
    /// Newest first, as they are listed to a client.
    pub const ALL: [Self; 5] = [
        Self::V2026_07_28,
        Self::V2025_11_25,
        Self::V2025_06_18,
        Self::V2025_03_26,
        Self::V2024_11_05,
    ];

    /// The name on the wire.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::V2024_11_05 => "2024-11-05",
            Self::V2025_03_26 => "2025-03-26",
            Self::V2025_06_18 => "2025-06-18",
            Self::V2025_11_25 => "2025-11-25",
            Self::V2026_07_28 => "2026-07-28",
        }
    }

    /// The revision with this name, if broker speaks it.
    pub fn parse(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|known| known.as_str() == name)
    }

    /// As [`Self::parse`], for the places where only a legacy revision may be named.
    pub fn parse_legacy(name: &str) -> Option<Self> {
        Self::parse(name).filter(|revision| revision.era() == Era::Legacy)
    }

    pub fn era(self) -> Era {
        if self >= Self::MODERN {
            Era::Modern
        } else {
            Era::Legacy
        }
    }
}

impl fmt::Display for Revision {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(self.as_str())
    }
}

impl From<Revision> for Json {
    fn from(revision: Revision) -> Self {
        revision.as_str().into()
    }
}

impl Serialize for Revision {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(self.as_str())
    }
}

impl<'de> Deserialize<'de> for Revision {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let name = String::deserialize(from)?;
        Self::parse(&name).ok_or_else(|| de::Error::custom("unknown revision of MCP"))
    }
}

/// The two families of revisions, which differ in how a conversation begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Era {
    /// Up to 2025-11-25: the client opens a session with `initialize`.
    Legacy,
    /// From 2026-07-28: there is no session, and every request describes its client in `_meta`.
    Modern,
}

impl Era {
    /// The era of a revision as a server named it. An unknown name is legacy, because only the result
    /// of `initialize` is accepted with one.
    pub fn of(name: &str) -> Self {
        Revision::parse(name).map_or(Self::Legacy, Revision::era)
    }

    pub fn other(self) -> Self {
        match self {
            Self::Legacy => Self::Modern,
            Self::Modern => Self::Legacy,
        }
    }
}

/// Keys of `_meta`. All but `PROGRESS` came with the modern era.
pub mod key {
    pub const VERSION: &str = "io.modelcontextprotocol/protocolVersion";
    pub const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
    pub const CLIENT_INFO: &str = "io.modelcontextprotocol/clientInfo";
    pub const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
    pub const SERVER_INFO: &str = "io.modelcontextprotocol/serverInfo";
    pub const SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";
    pub const PROGRESS: &str = "progressToken";
}

/// The revision that a request names in its `_meta`, as only a modern one does. It is text, since an
/// unknown revision is quoted in the refusal.
pub fn claimed(params: &Object) -> Option<String> {
    params
        .child("_meta")
        .get(key::VERSION)
        .map(|version| version.as_str().unwrap_or(version.text()).into_owned())
}

/// The refusal of the revision `requested`, which lists those that broker speaks.
pub fn unsupported(requested: &str) -> Error {
    let data = Object::new()
        .with("supported", Json::of(&Revision::ALL))
        .with("requested", requested);
    Error::new(code::VERSION_UNSUPPORTED, "Unsupported protocol version").with_data(data)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn revisions_are_ordered_as_their_dates_and_stored_by_name() {
        for pair in Revision::ALL.windows(2) {
            assert!(pair[0] > pair[1] && pair[0].as_str() > pair[1].as_str());
        }
        for revision in Revision::ALL {
            let stored = Json::of(&revision);
            assert_eq!(stored.text(), format!("\"{revision}\""));
            assert_eq!(stored.read(), Some(revision));
        }
    }

    #[test]
    fn an_unknown_revision_is_legacy_whatever_its_date() {
        for name in ["2024-10-07", "2030-01-01", ""] {
            assert_eq!(Revision::parse(name), None);
            assert_eq!(Era::of(name), Era::Legacy);
        }
    }
}
