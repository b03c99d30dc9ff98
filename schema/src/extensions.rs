//! broker's additions to the protocol. Each hello names those that its sender has, and one is used only
//! if both name it.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A set of extensions. On the wire it is a list of names, of which unknown ones are ignored.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Vec<String>", into = "Vec<String>")]
pub struct Extensions {
    /// The backend starts and stops each of a server's processes, and frames name the one that they are
    /// about.
    pub instances: bool,
    /// After the hellos, frames travel in the packets of `broker_link`, which a later connection can
    /// carry on with.
    pub resume: bool,
    /// Those packets may be compressed.
    pub deflate: bool,
    /// Stored values are tied to one server, and each edit of them is answered.
    pub values: bool,
    /// The device reports what its instances' sandboxes deny.
    pub denials: bool,
}

impl Extensions {
    /// Those that this release has, at both ends.
    pub const OURS: Self = Self {
        instances: true,
        resume: true,
        deflate: true,
        values: true,
        denials: true,
    };

    /// Those that are in use with a peer that has named `self`.
    pub fn agreed(self) -> Self {
        // Only packets keep the frames about a process in order with those from it.
        let instances = self.instances && self.resume;
        Self {
            instances,
            denials: self.denials && instances,
            ..self
        }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl From<Vec<String>> for Extensions {
    fn from(names: Vec<String>) -> Self {
        let has = |wanted| names.iter().any(|name| name == wanted);
        Self {
            instances: has("instances"),
            resume: has("resume"),
            deflate: has("deflate"),
            values: has("values"),
            denials: has("denials"),
        }
    }
}

impl From<Extensions> for Vec<String> {
    fn from(extensions: Extensions) -> Self {
        let all = [
            ("instances", extensions.instances),
            ("resume", extensions.resume),
            ("deflate", extensions.deflate),
            ("values", extensions.values),
            ("denials", extensions.denials),
        ];
        let present = all.into_iter().filter(|(_, is_present)| *is_present);
        present.map(|(name, _)| name.into()).collect()
    }
}

/// Names one process of one server. A device never uses an id twice, and keeps them below 2^53, so that
/// any JSON parser reads them exactly.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "json-schema", derive(schemars::JsonSchema))]
#[serde(transparent)]
pub struct ProcessId(pub u64);

impl fmt::Display for ProcessId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_both_ends_have_is_agreed() {
        let theirs: Extensions = serde_json::from_str(r#"["teleport","resume"]"#).unwrap();
        let agreed = serde_json::to_string(&theirs.agreed()).unwrap();
        assert_eq!(agreed, r#"["resume"]"#);
    }
}
