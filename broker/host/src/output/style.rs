//! The format and the paging that a caller asked for, and the tables of the text format.

use broker_text::printable;
use serde::Deserialize;
use serde_json::Value;

use super::amounts::human_size;
use super::result::Output;

pub const DEFAULT_ROWS: usize = 1000;
/// The most text, or rows as JSON, in one result.
pub const MAX_BYTES: usize = 1 << 20;

/// A wider cell sticks out of its column rather than widening it for every row.
const MAX_COLUMN_WIDTH: usize = 60;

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

/// The arguments that many tools share, which say how a result is presented.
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

    /// A page of `rows` as a JSON array, with the note of [`Self::page`].
    pub fn page_of(&self, rows: Vec<Value>) -> (Value, Option<String>) {
        self.page(rows.len(), rows.into_iter().skip(self.offset))
    }

    /// The most rows on a page.
    pub fn limit(&self) -> usize {
        if self.limit == 0 {
            DEFAULT_ROWS
        } else {
            self.limit
        }
    }

    /// Takes as many rows of `rest` as fit on a page, and returns them with a note if there are
    /// more. `rest` starts at `offset` among `total` rows.
    pub fn page(&self, total: usize, rest: impl Iterator<Item = Value>) -> (Value, Option<String>) {
        let mut bytes = 0;
        let fits = |row: &Value| {
            let fits = bytes < MAX_BYTES;
            bytes += json_size(row);
            fits
        };
        let page: Vec<_> = rest.take(self.limit()).take_while(fits).collect();
        let first = self.offset.saturating_add(1);
        let next = self.offset.saturating_add(page.len());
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
                .filter(|&width| width <= MAX_COLUMN_WIDTH)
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
            _ => match value.as_u64() {
                Some(bytes) if key.ends_with("_bytes") || SIZE_KEYS.contains(&key) => {
                    self.size(bytes)
                }
                _ => printable(&value.to_string()),
            },
        }
    }

    /// A number of bytes, with a unit if `human_readable` was given.
    pub fn size(&self, bytes: u64) -> String {
        if self.human_readable {
            human_size(bytes)
        } else {
            bytes.to_string()
        }
    }
}

/// Roughly the length of `value` as JSON.
fn json_size(value: &Value) -> usize {
    match value {
        Value::String(text) => text.len() + 3,
        Value::Array(items) => items.iter().map(json_size).sum::<usize>() + 3,
        Value::Object(fields) => fields
            .iter()
            .map(|(key, value)| key.len() + 3 + json_size(value))
            .sum(),
        _ => 8,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn following_the_offsets_yields_every_row_once_however_large_they_are() {
        let mut random = fastrand::Rng::new();
        println!("seed: {}", random.get_seed());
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
                assert!(json_size(&page) < MAX_BYTES + 61_000);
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
        assert_eq!(human_size(u64::MAX), "16.0E");
    }
}
