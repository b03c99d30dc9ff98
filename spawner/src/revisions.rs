//! The number by which a backend knows whether the lists that it has stored for a server still hold.
//!
//! It changes with all that decides what a server lists, and that includes secrets. A hash of those would
//! let the backend test its guesses. So the hash stays here, and the backend gets a number that is drawn
//! anew whenever the hash differs.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use broker_disk::Places;
use broker_disk::files::{self, FileError};
use broker_disk::stored::{Pins, VersionedFile};
use broker_policy::{Launch, Policy};
use serde::{Deserialize, Serialize};

use crate::process_id;

/// `revisions.json`. If it is lost, the backend only lists each server again.
#[derive(Default, Serialize, Deserialize)]
pub struct Revisions {
    servers: BTreeMap<String, Revision>,
    #[serde(skip)]
    is_unsaved: bool,
}

#[derive(Serialize, Deserialize)]
struct Revision {
    hash: u64,
    number: u64,
}

impl VersionedFile for Revisions {}

impl Revisions {
    pub fn of(&mut self, launch: &Launch, policy: &Policy, places: &Places) -> u64 {
        let hash = hash(launch, policy, places);
        if let Some(known) = self.servers.get(&*launch.name)
            && known.hash == hash
        {
            return known.number;
        }
        // Like a process's id, it must never be one that was used before.
        let number = process_id::next().0;
        self.servers
            .retain(|name, _| policy.servers.contains_key(name));
        self.servers
            .insert(launch.name.to_string(), Revision { hash, number });
        self.is_unsaved = true;
        number
    }

    /// Its next revision is a new one, since its code may have changed.
    pub fn renew(&mut self, name: &str) {
        self.is_unsaved |= self.servers.remove(name).is_some();
    }

    pub fn save(&mut self, places: &Places) -> Result<(), FileError> {
        if self.is_unsaved {
            files::replace_unsynced(&places.revisions(), &self.to_bytes(), 0o600)?;
            self.is_unsaved = false;
        }
        Ok(())
    }
}

fn hash(launch: &Launch, policy: &Policy, places: &Places) -> u64 {
    let mut hasher = DefaultHasher::new();
    let rule = policy.servers.get(&*launch.name);
    format!("{rule:?}").hash(&mut hasher);
    launch.program.hash(&mut hasher);
    launch.args.expose().hash(&mut hasher);
    for (name, value) in &launch.env {
        (name, value.expose()).hash(&mut hasher);
    }
    // The approved tools are left out, since the first listing adds them. A later approval shows here.
    if launch.tools.as_ref().is_some_and(|tools| tools.pin) {
        let pins = Pins::load(&places.server_pins(&launch.name)).unwrap_or_default();
        Vec::from_iter(pins.withheld.keys()).hash(&mut hasher);
    }
    hasher.finish()
}
