//! Printing a list for people or for scripts.

use std::io::{self, Write};
use std::time::{Duration, UNIX_EPOCH};

use broker_text::printable;
use serde_json::Value;

#[derive(clap::Args)]
pub struct Listing {
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

impl Listing {
    pub fn print(&self, columns: &[&str], rows: &[Value]) -> io::Result<()> {
        let mut out = io::stdout().lock();
        if self.json {
            return writeln!(out, "{}", Value::from(rows));
        }
        let mut lines = vec![Vec::from_iter(
            columns.iter().map(|name| name.to_uppercase()),
        )];
        lines.extend(
            rows.iter()
                .map(|row| columns.iter().map(|&name| cell(&row[name])).collect()),
        );
        let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max();
        let widths: Vec<_> = (0..columns.len()).filter_map(width).collect();
        for line in &lines {
            let cells: Vec<_> = line
                .iter()
                .zip(&widths)
                .map(|(text, width)| format!("{text:width$}"))
                .collect();
            writeln!(out, "{}", cells.join("  ").trim_end())?;
        }
        Ok(())
    }
}

/// Unix seconds as RFC 3339.
pub fn time(seconds: i64) -> String {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(seconds.unsigned_abs()))
        .to_string()
}

fn cell(value: &Value) -> String {
    match value {
        Value::String(text) => printable(text),
        Value::Bool(true) => "yes".into(),
        Value::Bool(false) => "no".into(),
        Value::Null => "-".into(),
        other => printable(&other.to_string()),
    }
}
