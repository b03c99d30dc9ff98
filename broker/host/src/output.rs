//! A tool's result: data for programs, text for people and models, and a note wherever it was cut.

use broker_mcp::{Json, Object};
use broker_text::printable;
use serde::Deserialize;
use serde_json::{Value, json};

pub const DEFAULT_ROWS: usize = 1000;
/// The most text, or rows as JSON, in one result.
pub const MAX_BYTES: usize = 1 << 20;

/// Where a column holds bytes, its key is one of these or ends in `_bytes`.
const SIZE_KEYS: [&str; 7] = [
    "size",
    "total",
    "used",
    "free",
    "shared",
    "buffCache",
    "available",
];

/// The shared arguments.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Style {
    pub output_format: Format,
    pub human_readable: bool,
    pub privileged: bool,
    pub offset: usize,
    limit: usize,
}

#[derive(Clone, Copy, Default, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    #[default]
    Text,
    Json,
    Yaml,
    Table,
    Wide,
}

pub struct Output {
    pub text: String,
    pub data: Value,
    pub notes: Vec<String>,
}

impl Output {
    pub fn json(data: Value) -> Self {
        Self::new(
            serde_json::to_string(&data).expect("a Value always serialises"),
            data,
        )
    }

    pub fn text(text: String) -> Self {
        Self::new(text.clone(), json!({"text": text}))
    }

    pub fn new(text: String, data: Value) -> Self {
        Self {
            text,
            data,
            notes: Vec::new(),
        }
    }

    pub fn note(mut self, note: Option<String>) -> Self {
        self.notes.extend(note);
        self
    }

    /// Notes are an item of their own, so that the first stays valid JSON, or the file's exact text.
    pub fn into_result(self) -> Object {
        let mut content = vec![text_item(&self.text)];
        // Before 2026, structured content had to be an object.
        let mut data = if self.data.is_object() {
            self.data
        } else {
            Value::from_iter([("items", self.data)])
        };
        if !self.notes.is_empty() {
            let note = self.notes.join(" ");
            content.push(text_item(&warning(&note)));
            data["note"] = note.into();
        }
        Object::new()
            .with("content", content)
            .with("structuredContent", Json::of(&data))
            .with("isError", false)
    }
}

pub fn failure(why: &str) -> Object {
    Object::new()
        .with("content", vec![text_item(why)])
        .with("isError", true)
}

fn text_item(text: &str) -> Json {
    Object::new().with("type", "text").with("text", text).into()
}

pub fn warning(note: &str) -> String {
    format!("[WARNING: {note}]")
}

impl Style {
    /// As in mcpd, every format but text means JSON, unless a tool says otherwise.
    pub fn output(&self, data: Value, text: impl FnOnce(&Value) -> String) -> Output {
        if self.output_format == Format::Text {
            Output::new(text(&data), data)
        } else {
            Output::json(data)
        }
    }

    /// A page of `rows`, whose text form is a table of `columns`.
    pub fn rows(&self, rows: Vec<Value>, columns: &[&str]) -> Output {
        self.rows_from(rows.len(), rows.into_iter().skip(self.offset), columns)
    }

    /// As [`Self::rows`], for rows that are made only if they are on the page. See [`Self::page`].
    pub fn rows_from(
        &self,
        total: usize,
        rest: impl Iterator<Item = Value>,
        columns: &[&str],
    ) -> Output {
        let (page, note) = self.page(total, rest);
        self.output(page, |page| self.table(page, columns))
            .note(note)
    }

    pub fn limit(&self) -> usize {
        if self.limit == 0 {
            DEFAULT_ROWS
        } else {
            self.limit
        }
    }

    /// Takes what fits of `rest`, which starts at `offset` among `total` rows.
    pub fn page(&self, total: usize, rest: impl Iterator<Item = Value>) -> (Value, Option<String>) {
        let mut bytes = 0;
        let fits = |row: &Value| {
            let fits = bytes < MAX_BYTES;
            bytes += weight(row);
            fits
        };
        let page: Vec<_> = rest.take(self.limit()).take_while(fits).collect();
        let (first, next) = (
            self.offset.saturating_add(1),
            self.offset.saturating_add(page.len()),
        );
        let note = (next < total).then(|| {
            format!(
                "Cut to rows {first} to {next} of {total}. Call again with offset={next} for more."
            )
        });
        (page.into(), note)
    }

