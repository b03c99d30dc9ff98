//! One settings file of another program: reading it, and changing single members of it.
//!
//! A change is cut into the text, so that every other byte stays: comments, order, spacing, line ends
//! and the encoding. The result is parsed again, and refused unless it differs in just that member.

mod json;
#[cfg(test)]
mod tests;
mod toml;
mod yaml;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use broker_disk::files;
use serde_json::{Map, Value};

/// The limit is this high because Claude Code keeps its history in its settings file.
const MAX_BYTES: u64 = 128 << 20;

/// The keys that lead from the top of a file to one member.
pub type KeyPath = [String];

#[derive(Clone, Copy)]
enum Syntax {
    /// With comments and trailing commas.
    Json,
    Toml,
    Yaml,
}

/// No error of its methods quotes the file, which holds secrets.
#[derive(Clone)]
pub struct Document {
    pub path: PathBuf,
    syntax: Syntax,
    byte_order_mark: &'static [u8],
    text: String,
    /// An empty table if the file is empty, or doesn't exist.
    pub value: Value,
}

const UTF_8: &[u8] = b"\xef\xbb\xbf";
const UTF_16_LE: &[u8] = b"\xff\xfe";
const UTF_16_BE: &[u8] = b"\xfe\xff";

impl Document {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(path, &files::read_up_to(path, MAX_BYTES)?)
    }

    /// `path` decides the syntax.
    pub fn parse(path: &Path, bytes: &[u8]) -> Result<Self> {
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        let mut marks = [UTF_8, UTF_16_LE, UTF_16_BE].into_iter();
        let mut document = Self {
            path: path.into(),
            syntax: match extension.to_str() {
                Some("toml") => Syntax::Toml,
                Some("yaml" | "yml") => Syntax::Yaml,
                _ => Syntax::Json,
            },
            byte_order_mark: marks.find(|mark| bytes.starts_with(mark)).unwrap_or(b""),
            text: files::decode(path, bytes)?,
            value: Value::Null,
        };
        document.value = document.value_of(&document.text)?;
        Ok(document)
    }

    fn value_of(&self, text: &str) -> Result<Value> {
        let value = match self.syntax {
            Syntax::Json => json::parse(&self.path, text)?,
            Syntax::Toml => files::parse_toml(&self.path, text)?,
            Syntax::Yaml => yaml::parse(&self.path, text)?,
        };
        Ok(if value.is_null() {
            Map::new().into()
        } else {
            value
        })
    }

    /// In the encoding that it was read in.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = self.byte_order_mark.to_vec();
        match self.byte_order_mark {
            UTF_16_LE => bytes.extend(self.text.encode_utf16().flat_map(u16::to_le_bytes)),
            UTF_16_BE => bytes.extend(self.text.encode_utf16().flat_map(u16::to_be_bytes)),
            _ => bytes.extend(self.text.as_bytes()),
        }
        bytes
    }

    pub fn get(&self, keys: &KeyPath) -> Option<&Value> {
        keys.iter()
            .try_fold(&self.value, |value, key| value.get(key))
    }

    /// Adds a member that isn't there, with any tables above it that are missing.
    pub fn insert(&mut self, keys: &KeyPath, value: &Value) -> Result<()> {
        let text = match self.syntax {
            Syntax::Json => json::insert(&self.text, keys, value),
            Syntax::Toml => toml::insert(&self.text, keys, value),
            Syntax::Yaml => None,
        };
        self.accept(text, keys, Some(value))
    }

    /// Adds a member that isn't there as it stood in `old`, with its comments and in its place.
    pub fn put_back(&mut self, keys: &KeyPath, old: &Self) -> Result<()> {
        let Some(value) = old.get(keys) else {
            return Ok(());
        };
        let text = match self.syntax {
            Syntax::Json => json::put_back(&self.text, keys, &old.text),
            Syntax::Toml => toml::put_back(&self.text, keys, &old.text),
            Syntax::Yaml => None,
        };
        // The old text doesn't fit if the table around it is gone, or is written in another way now.
        self.accept(text, keys, Some(value))
            .or_else(|_| self.insert(keys, value))
    }

    pub fn remove(&mut self, keys: &KeyPath) -> Result<()> {
        if self.get(keys).is_none() {
            return Ok(());
        }
        let text = match self.syntax {
            Syntax::Json => json::remove(&self.text, keys),
            Syntax::Toml => toml::remove(&self.text, keys),
            Syntax::Yaml => None,
        };
        self.accept(text, keys, None)
    }

    /// Takes `text` if it means what the old text did, but with `member` at `keys`.
    fn accept(
        &mut self,
        text: Option<String>,
        keys: &KeyPath,
        member: Option<&Value>,
    ) -> Result<()> {
        let expected = with_member(self.value.clone(), keys, member);
        let changed = text.and_then(|text| Some((self.value_of(&text).ok()?, text)));
        let changed = changed.filter(|(value, _)| {
            // TOML can lose a table with its last member, so an empty one counts as none.
            expected.is_some()
                && keys.iter().try_fold(value, |value, key| value.get(key)) == member
                && with_member(value.clone(), keys, member) == expected
        });
        let Some((value, text)) = changed else {
            bail!(
                "{}: `{}` can't be changed without changing more. Check that what it stands in is a table",
                self.path.display(),
                keys.join(".")
            );
        };
        self.value = value;
        self.text = text;
        Ok(())
    }
}

/// `top` with `member` or nothing at `keys`, and with every table on the way there. `None` if
/// something on the way is no table.
fn with_member(mut top: Value, keys: &KeyPath, member: Option<&Value>) -> Option<Value> {
    let (name, above) = keys.split_last()?;
    let mut table = top.as_object_mut()?;
    for key in above {
        table = table
            .entry(key)
            .or_insert(Map::new().into())
            .as_object_mut()?;
    }
    match member {
        Some(member) => table.insert(name.clone(), member.clone()),
        None => table.remove(name),
    };
    Some(top)
}

/// How the lines of `text` end.
fn line_break(text: &str) -> &'static str {
    if text.contains("\r\n") { "\r\n" } else { "\n" }
}

/// Where the line that `offset` is on begins.
fn line_start(text: &str, offset: usize) -> usize {
    text[..offset].rfind('\n').map_or(0, |at| at + 1)
}

/// Where the line that `offset` is on ends, before its line break.
fn line_end(text: &str, offset: usize) -> usize {
    let length = text[offset..].find(['\r', '\n']);
    length.map_or(text.len(), |length| offset + length)
}
