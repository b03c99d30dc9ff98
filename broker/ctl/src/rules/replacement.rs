//! What a server would lose if another rule took the place of its own.

use std::path::{Path, PathBuf};

use broker_disk::SecretVariables;
use broker_disk::remote::LOGIN_SECRET;
use broker_policy::{Placeholder, Rule, remote};
use broker_schema::runners;
use broker_text::{printable, shell_word};
use toml::{Table, Value};

use super::draft::RuleDraft;
use super::{package_data, store};

/// The keys that say what runs. To change them is the purpose of a replacement.
const REPLACED_KEYS: [&str; 5] = ["command", "args", "path", "url", "placeholders"];

pub struct Replacement {
    pub settings: Vec<String>,
    /// The keys of the secrets that would be deleted.
    pub secrets: Vec<String>,
    /// The keys of those that would stay, and be sent to another host than before.
    redirected_secrets: Vec<String>,
    /// The keys of those that would stay, and be given to another program than before.
    inherited_secrets: Vec<String>,
    /// Files that the server has stored and would no longer find.
    data: Vec<PathBuf>,
}

impl Replacement {
    /// `secrets` are those that the server has now, and `home` is its private home.
    pub fn of(old: &Rule, draft: &RuleDraft, secrets: &SecretVariables, home: &Path) -> Self {
        let new = &draft.rule;
        let [old_host, new_host] = [old, new].map(|rule| remote::host_of(rule.url.as_ref()?));
        let is_redirected = |key: &String| {
            new_host.is_some()
                && new_host != old_host
                && secrets.contains_key(key)
                && !draft.secrets.contains_key(key)
        };
        let keys = secrets.keys();
        Self {
            settings: lost_settings(old, new),
            secrets: keys
                .filter(|key| store::is_stale(key, old, draft))
                .cloned()
                .collect(),
            redirected_secrets: new
                .secret_keys()
                .into_iter()
                .filter(is_redirected)
                .collect(),
            inherited_secrets: Vec::new(),
            data: package_data::left_behind(home, old, new),
        }
    }

    /// As [`Self::of`], for a draft that doesn't build on `old`. A secret that fills no placeholder is not
    /// in the rule, so it would reach another program without the owner's having named it.
    pub fn from_scratch(
        old: &Rule,
        draft: &RuleDraft,
        secrets: &SecretVariables,
        home: &Path,
    ) -> Self {
        let mut replacement = Self::of(old, draft, secrets, home);
        let new = &draft.rule;
        let [old_packages, new_packages] =
            [old, new].map(|it| runners::packages(&it.command, &it.args));
        let runs_other_code = runners::is_runner(&new.command) && old_packages != new_packages;
        if old.command != new.command || runs_other_code {
            let is_inherited = |key: &&String| {
                *key != LOGIN_SECRET
                    && !replacement.secrets.contains(key)
                    && !draft.secrets.contains_key(*key)
                    && !new.secret_keys().contains(*key)
            };
            replacement.inherited_secrets = secrets.keys().filter(is_inherited).cloned().collect();
        }
        replacement
    }

    /// A line for each, with nothing in it that a terminal would obey.
    pub fn losses(&self) -> Vec<String> {
        let mut lines = self.settings.clone();
        for key in &self.secrets {
            lines.push(match key.as_str() {
                LOGIN_SECRET => "its login".into(),
                _ => format!("the secret {}", shell_word(key)),
            });
        }
        for key in &self.redirected_secrets {
            lines.push(format!(
                "the secrecy of {}, which would be sent to another host",
                shell_word(key)
            ));
        }
        for key in &self.inherited_secrets {
            lines.push(format!(
                "the secrecy of {}, which the new command would get unless you `server secret unset` it",
                shell_word(key)
            ));
        }
        lines.extend(package_data::describe(&self.data));
        lines
    }

    pub fn loses_only_secrets_of_command(&self) -> bool {
        self.settings.is_empty()
            && self.redirected_secrets.is_empty()
            && self.inherited_secrets.is_empty()
            && self.data.is_empty()
            && !self.secrets.iter().any(|key| key == LOGIN_SECRET)
    }
}

/// Each grant, limit and setting of `old` that `new` lacks, as `policy.toml` spells it.
fn lost_settings(old: &Rule, new: &Rule) -> Vec<String> {
    // Rules are compared as TOML, so that a key which is added to them later can't be overlooked.
    let table = |rule: &Rule| Table::try_from(rule).expect("a rule is a table");
    let defaults = table(&Rule::default());
    let new_keys = table(new);
    let mut lost = Vec::new();
    for (key, value) in &table(old) {
        if !REPLACED_KEYS.contains(&key.as_str()) && defaults.get(key) != Some(value) {
            compare(key, value, new_keys.get(key), &mut lost);
        }
    }
    for (key, kind) in &old.placeholders {
        let is_bounded = matches!(kind, Placeholder::Under(_) | Placeholder::OneOf(_));
        if is_bounded && new.placeholders.get(key).is_some_and(|now| now != kind) {
            lost.push(format!("the bounds of {{{key}}}"));
        }
    }
    lost
}

fn compare(key: &str, old: &Value, new: Option<&Value>, lost: &mut Vec<String>) {
    match (old, new) {
        _ if Some(old) == new => {}
        (Value::Table(members), _) => {
            for (name, member) in members {
                // These two are what a table of tool limits has by default.
                let is_unset = matches!((name.as_str(), member), ("pin", Value::Boolean(false)))
                    || (name == "deny" && member.as_array().is_some_and(Vec::is_empty));
                if !is_unset {
                    let now = new.and_then(|table| table.get(name));
                    compare(&format!("{key}.{}", shell_word(name)), member, now, lost);
                }
            }
        }
        (Value::Array(entries), Some(Value::Array(kept))) => {
            let mut missing = entries.clone();
            missing.retain(|entry| !kept.contains(entry));
            if !missing.is_empty() {
                lost.push(printable(&format!("{key} = {}", Value::Array(missing))));
            }
        }
        _ => lost.push(printable(&format!("{key} = {old}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lost(old: &str, new: &str) -> Vec<String> {
        lost_settings(&toml::from_str(old).unwrap(), &toml::from_str(new).unwrap())
    }

    #[test]
    fn every_setting_that_goes_is_named_and_no_other() {
        let old = "command = 'a'\nread = ['/a', '/b']\nwrite = ['/c']\nnetwork = false\nenabled = false\n\
            env = { A = '1', B = '2' }\ntools = { deny = ['drop'], allow = [] }";
        let new = "command = 'b'\nread = ['/b', '/d']\nwrite = ['/c']\nenv = { B = '2' }";
        let mut found = lost(old, new);
        found.sort();
        let expected = [
            "enabled = false",
            "env.A = \"1\"",
            "network = false",
            "read = [\"/a\"]",
            "tools.allow = []",
            "tools.deny = [\"drop\"]",
        ];
        assert_eq!(found, expected);
        assert!(lost(old, old).is_empty());
        assert!(lost("command = 'a'", old).is_empty());
    }
}
