//! `values.json`: the variables and placeholder values that backends have sent for servers.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::SecretVariables;
use crate::stored::VersionedFile;

const MAX_PER_SERVER: usize = 128 << 10;
const MAX_FILE: usize = 4 << 20;

/// What a backend has sent for one server.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Values {
    pub env: SecretVariables,
    /// The values of placeholders, keyed as they stand in an argument: `{NAME}`.
    pub args: SecretVariables,
}

impl Values {
    pub fn names(&self) -> Vec<String> {
        self.env.keys().chain(self.args.keys()).cloned().collect()
    }
}

/// The whole file. Values are kept apart by backend, so that logging in to another one never
/// hands it a server with the first one's secrets.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct BackendValues {
    /// The key in `backends` of the backend in use. Every method acts on that one.
    pub current: String,
    /// By backend, and then by server.
    pub backends: BTreeMap<String, BTreeMap<String, Values>>,
    /// In the same way: the backend's number for the server whose values these are, if it has given one.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub owners: BTreeMap<String, BTreeMap<String, u64>>,
}

impl VersionedFile for BackendValues {}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ValuesTooLarge {
    #[error("its values would pass 128 KiB, so the new ones were not stored")]
    ForServer,
    #[error("the device's values would pass 4 MiB, so the new ones were not stored")]
    ForDevice,
}

impl BackendValues {
    pub fn get(&self, server: &str) -> Values {
        let servers = self.backends.get(&self.current);
        let values = servers.and_then(|servers| servers.get(server));
        values.cloned().unwrap_or_default()
    }

    /// Adds `new` to the server's values, key by key. Past a limit nothing changes.
    pub fn merge(&mut self, server: &str, new: Values) -> Result<(), ValuesTooLarge> {
        let mut values = self.get(server);
        values.env.extend(new.env);
        values.args.extend(new.args);
        let pairs = values.env.iter().chain(&values.args);
        let size: usize = pairs
            .map(|(key, value)| key.len() + value.expose().len())
            .sum();
        if size > MAX_PER_SERVER {
            return Err(ValuesTooLarge::ForServer);
        }
        let mut merged = self.clone();
        let servers = merged.backends.entry(self.current.clone()).or_default();
        servers.insert(server.into(), values);
        if merged.to_bytes().len() > MAX_FILE {
            return Err(ValuesTooLarge::ForDevice);
        }
        *self = merged;
        Ok(())
    }

    /// Deletes the server's values, and returns whether it had any.
    pub fn forget(&mut self, server: &str) -> bool {
        let servers = self.backends.get_mut(&self.current);
        let removed = servers.and_then(|servers| servers.remove(server));
        self.backends.retain(|_, servers| !servers.is_empty());
        if let Some(owners) = self.owners.get_mut(&self.current) {
            owners.remove(server);
        }
        self.owners.retain(|_, owners| !owners.is_empty());
        removed.is_some()
    }

    pub fn unset(&mut self, server: &str, names: &[String]) {
        let servers = self.backends.get_mut(&self.current);
        let Some(values) = servers.and_then(|servers| servers.get_mut(server)) else {
            return;
        };
        for name in names {
            values.env.remove(name);
            values.args.remove(name);
        }
        if *values == Values::default() {
            self.forget(server);
        }
    }

    /// Records whose the server's values are, if it has any.
    pub fn set_owner(&mut self, server: &str, owner: u64) {
        let servers = self.backends.get(&self.current);
        if servers.is_some_and(|servers| servers.contains_key(server)) {
            let owners = self.owners.entry(self.current.clone()).or_default();
            owners.insert(server.into(), owner);
        }
    }

    /// Deletes the values of every server that isn't `known`, or is known by another number than they
    /// were stored for. Returns those servers.
    pub fn keep_only(&mut self, known: &BTreeMap<String, u64>) -> Vec<String> {
        let servers = self.backends.get(&self.current).into_iter().flatten();
        let servers: Vec<_> = servers.map(|(server, _)| server.clone()).collect();
        let mut forgotten = Vec::new();
        for server in servers {
            let owners = self.owners.get(&self.current);
            let owner = owners.and_then(|owners| owners.get(&server));
            match known.get(&server) {
                Some(number) if owner.is_none_or(|owner| owner == number) => {
                    self.set_owner(&server, *number)
                }
                _ => {
                    self.forget(&server);
                    forgotten.push(server);
                }
            }
        }
        forgotten
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(key: &str, size: usize) -> Values {
        Values {
            env: [(key.into(), "x".repeat(size).into())].into(),
            ..Values::default()
        }
    }

    #[test]
    fn values_past_a_limit_change_nothing() {
        let mut stored = BackendValues::default();
        stored.merge("a", values("ONE", 100 << 10)).unwrap();
        assert_eq!(
            stored.merge("a", values("TWO", 100 << 10)),
            Err(ValuesTooLarge::ForServer)
        );
        assert_eq!(stored.get("a"), values("ONE", 100 << 10));
        let accepted = (0..41).filter(|n| {
            stored
                .merge(&format!("s{n}"), values("K", 100 << 10))
                .is_ok()
        });
        assert_eq!(accepted.count(), 39);
    }

    #[test]
    fn values_outlive_neither_their_server_nor_its_replacement_by_one_of_the_same_name() {
        let mut stored = BackendValues::default();
        for server in ["kept", "removed", "replaced"] {
            stored.merge(server, values("ONE", 1)).unwrap();
        }
        let before = [("kept", 1), ("removed", 2), ("replaced", 3)];
        let before = before.map(|(name, number)| (name.into(), number));
        assert!(stored.keep_only(&before.into()).is_empty());
        let after = [("kept".into(), 1), ("replaced".into(), 4)];
        assert_eq!(stored.keep_only(&after.into()), ["removed", "replaced"]);
        assert_eq!(stored.get("kept"), values("ONE", 1));
        stored.unset("kept", &["ONE".into()]);
        assert_eq!(stored, BackendValues::default());
    }

    #[test]
    fn one_backend_neither_sees_nor_deletes_anothers_values() {
        let mut stored = BackendValues::default();
        stored.merge("a", values("ONE", 1)).unwrap();
        let first = std::mem::replace(&mut stored.current, "other".into());
        assert_eq!(stored.get("a"), Values::default());
        assert!(!stored.forget("a"));
        stored.current = first;
        assert!(stored.forget("a") && stored.backends.is_empty());
    }
}
