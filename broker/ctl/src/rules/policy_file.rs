//! Changing `policy.toml` while keeping all that its owner wrote there.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use broker_disk::files;
use broker_policy::{Policy, Rule};
use serde::Serialize;
use toml_edit::ser::ValueSerializer;
use toml_edit::{DocumentMut, InlineTable, Item, RawString, Table, Value};

const WHAT_RUNS: [&str; 5] = ["command", "args", "path", "placeholders", "headers"];

/// The policy, locked against every other editor until this is dropped.
pub struct PolicyFile {
    path: PathBuf,
    document: DocumentMut,
    policy: Policy,
    _lock: File,
}

impl PolicyFile {
    pub fn open(path: &Path) -> Result<Self> {
        let _lock = files::lock(path)?;
        let text = files::read_settings(path)?;
        let policy = Policy::parse(path, &text)?;
        Ok(Self {
            path: path.into(),
            document: text.parse()?,
            policy,
            _lock,
        })
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// Adds the rule, or rewrites just those of its keys that differ.
    pub fn set(&mut self, name: &str, rule: &Rule) -> Result<()> {
        let old = self.policy.servers.insert(name.into(), rule.clone());
        if old.is_none() {
            self.add_table(name);
        }
        let table = self.document["servers"][name]
            .as_table_like_mut()
            .context("a rule is not a table")?;
        let old = keys(&old.unwrap_or_default())?;
        let new = keys(rule)?;
        let default = keys(&Rule::default())?;
        // toml_edit's values have no `==`, so they are compared as text.
        let text = |keys: &InlineTable, key: &str| keys.get(key).map(Value::to_string);
        for (key, _) in old.iter().filter(|(key, _)| !new.contains_key(key)) {
            table.remove(key);
        }
        for (key, value) in new
            .iter()
            .filter(|(key, _)| text(&old, key) != text(&new, key))
        {
            match table.get_mut(key) {
                // A rule has a command or a URL, and nothing of the other is left when that changes.
                _ if WHAT_RUNS.contains(&key) && text(&new, key) == text(&default, key) => {
                    drop(table.remove(key))
                }
                Some(Item::Value(written)) => rewrite(written, value),
                // A default is not spelled out, unless the owner has written the key already.
                _ if text(&new, key) == text(&default, key) => drop(table.remove(key)),
                _ => drop(table.insert(key, Item::Value(value.clone()))),
            }
        }
        Ok(())
    }

    /// Returns whether there was such a rule. Comments above it stay, since they may be about the
    /// whole file.
    pub fn remove(&mut self, name: &str) -> bool {
        let servers = self
            .document
            .get_mut("servers")
            .and_then(Item::as_table_like_mut);
        if let Some(Item::Table(removed)) = servers.and_then(|servers| servers.remove(name)) {
            self.keep_comments_above(&removed);
        }
        self.policy.servers.remove(name).is_some()
    }

    /// Replaces the file in one step, unless the result would not load.
    pub fn save(&self) -> Result<()> {
        let text = self.document.to_string();
        Policy::parse(&self.path, &text)?;
        // The file keeps its mode even if other accounts can write it. Mending that here would make
        // the daemon trust whatever they have written, with nobody having read it.
        let mode = fs::metadata(&self.path).map_or(0o600, |old| old.permissions().mode() & 0o666);
        Ok(files::replace(&self.path, text.as_bytes(), mode)?)
    }

    /// toml_edit stores the comments above a table with that table. They are handed on to the next
    /// rule in the file, or else to the file's end.
    fn keep_comments_above(&mut self, removed: &Table) {
        let comments = raw(removed.decor().prefix());
        if !comments.contains('#') {
            return;
        }
        let next_rule = self.document["servers"]
            .as_table_mut()
            .into_iter()
            .flat_map(Table::iter_mut)
            .filter_map(|(_, rule)| rule.as_table_mut())
            .filter(|rule| rule.position() > removed.position())
            .min_by_key(|rule| rule.position());
        if let Some(next) = next_rule {
            let prefix = format!("{comments}{}", raw(next.decor().prefix()));
            next.decor_mut().set_prefix(prefix);
        } else {
            let trailing = format!("{comments}{}", raw(Some(self.document.trailing())));
            self.document.set_trailing(trailing);
        }
    }

    fn add_table(&mut self, name: &str) {
        let mut table = Table::new();
        let end = raw(Some(self.document.trailing())).trim_end().to_owned();
        let servers = self.document.entry("servers").or_insert_with(|| {
            let mut servers = Table::new();
            servers.set_implicit(true);
            servers.into()
        });
        if let Some(inline) = servers.as_inline_table_mut() {
            inline.insert(name, InlineTable::new().into());
            return;
        }
        // Comments at the end of the file stay above what is added after them.
        if !end.is_empty() {
            table.decor_mut().set_prefix(format!("{end}\n\n"));
        }
        servers[name] = table.into();
        self.document.set_trailing("");
    }
}

/// The rule called `name`, or an error for the owner who asked for it.
pub fn rule_named<'a>(policy: &'a Policy, name: &str) -> Result<&'a Rule> {
    policy
        .servers
        .get(name)
        .with_context(|| format!("there is no rule named {name}. See: broker ctl server list"))
}

