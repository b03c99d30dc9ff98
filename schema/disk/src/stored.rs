//! The files in the state folder. Each is JSON with a version, and only its owner can read it.

use std::collections::BTreeMap;
use std::path::Path;
use std::{fs, io};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::SecretVariables;
use crate::files::{self, FileError};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    content: T,
}

/// The content of a JSON file that has a `version` member beside the content's own.
pub trait VersionedFile: Default + Serialize + DeserializeOwned {
    /// A missing file is an empty one.
    fn load(path: &Path) -> Result<Self, FileError> {
        let bytes = match fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Self::default()),
            bytes => bytes.map_err(FileError::io(path))?,
        };
        let fault = |line, message: &str| FileError::Content {
            path: path.into(),
            line,
            message: message.into(),
        };
        // The parser's own message is left out, because it could quote a secret.
        let damaged = |error: serde_json::Error| {
            fault(
                error.line(),
                "damaged: restore it from a backup, or delete it",
            )
        };
        // The version is read alone first, since a newer one may have content of another shape.
        let any_version: Versioned<serde_json::Value> =
            serde_json::from_slice(&bytes).map_err(damaged)?;
        if any_version.version > VERSION {
            return Err(fault(1, "written by a newer broker: upgrade this one"));
        }
        let file: Versioned<Self> = serde_json::from_slice(&bytes).map_err(damaged)?;
        Ok(file.content)
    }

    fn to_bytes(&self) -> Vec<u8> {
        let file = Versioned {
            version: VERSION,
            content: self,
        };
        serde_json::to_vec_pretty(&file).expect("all keys are strings")
    }

    /// Loads, changes and replaces the file, under its lock.
    fn edit<T>(path: &Path, change: impl FnOnce(&mut Self) -> T) -> Result<T, FileError> {
        let _lock = files::lock(path)?;
        let mut content = Self::load(path)?;
        let before = content.to_bytes();
        let outcome = change(&mut content);
        let after = content.to_bytes();
        if after != before {
            files::replace(path, &after, 0o600)?;
        }
        Ok(outcome)
    }
}

/// `secrets.json`: the values that the owner set, which a backend can neither read nor change.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct OwnerSecrets {
    /// A key that names a placeholder of the server's rule fills it. Any other is a variable.
    pub servers: BTreeMap<String, SecretVariables>,
}

/// `pending.json`: the servers that the backend wants now and the policy refuses. The spawner
/// writes it, and `broker ctl server approve` reads it.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pending {
    pub servers: BTreeMap<String, PendingServer>,
}

/// All of this is the backend's text, so escape it before showing it. It has no variable's value.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PendingServer {
    pub command: String,
    pub args: Vec<String>,
    pub working_dir: Option<String>,
    /// The names of the variables that the backend wants to set.
    pub variables: Vec<String>,
    /// The placeholders that the backend has sent values for, as `{NAME}`.
    pub placeholders: Vec<String>,
    /// How it differs from its rule.
    pub reason: String,
}

/// `pins/NAME.json`: the definitions of a server's tools as its owner accepted them. Each is JSON
/// text, keyed by the tool's name.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Pins {
    /// Whether the server's first listing has been seen to its last page. Until then, a tool that
    /// is new counts as approved.
    pub complete: bool,
    pub approved: BTreeMap<String, String>,
    /// The tools that have changed or appeared since. To approve one is to move it to `approved`.
    pub withheld: BTreeMap<String, String>,
}

impl VersionedFile for OwnerSecrets {}
impl VersionedFile for Pending {}
impl VersionedFile for Pins {}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::BackendValues;

    fn sample(name: &str) -> std::path::PathBuf {
        Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("../../tests/formats/1")
            .join(name)
    }

    #[test]
    fn version_1_files_open_whole() {
        let secrets = OwnerSecrets::load(&sample("secrets.json")).unwrap();
        assert_eq!(
            secrets.servers["db"]["URL"].expose(),
            "postgres://u:p@localhost/x"
        );
        let values = BackendValues::load(&sample("values.json"))
            .unwrap()
            .get("files");
        assert_eq!(values.env["TOKEN"].expose(), "t0ken");
        assert_eq!(values.args["{DIR}"].expose(), "/srv/é");
        let pins = Pins::load(&sample("pins.json")).unwrap();
        assert!(pins.complete && pins.withheld.contains_key("new"));
        assert_eq!(pins.approved["read"], r#"{"name":"read"}"#);
    }

    #[test]
    fn a_newer_or_damaged_file_is_refused_untouched_and_unquoted() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("secrets.json");
        for (text, cause) in [
            (r#"{"version":2,"vault":1}"#, "newer broker"),
            (r#"{"version":1,"servers":"s3cret"}"#, "damaged"),
        ] {
            fs::write(&path, text).unwrap();
            let edited = OwnerSecrets::edit(&path, |secrets| secrets.servers.clear());
            let error = edited.unwrap_err().to_string();
            assert!(error.contains(cause) && !error.contains("s3cret"));
            assert_eq!(fs::read_to_string(&path).unwrap(), text);
        }
    }
}