    /// Aligned columns, with numbers to the right. `rows` is an array of objects, or one object.
    pub fn table(&self, rows: &Value, columns: &[&str]) -> String {
        let rows = rows
            .as_array()
            .map_or(std::slice::from_ref(rows), Vec::as_slice);
        let mut lines = vec![String::new(); rows.len() + 1];
        for (index, &key) in columns.iter().enumerate() {
            let heading = key.strip_suffix("_bytes").unwrap_or(key).to_uppercase();
            let cells: Vec<_> = [heading]
                .into_iter()
                .chain(rows.iter().map(|row| self.cell(key, &row[key])))
                .collect();
            let width = cells
                .iter()
                .map(|cell| cell.chars().count())
                .filter(|&width| width <= 60)
                .max()
                .unwrap_or(0);
            let numeric = rows.first().is_some_and(|row| row[key].is_number());
            for (line, cell) in lines.iter_mut().zip(cells) {
                let gap = width.saturating_sub(cell.chars().count());
                let last = index + 1 == columns.len();
                let (before, after) = if numeric { (gap, 2) } else { (0, gap + 2) };
                line.extend(std::iter::repeat_n(' ', before));
                line.push_str(&cell);
                line.extend(std::iter::repeat_n(' ', if last { 0 } else { after }));
            }
        }
        lines
            .iter()
            .flat_map(|line| [line.trim_end(), "\n"])
            .collect()
    }

    fn cell(&self, key: &str, value: &Value) -> String {
        match value {
            Value::Null => String::new(),
            Value::String(text) => printable(text),
            Value::Array(items) => items
                .iter()
                .map(|item| self.cell(key, item))
                .collect::<Vec<_>>()
                .join(","),
            _ => match value
                .as_u64()
                .filter(|_| key.ends_with("_bytes") || SIZE_KEYS.contains(&key))
            {
                Some(bytes) => self.size(bytes),
                None => printable(&value.to_string()),
            },
        }
    }

    pub fn size(&self, bytes: u64) -> String {
        if self.human_readable {
            human(bytes)
        } else {
            bytes.to_string()
        }
    }
}

/// Roughly the length of `value` as JSON.
fn weight(value: &Value) -> usize {
    match value {
        Value::String(text) => text.len() + 3,
        Value::Array(items) => items.iter().map(weight).sum::<usize>() + 3,
        Value::Object(fields) => fields
            .iter()
            .map(|(key, value)| key.len() + 3 + weight(value))
            .sum(),
        _ => 8,
    }
}

pub fn human(bytes: u64) -> String {
    match bytes.max(1).ilog2() / 10 {
        0 => format!("{bytes}B"),
        power => {
            format!(
                "{:.1}{}",
                bytes as f64 / 1024f64.powi(power as i32),
                b" KMGTPE"[power as usize] as char
            )
        }
    }
}

/// `part` of `whole` in percent, to one decimal.
pub fn percent(part: f64, whole: f64) -> f64 {
    if whole > 0.0 {
        (part / whole * 1000.0).round() / 10.0
    } else {
        0.0
    }
}

pub fn clip(text: &str, bytes: usize) -> String {
    if text.len() <= bytes {
        text.into()
    } else {
        format!("{}…", &text[..text.floor_char_boundary(bytes)])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn following_the_offsets_yields_every_row_once_however_large_they_are() {
        let mut random = fastrand::Rng::with_seed(1);
        let rows: Vec<_> = (0..300)
            .map(|n| json!({"n": n, "text": "x".repeat(random.usize(..60_000))}))
            .collect();
        for limit in [0, 1, 7, 299, 300] {
            let mut seen = Vec::new();
            loop {
                let style = Style {
                    offset: seen.len(),
                    limit,
                    ..Style::default()
                };
                let (page, note) = style.page(rows.len(), rows[style.offset..].iter().cloned());
                assert!(weight(&page) < MAX_BYTES + 61_000);
                seen.extend(page.as_array().unwrap().iter().cloned());
                let Some(note) = note else { break };
                assert!(note.contains(&format!("offset={} ", seen.len())));
            }
            assert!(seen == rows);
        }
    }

    #[test]
    fn a_table_has_one_line_for_each_row_whatever_the_cells_hold() {
        let style = Style {
            human_readable: true,
            ..Style::default()
        };
        let rows = json!([{"size": 1536, "name": "a\nb\u{1b}"}, {"size": 7, "name": "c"}]);
        assert_eq!(
            style.table(&rows, &["size", "name"]),
            "SIZE  NAME\n1.5K  a\\nb\\u{1b}\n  7B  c\n"
        );
        assert_eq!(human(u64::MAX), "16.0E");
    }
}