/// A rule's keys and values, as TOML.
fn keys(rule: &Rule) -> Result<InlineTable> {
    let value = rule.serialize(ValueSerializer::new())?;
    value
        .as_inline_table()
        .cloned()
        .context("a rule is not a table")
}

fn raw(text: Option<&RawString>) -> &str {
    text.and_then(RawString::as_str).unwrap_or_default()
}

/// Keeps the comment after a value, and those inside a list that only gains or loses entries.
fn rewrite(written: &mut Value, new: &Value) {
    if let (Some(mut list), Some(wanted)) = (written.as_array().cloned(), new.as_array()) {
        list.retain(|entry| wanted.iter().any(|other| other.as_str() == entry.as_str()));
        for added in wanted.iter().skip(list.len()).filter_map(Value::as_str) {
            list.push(added);
        }
        if list
            .iter()
            .map(Value::as_str)
            .eq(wanted.iter().map(Value::as_str))
        {
            *written = list.into();
            return;
        }
    }
    let decor = written.decor().clone();
    *written = new.clone();
    *written.decor_mut() = decor;
}

#[cfg(test)]
mod tests {
    use broker_policy::Placeholder;

    use super::*;

    fn edited(text: &str, edit: impl FnOnce(&mut PolicyFile)) -> String {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("policy.toml");
        fs::write(&path, text).unwrap();
        let mut file = PolicyFile::open(&path).unwrap();
        edit(&mut file);
        file.save().unwrap();
        let text = fs::read_to_string(&path).unwrap();
        assert_eq!(&Policy::parse(&path, &text).unwrap(), file.policy());
        text
    }

    fn cat() -> Rule {
        Rule {
            command: "cat".into(),
            ..Rule::default()
        }
    }

    #[test]
    fn a_new_rule_goes_below_the_comments_and_spells_out_no_default() {
        let text = edited("# mine\n", |file| file.set("a", &cat()).unwrap());
        assert_eq!(text, "# mine\n\n[servers.a]\ncommand = \"cat\"\n");
    }

    #[test]
    fn a_changed_rule_keeps_its_comments() {
        let before = "[servers.a] # one\ncommand = 'cat' # two\n# three\nread = [\n  '/a', # four\n]\nnetwork = true # five\n";
        let rule = Rule {
            read: vec!["/a".into(), "/b".into()],
            network: Some(false),
            ..cat()
        };
        let text = edited(before, |file| file.set("a", &rule).unwrap());
        assert!(
            ["one", "two", "three", "four", "five"]
                .iter()
                .all(|word| text.contains(word)),
            "{text}"
        );
    }

    #[test]
    fn removing_a_rule_keeps_the_comments_above_it() {
        let before = "# top\n[servers.a]\ncommand = 'x'\n# next\n[servers.b]\ncommand = 'y'\n";
        let text = edited(before, |file| {
            assert!(file.remove("a") && !file.remove("c"))
        });
        assert_eq!(text, "# top\n# next\n[servers.b]\ncommand = 'y'\n");
        assert_eq!(
            edited(&text, |file| assert!(file.remove("b"))),
            "# top\n# next\n"
        );
    }

    #[test]
    fn every_way_to_write_a_table_can_be_edited() {
        let placeholders = [("K".into(), Placeholder::Secret(true))].into();
        let env = [("B".into(), "\"\n".into())].into();
        let rule = Rule {
            args: vec!["{K}".into()],
            placeholders,
            env,
            ..cat()
        };
        for before in [
            "servers = { a = { command = 'x' } }",
            "[servers]\na = { command = 'x', working_dir = '/' }",
            "servers.a.command = 'x'\nservers.a.env.A = '1'",
            "[servers.a]\ncommand = 'x'\n[servers.a.env]\nA = '1'\n[servers.a.tools]\npin = true",
        ] {
            edited(before, |file| {
                ["a", "b"]
                    .iter()
                    .for_each(|name| file.set(name, &rule).unwrap())
            });
            edited(before, |file| assert!(file.remove("a")));
        }
    }
}
