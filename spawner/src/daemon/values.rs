//! Changing the values that the backend has stored here. One that is refused changes nothing, and
//! stops no server.

use std::collections::BTreeMap;

use broker_disk::stored::VersionedFile;
use broker_disk::{BackendValues, Values, files};
use broker_ipc::{Event, Failure, FailureKind};
use broker_policy::{Refusal, Rule, admit, admitted_names};
use broker_text::head;
use broker_text::name::is_server_name;

use super::Daemon;
use crate::link::Cost;

impl Daemon {
    /// For a backend without the `values` extension. A refusal is reported to it as a failed start.
    /// Values may come before their server does, so they are stored for any valid name.
    pub(super) fn store(&mut self, name: &str, mut values: Values) {
        if !is_server_name(name) {
            return self.settle_now(name, None);
        }
        // Such a backend may send placeholders that no argument has, which do nothing.
        if let Some(rule) = self.rule_in_force(name) {
            values
                .args
                .retain(|key, _| rule.args.iter().any(|arg| arg.contains(key)));
        }
        match self.values_after(name, values, &[]) {
            Ok(all) => self.settings.values = all,
            Err(failure) => return self.settle_now(name, Some(failure)),
        }
        self.outputs.has_unsaved_values = true;
        match self.servers.by_name.get_mut(name) {
            Some(server) => {
                server.restart_for_values();
                server.single.slot.add_pending_ack();
            }
            None => self.settle_now(name, None),
        }
    }

    pub(super) fn edit_values(&mut self, request: u64, name: &str, set: Values, unset: &[String]) {
        let saved = self.save_edit(name, set, unset);
        let is_restarting = saved == Ok(true) && self.restart_for_values(name);
        let rule = self.settings.policy.servers.get(name);
        let event = Event::ValuesEdited {
            request,
            server: head(name, 256).into(),
            refusal: saved.err(),
            names: self.settings.values.get(name).names(),
            admitted: rule.map(admitted_names).unwrap_or_default(),
            is_restarting,
        };
        self.servers.outbox.push((event, vec![]));
    }

    pub(super) fn keep_values(&mut self, known: BTreeMap<String, u64>) {
        self.link.budget.spend(Cost::Heavy, 1);
        let before = self.settings.values.clone();
        for name in self.settings.values.keep_only(&known) {
            self.restart_for_values(&name);
        }
        self.outputs.has_unsaved_values |= self.settings.values != before;
        self.known_servers = known;
    }

    /// Returns whether anything has changed. The file is written first, since the answer promises that.
    fn save_edit(&mut self, name: &str, set: Values, unset: &[String]) -> Result<bool, String> {
        if !is_server_name(name) {
            return Err(Refusal::BadName.to_string());
        }
        if set == Values::default() && unset.is_empty() {
            return Ok(false);
        }
        let all = self
            .values_after(name, set, unset)
            .map_err(|failure| failure.message)?;
        if all.get(name) == self.settings.values.get(name) {
            return Ok(false);
        }
        let path = self.settings.machine.places.values();
        files::replace(&path, &all.to_bytes(), 0o600).map_err(|error| error.to_string())?;
        self.settings.values = all;
        Ok(true)
    }

    /// The whole store as it would be after a change, if that is within the limits and the rule.
    fn values_after(
        &mut self,
        name: &str,
        set: Values,
        unset: &[String],
    ) -> Result<BackendValues, Failure> {
        self.link.budget.spend(Cost::Heavy, 1);
        let mut all = self.settings.values.clone();
        all.merge(name, set.clone())
            .map_err(|error| Failure::new(FailureKind::OverLimit, error))?;
        if let Some(rule) = self.rule_in_force(name) {
            let resolve = |path: &str| self.settings.machine.resolve(path);
            admit(rule, &set, &all.get(name), resolve)
                .map_err(|error| Failure::new(FailureKind::BadValue, error))?;
        }
        all.unset(name, unset);
        if let Some(owner) = self.known_servers.get(name) {
            all.set_owner(name, *owner);
        }
        Ok(all)
    }

    /// `None` while the server waits for its owner to approve it. They are then shown the names of its
    /// values, and approve those with it.
    fn rule_in_force(&self, name: &str) -> Option<&Rule> {
        let server = self.servers.by_name.get(name);
        let awaits_approval = server.is_some_and(|server| server.record.pending.is_some());
        self.settings
            .policy
            .servers
            .get(name)
            .filter(|_| !awaits_approval)
    }

    /// Returns whether the server is wanted, and so will be started.
    fn restart_for_values(&mut self, name: &str) -> bool {
        let Some(server) = self.servers.by_name.get_mut(name) else {
            return false;
        };
        server.restart_for_values();
        server.is_wanted()
    }
}
