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
        let text = files::read_text(path)?;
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
        let (old, new, default) = (
            keys(&old.unwrap_or_default())?,
            keys(rule)?,
            keys(&Rule::default())?,
        );
        let text = |keys: &InlineTable, key: &str| keys.get(key).map(Value::to_string);
        for (key, _) in old.iter().filter(|(key, _)| !new.contains_key(key)) {
            table.remove(key);
        }
        for (key, value) in new
            .iter()
            .filter(|(key, _)| text(&old, key) != text(&new, key))
        {
            match table.get_mut(key) {
                Some(Item::Value(written)) => rewrite(written, value),
                _ if text(&new, key) == text(&default, key) => drop(table.remove(key)),
                _ => drop(table.insert(key, Item::Value(value.clone()))),
            }
        }
        Ok(())
    }

    /// Whether there was such a rule. Comments above it stay: they may be about the whole file.
    pub fn remove(&mut self, name: &str) -> bool {
        let servers = self
            .document
            .get_mut("servers")
            .and_then(Item::as_table_like_mut);
        if let Some(Item::Table(gone)) = servers.and_then(|servers| servers.remove(name))
            && raw(gone.decor().prefix()).contains('#')
        {
            let above = raw(gone.decor().prefix());
            let rules = self.document["servers"]
                .as_table_mut()
                .into_iter()
                .flat_map(Table::iter_mut);
            let later = rules.filter_map(|(_, rule)| rule.as_table_mut());
            match later
                .filter(|rule| rule.position() > gone.position())
                .min_by_key(|rule| rule.position())
            {
                Some(next) => {
                    let both = format!("{above}{}", raw(next.decor().prefix()));
                    next.decor_mut().set_prefix(both);
                }
                None => self
                    .document
                    .set_trailing(format!("{above}{}", raw(Some(self.document.trailing())))),
            }
        }
        self.policy.servers.remove(name).is_some()
    }

    /// Replaces the file in one step, unless the result would not load.
    pub fn save(&self) -> Result<()> {
        let text = self.document.to_string();
        Policy::parse(&self.path, &text)?;
        let mode = fs::metadata(&self.path).map_or(0o600, |old| old.permissions().mode() & 0o644);
        Ok(files::replace(&self.path, text.as_bytes(), mode)?)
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
        wanted
            .iter()
            .skip(list.len())
            .filter_map(Value::as_str)
            .for_each(|entry| list.push(entry));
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
            network: false,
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
