//! The one rule that is not in `policy.toml`.

use broker_disk::SecretVariables;
use broker_disk::stored::VersionedFile;
use serde::{Deserialize, Serialize};

use crate::Rule;

/// The rule for the command that was given to `broker up`. That hands it to the spawner in a file
/// of the state folder, and removes the file when it ends.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct TemporaryRule {
    pub name: String,
    pub rule: Rule,
    pub secrets: SecretVariables,
}

impl VersionedFile for TemporaryRule {}
