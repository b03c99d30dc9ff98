//! The table of servers: where each message from the backend goes, and what each event changes.
//!
//! It does no I/O. Events go in and actions come out, and `pump` carries them out. This file has
//! what concerns the whole table, and [`entry`] has the states of one server.

mod entry;
mod events;
mod process_identity;

#[cfg(test)]
mod model_tests;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use broker_disk::{Values, ValuesTooLarge};
use broker_ipc::{DesiredServer, Failure, FailureKind, Request};
use broker_schema::{Server, ServerId, limit};

use entry::Entry;
pub use entry::check_room;
pub use events::{Action, Backlog, Change, Delivery, Event, Report, Step, Undeliverable};

/// Twice the limit for a device, so that a whole set can stop while another starts. This only
/// bounds our memory. The spawner enforces the limit itself.
const MAX_ENTRIES: usize = 2 * limit::SERVERS_PER_DEVICE;

/// No rule has a longer name, and a longer one could overfill a request to the spawner. Whether a
/// shorter one is valid is for the spawner to say.
const MAX_ID: usize = 64;

/// Every server that is wanted, has a process, or awaits the spawner's answer.
#[derive(Default)]
pub struct Hub {
    entries: BTreeMap<ServerId, Entry>,
    /// Whether the backend has the `instances` extension, and so starts each process itself.
    pub is_on_demand: bool,
}

impl Hub {
    /// The servers whose process the backend may take to be the one that it knew, for `client_hello`.
    pub fn currently_running(&self) -> Vec<ServerId> {
        self.ids_where(Entry::is_running_and_announced).collect()
    }

    pub fn wanted(&self) -> Vec<ServerId> {
        self.ids_where(Entry::is_wanted).collect()
    }

    /// Decides where one MCP message goes. This runs for every message, so it is apart from
    /// [`handle`](Self::handle), which allocates.
    pub fn route(&mut self, server: &str, message: &str, backlog: Backlog) -> Delivery {
        match self.entries.get_mut(server) {
            Some(entry) => entry.route(message, backlog),
            None => Delivery::Ignore,
        }
    }

    pub fn handle<P>(&mut self, event: Event<P>) -> Vec<Action<P>> {
        let mut actions = Vec::new();
        match event {
            Event::KeepOnly(ids) => self.keep_only(ids, &mut actions),
            Event::Describe(server) if server.enabled => self.want(server, &mut actions),
            Event::Describe(server) => {
                self.dismiss(server.server_id, StoredValues::Keep, &mut actions);
            }
            Event::Remove(id) => self.dismiss(id, StoredValues::Delete, &mut actions),
            Event::Store(id, values) => self.store(id, values, &mut actions),
            Event::Spawner(id, change) => {
                let steps = self.open(&id, &mut actions).apply(change);
                self.take_steps(id, steps, &mut actions);
            }
            Event::Announced { server, flushed } => {
                if let Some(entry) = self.entries.get_mut(&server) {
                    entry.announced(flushed);
                }
            }
        }
        actions
    }

    fn keep_only<P>(&mut self, ids: Vec<ServerId>, actions: &mut Vec<Action<P>>) {
        let kept = BTreeSet::from_iter(ids);
        for (id, entry) in &mut self.entries {
            if !kept.contains(id) {
                entry.unwant();
            }
        }
        let vacant = self.entries.extract_if(.., |_, entry| entry.is_vacant());
        actions.extend(vacant.map(|(id, _)| Action::Close(id)));
        // Our entries are bounded and the backend's list is not, so the request is made of ours.
        let wanted = self.ids_where(Entry::is_wanted).map(String::from);
        actions.push(Action::Ask(Request::KeepOnly(wanted.collect())));
    }

