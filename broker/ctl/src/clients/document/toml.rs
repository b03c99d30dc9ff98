//! Cutting tables into and out of TOML.
//!
//! `toml_edit` finds the places. It doesn't write the file, since it would change its line ends and
//! regroup its dotted keys. Each function returns the new text, or `None` if `keys` lead nowhere.

use std::ops::Range;

use serde::Serialize;
use serde_json::Value;
use toml_edit::{Document, Item, Key};

use super::{KeyPath, line_break, line_end, line_start};

/// `value` must be a table. It gets a header at the end of the file, unless it goes into `{ ... }`.
pub fn insert(text: &str, keys: &KeyPath, value: &Value) -> Option<String> {
    let document = Document::parse(text).ok()?;
    let (name, above) = keys.split_last()?;
    let written = value
        .serialize(toml_edit::ser::ValueSerializer::new())
        .ok()?;
    if let Some(table) = item_at(&document, above).and_then(Item::as_inline_table) {
        let at = table.span()?.start + 1;
        let comma = if table.is_empty() { "" } else { "," };
        let member = format!(" {} = {written}{comma}", Key::new(name));
        return Some([&text[..at], &member, &text[at..]].concat());
    }
    let newline = line_break(text);
    let header: Vec<_> = keys.iter().map(|key| Key::new(key).to_string()).collect();
    let mut section = format!("[{}]{newline}", header.join("."));
    for (key, value) in written.as_inline_table()? {
        section += &format!("{} = {}{newline}", Key::new(key), value.to_string().trim());
    }
    Some(append(text, &section))
}

/// Only a table with a header of its own can be copied, since other lines depend on where they stand.
pub fn put_back(text: &str, keys: &KeyPath, old_text: &str) -> Option<String> {
    let old = Document::parse(old_text).ok()?;
    let item = item_at(&old, keys)?;
    item.as_table().filter(|table| !table.is_implicit())?;
    let sections: String = lines_of(item, old_text)?
        .into_iter()
        .map(|range| &old_text[range])
        .collect();
    Some(append(text, sections.trim_start_matches(['\r', '\n'])))
}

pub fn remove(text: &str, keys: &KeyPath) -> Option<String> {
    let document = Document::parse(text).ok()?;
    let (name, above) = keys.split_last()?;
    let item = item_at(&document, keys)?;
    let ranges = match item_at(&document, above)?.as_inline_table() {
        Some(table) => vec![with_comma(
            text,
            table.key(name)?.span()?.start..item.span()?.end,
        )],
        None => lines_of(item, text)?,
    };
    let mut text = text.to_owned();
    for range in ranges.into_iter().rev() {
        text.replace_range(range, "");
    }
    Some(text)
}

fn item_at<'a>(document: &'a Document<&str>, keys: &KeyPath) -> Option<&'a Item> {
    keys.iter()
        .try_fold(document.as_item(), |item, key| item.get(key))
}

/// Adds `section` after an empty line.
fn append(text: &str, section: &str) -> String {
    let newline = line_break(text);
    let gap = match text {
        "" => String::new(),
        _ if text.ends_with('\n') => newline.into(),
        _ => newline.repeat(2),
    };
    [text, &gap, section].concat()
}

/// A member of an inline table, with the space before it and one of the commas beside it.
fn with_comma(text: &str, member: Range<usize>) -> Range<usize> {
    let before = text[..member.start].trim_end_matches(' ');
    match text[member.end..].trim_start().strip_prefix(',') {
        Some(rest) => before.len()..text.len() - rest.len(),
        None => before.strip_suffix(',').unwrap_or(before).len()..member.end,
    }
}

/// The whole lines that define `item`, in order and without overlap. A table's sections may be anywhere
/// in the file. Each runs from the empty line above its header to its last value.
fn lines_of(item: &Item, text: &str) -> Option<Vec<Range<usize>>> {
    let mut ranges = Vec::new();
    match item {
        Item::Table(table) => ranges.extend(lines_of_table(table, text)?),
        Item::ArrayOfTables(tables) => {
            for table in tables {
                ranges.extend(lines_of_table(table, text)?);
            }
        }
        _ => ranges.push(whole_lines(text, item.span()?)),
    }
    ranges.sort_by_key(|range| range.start);
    let mut merged: Vec<Range<usize>> = Vec::new();
    for range in ranges {
        match merged.last_mut() {
            Some(last) if range.start <= last.end => last.end = last.end.max(range.end),
            _ => merged.push(range),
        }
    }
    Some(merged)
}

fn lines_of_table(table: &toml_edit::Table, text: &str) -> Option<Vec<Range<usize>>> {
    let mut ranges = Vec::new();
    if !table.is_implicit() && !table.is_dotted() {
        let header = table.span()?;
        let value_ends = table
            .get_values()
            .into_iter()
            .filter_map(|(_, value)| Some(value.span()?.end));
        let mut section = whole_lines(text, header.start..value_ends.max().unwrap_or(header.end));
        let line_above = line_start(text, section.start.saturating_sub(1));
        if text[line_above..section.start].trim().is_empty() {
            section.start = line_above;
        }
        ranges.push(section);
    }
    for (_, item) in table {
        ranges.extend(lines_of(item, text)?);
    }
    Some(ranges)
}

/// With the last line's break.
fn whole_lines(text: &str, span: Range<usize>) -> Range<usize> {
    let end = line_end(text, span.end);
    let next_line = text[end..].find('\n').map_or(text.len(), |at| end + at + 1);
    line_start(text, span.start)..next_line
}
