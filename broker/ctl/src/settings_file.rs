//! Changing `config.toml` and `network.toml`, keeping their comments and the keys that we don't know.

use std::path::Path;

use anyhow::Result;
use broker_disk::files;
use toml_edit::{DocumentMut, Item, Value};

/// Reads, changes and replaces the file under its lock. One that would stay the same is left alone.
pub fn edit(path: &Path, mode: u32, change: impl FnOnce(&mut DocumentMut)) -> Result<()> {
    let _lock = files::lock(path)?;
    let before = files::read_settings(path)?;
    // toml_edit's errors quote the faulty line, which may hold a secret. This parse comes first
    // because its error gives only the line's number.
    files::parse_toml::<toml::Table>(path, &before)?;
    let mut document: DocumentMut = before.parse()?;
    change(&mut document);
    let after = document.to_string();
    if after != before {
        files::replace(path, after.as_bytes(), mode)?;
    }
    Ok(())
}

/// Sets a key, and keeps the comment after its old value.
pub fn set(document: &mut DocumentMut, key: &str, value: impl Into<Value>) {
    let mut value = value.into();
    if let Some(old) = document.get(key).and_then(Item::as_value) {
        *value.decor_mut() = old.decor().clone();
    }
    document[key] = value.into();
}

/// Removes a key. The comments above it move to the end of the file.
pub fn unset(document: &mut DocumentMut, key: &str) {
    let Some((key, _)) = document.remove_entry(key) else {
        return;
    };
    let above = key
        .leaf_decor()
        .prefix()
        .and_then(|text| text.as_str())
        .filter(|text| text.contains('#'));
    let end = format!(
        "{}{}",
        above.unwrap_or_default(),
        document.trailing().as_str().unwrap_or_default()
    );
    document.set_trailing(end);
}
