//! Reading the members of one server's entry, and knowing which were never read.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;

use crate::clients::source::members;

/// These only describe a server, or say how long the client waits for it to start.
#[rustfmt::skip]
const IMMATERIAL_KEYS: &[&str] = &[
    "name", "display_name", "description", "icon", "version", "gallery", "source", "bundled", "$schema",
    "startup_timeout_sec", "startup_timeout_ms", "required",
];

/// No error here quotes a value.
pub struct Fields<'a> {
    pub body: &'a Value,
    read: RefCell<BTreeSet<&'static str>>,
}

impl<'a> Fields<'a> {
    pub fn new(body: &'a Value) -> Self {
        Self {
            body,
            read: RefCell::default(),
        }
    }

    /// Unlike the other methods, this doesn't count as reading it.
    pub fn has(&self, key: &str) -> bool {
        !is_blank(&self.body[key])
    }

    pub fn get(&self, key: &'static str) -> &'a Value {
        self.read.borrow_mut().insert(key);
        &self.body[key]
    }

    /// The keys that say something and have not been read, so that nothing is dropped in silence.
    pub fn unread(&self) -> Vec<&'a str> {
        let read = self.read.borrow();
        members(self.body)
            .filter(|(_, value)| !is_blank(value))
            .map(|(key, _)| key.as_str())
            .filter(|key| !read.contains(key) && !IMMATERIAL_KEYS.contains(key))
            .collect()
    }

    pub fn flag(&self, key: &'static str) -> Result<Option<bool>> {
        Option::deserialize(self.get(key))
            .ok()
            .with_context(|| format!("its `{key}` is not true or false, unquoted"))
    }

    pub fn text(&self, key: &'static str) -> Result<Option<&'a str>> {
        let value = self.get(key);
        ensure!(
            value.is_null() || value.is_string(),
            "its `{key}` is not text"
        );
        Ok(value.as_str().filter(|text| !text.is_empty()))
    }

    pub fn list(&self, key: &'static str) -> Result<Option<Vec<String>>> {
        text_list(self.get(key), key)
    }

    /// A member that is null is left out.
    pub fn table(&self, key: &'static str) -> Result<BTreeMap<String, String>> {
        let table = self.get(key);
        ensure!(
            table.is_null() || table.is_object(),
            "its `{key}` is not a table of names and values"
        );
        let mut pairs = BTreeMap::new();
        for (name, value) in members(table).filter(|(_, value)| !value.is_null()) {
            let value = scalar(value)
                .with_context(|| format!("a value in its `{key}` is not text. Put it in quotes"))?;
            pairs.insert(name.clone(), value);
        }
        Ok(pairs)
    }
}

/// `value`, which stands under `key`, as a list. `None` if it is null.
pub fn text_list(value: &Value, key: &str) -> Result<Option<Vec<String>>> {
    if value.is_null() {
        return Ok(None);
    }
    let words = value
        .as_array()
        .and_then(|list| list.iter().map(scalar).collect());
    let words =
        words.with_context(|| format!("its `{key}` is not a list of text, each item in quotes"))?;
    Ok(Some(words))
}

/// A string, whole number or boolean as text. A fraction is refused, since `3.10` has become `3.1`.
fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) if !number.is_f64() => Some(number.to_string()),
        Value::Bool(flag) => Some(flag.to_string()),
        _ => None,
    }
}

fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(members) => members.is_empty(),
        Value::Bool(_) | Value::Number(_) => false,
    }
}
