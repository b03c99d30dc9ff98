//! The files in the state folder: JSON with a version, for the owner's eyes only.

use std::collections::BTreeMap;
use std::path::Path;
use std::{fs, io};

use broker_policy::files::{self, FileError};
use broker_policy::{Rule, Values, Variables};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    content: T,
}

pub trait Stored: Default + Serialize + DeserializeOwned {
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
        // The parser's own message could quote a secret.
        let damaged = |error: serde_json::Error| {
            fault(
                error.line(),
                "damaged: restore it from a backup, or delete it",
            )
        };
        if serde_json::from_slice::<Versioned<serde_json::Value>>(&bytes)
            .map_err(damaged)?
            .version
            > VERSION
        {
            return Err(fault(1, "written by a newer broker: upgrade this one"));
        }
        Ok(serde_json::from_slice::<Versioned<Self>>(&bytes)
            .map_err(damaged)?
            .content)
    }

    fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec_pretty(&Versioned {
            version: VERSION,
            content: self,
        })
        .expect("all keys are strings")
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

/// `Places::secrets`. A key that names a placeholder of the rule fills it; any other is a variable.
#[derive(Default, Serialize, Deserialize)]
pub struct Secrets {
    pub servers: BTreeMap<String, Variables>,
}

/// `Places::values`: what each backend has sent.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Store {
    /// The key of the backend in use.
    pub current: String,
    pub backends: BTreeMap<String, BTreeMap<String, Values>>,
}

impl Store {
    const MAX_PER_SERVER: usize = 128 << 10;
    const MAX_BYTES: usize = 4 << 20;

    pub fn get(&self, server: &str) -> Values {
        self.backends
            .get(&self.current)
            .and_then(|servers| servers.get(server))
            .cloned()
            .unwrap_or_default()
    }

    /// Merges key by key. Past a limit nothing changes.
    pub fn merge(&mut self, server: &str, new: Values) -> Result<(), &'static str> {
        let (mut values, mut next) = (self.get(server), self.clone());
        values.env.extend(new.env);
        values.args.extend(new.args);
        if values
            .env
            .iter()
            .chain(&values.args)
            .map(|(key, value)| key.len() + value.len())
            .sum::<usize>()
            > Self::MAX_PER_SERVER
        {
            return Err("its values would pass 128 KiB, so the new ones were not stored");
        }
        next.backends
            .entry(self.current.clone())
            .or_default()
            .insert(server.into(), values);
        if next.to_bytes().len() > Self::MAX_BYTES {
            return Err("the device's values would pass 4 MiB, so the new ones were not stored");
        }
        *self = next;
        Ok(())
    }

    pub fn forget(&mut self, server: &str) {
        self.backends
            .entry(self.current.clone())
            .or_default()
            .remove(server);
        self.backends.retain(|_, servers| !servers.is_empty());
    }
}

/// `Places::pending`. Only the spawner writes it, from what the backend wants now.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct Pending {
    pub servers: BTreeMap<String, Wish>,
}

/// A refused server. All of it is the backend's text, and none of it is a variable's value.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Wish {
    pub command: String,
    pub args: Vec<String>,
    pub working_dir: Option<String>,
    pub variables: Vec<String>,
    /// The keys that the backend has sent values for, as `{NAME}`.
    pub placeholders: Vec<String>,
    pub reason: String,
}

/// `Places::pins` holds one for each server. Definitions are JSON text, keyed by the tool's name.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Pins {
    /// Whether the first listing has been seen to its last page.
    pub complete: bool,
    pub approved: BTreeMap<String, String>,
    /// Changed or new since. To approve one is to move it to `approved`.
    pub withheld: BTreeMap<String, String>,
}

/// `Places::guest`: the command given to `broker up`, for as long as that runs.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Guest {
    pub name: String,
    pub rule: Rule,
    pub secrets: Variables,
}

impl Stored for Guest {}
impl Stored for Secrets {}
impl Stored for Store {}
impl Stored for Pending {}
impl Stored for Pins {}

#[cfg(test)]
mod tests {
    use super::*;

    fn fixture(name: &str) -> std::path::PathBuf {
        Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("../tests/formats/1")
            .join(name)
    }

    #[test]
    fn version_1_files_open_whole() {
        assert_eq!(
            Secrets::load(&fixture("secrets.json")).unwrap().servers["db"]["URL"],
            "postgres://u:p@localhost/x"
        );
        let values = Store::load(&fixture("values.json")).unwrap().get("files");
        assert_eq!(
            [&values.env["TOKEN"], &values.args["{DIR}"]],
            ["t0ken", "/srv/é"]
        );
        let pins = Pins::load(&fixture("pins.json")).unwrap();
        assert!(
            pins.complete
                && pins.approved["read"] == r#"{"name":"read"}"#
                && pins.withheld.contains_key("new")
        );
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
            let error = Secrets::edit(&path, |secrets| {
                secrets.servers.insert("a".into(), Variables::new())
            })
            .unwrap_err()
            .to_string();
            assert!(error.contains(cause) && !error.contains("s3cret"));
            assert_eq!(fs::read_to_string(&path).unwrap(), text);
        }
    }

    #[test]
    fn values_past_the_limit_change_nothing() {
        let values = |key: &str, size| Values {
            env: [(key.into(), "x".repeat(size))].into(),
            ..Values::default()
        };
        let mut store = Store::default();
        store.merge("a", values("ONE", 100 << 10)).unwrap();
        assert!(store.merge("a", values("TWO", 100 << 10)).is_err());
        assert!(store.get("a") == values("ONE", 100 << 10));
        assert_eq!(
            (0..41)
                .filter(|n| store
                    .merge(&format!("s{n}"), values("K", 100 << 10))
                    .is_ok())
                .count(),
            39
        );
    }
}