    fn want<P>(&mut self, server: Server, actions: &mut Vec<Action<P>>) {
        let id = server.server_id.clone();
        let request = match self.is_on_demand {
            true => Request::WantOnDemand(describe(server)),
            false => Request::Want(describe(server)),
        };
        match self.check_want(&id, &request) {
            Ok(()) => {
                actions.push(Action::Ask(request));
                self.open(&id, actions).want();
            }
            Err(failure) => {
                actions.push(Action::Reject(id.clone(), failure));
                // If it has a process, that is of a description which the backend has replaced.
                self.dismiss(id, StoredValues::Keep, actions);
            }
        }
    }

    /// Refuses only what we couldn't remember or couldn't pass on. All else is the spawner's to judge.
    fn check_want(&self, id: &ServerId, request: &Request) -> Result<(), Failure> {
        if id.len() > MAX_ID {
            Err(Failure::new(
                FailureKind::BadName,
                "a server's id must equal its name, of 1 to 64 letters, digits and `-`",
            ))
        } else if self.entries.len() >= MAX_ENTRIES && !self.entries.contains_key(id) {
            Err(Failure::new(
                FailureKind::OverLimit,
                "this device has too many servers; the limit is 256",
            ))
        } else if !can_be_sent(request) {
            // The spawner's own limit is the lower one, and so the one to name.
            Err(Failure::new(
                FailureKind::OverLimit,
                "its command, arguments and variables are over the limit of 64 KiB",
            ))
        } else {
            Ok(())
        }
    }

    fn dismiss<P>(&mut self, id: ServerId, values: StoredValues, actions: &mut Vec<Action<P>>) {
        // The spawner has never heard of a server with such an id.
        if id.len() > MAX_ID {
            return;
        }
        actions.push(Action::Ask(Request::Drop {
            server: id.to_string(),
            forget: values == StoredValues::Delete,
        }));
        if let Some(entry) = self.entries.get_mut(&id) {
            let steps = entry.dismiss();
            self.take_steps(id, steps, actions);
        }
    }

    fn store<P>(&mut self, id: ServerId, values: Values, actions: &mut Vec<Action<P>>) {
        let request = Request::Store {
            server: id.to_string(),
            values,
        };
        if id.len() <= MAX_ID && can_be_sent(&request) {
            actions.push(Action::Ask(request));
            self.open(&id, actions).store();
        } else {
            let failure = Failure::new(FailureKind::OverLimit, ValuesTooLarge::ForServer);
            actions.push(Action::Reject(id, failure));
        }
    }

    /// A server's entry, which is made if it is missing.
    fn open<P>(&mut self, id: &ServerId, actions: &mut Vec<Action<P>>) -> &mut Entry {
        self.entries.entry(id.clone()).or_insert_with(|| {
            actions.push(Action::Open(id.clone()));
            Entry::default()
        })
    }

    /// Passes on an entry's steps, and then removes the entry if it is left vacant.
    fn take_steps<P>(&mut self, id: ServerId, steps: Vec<Step<P>>, actions: &mut Vec<Action<P>>) {
        actions.extend(steps.into_iter().map(|step| Action::Step(id.clone(), step)));
        if self.entries[&id].is_vacant() {
            self.entries.remove(&id);
            actions.push(Action::Close(id));
        }
    }

    fn ids_where(&self, test: fn(&Entry) -> bool) -> impl Iterator<Item = ServerId> {
        self.entries
            .iter()
            .filter(move |(_, entry)| test(entry))
            .map(|(id, _)| id.clone())
    }
}

/// What becomes of the values that the spawner has stored for a server that is stopped.
#[derive(PartialEq)]
enum StoredValues {
    Keep,
    Delete,
}

/// The backend's description, as the spawner is given it.
fn describe(server: Server) -> DesiredServer {
    DesiredServer {
        id: server.server_id.into(),
        name: server.name,
        command: server.command,
        args: server.args,
        env: server.env,
        working_dir: server.working_dir,
    }
}

/// A request that is too large to send would never be settled, and its server's messages held for ever.
fn can_be_sent(request: &Request) -> bool {
    broker_ipc::encode(request, 0).is_ok()
}
