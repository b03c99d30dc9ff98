//! One line on stderr for each call, in mcpd's layout. A call's output is never logged.

use std::io::Write;
use std::time::Duration;

use broker_text::printable;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::output::clip;

/// An argument whose name holds one of these is masked.
const SENSITIVE: [&str; 11] = [
    "password",
    "token",
    "secret",
    "authorization",
    "cookie",
    "content",
    "body",
    "data",
    "header",
    "value",
    "key",
];

#[derive(Clone, Copy, Default, Deserialize)]
pub struct Logging {
    level: Option<Level>,
    format: Option<Format>,
}

#[derive(Clone, Copy, Default, Deserialize, PartialEq, PartialOrd)]
#[serde(rename_all = "lowercase")]
enum Level {
    #[serde(alias = "ERROR")]
    Error,
    #[serde(alias = "warning", alias = "WARN", alias = "WARNING")]
    Warn,
    #[default]
    #[serde(alias = "INFO")]
    Info,
    #[serde(alias = "DEBUG")]
    Debug,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Format {
    #[default]
    Text,
    Json,
}

/// What is known of a call before it runs.
pub struct Record {
    pub message: &'static str,
    pub fields: Vec<(&'static str, Value)>,
    /// Logged whatever the level.
    pub audit: bool,
}

impl Logging {
    pub fn write(self, record: Record, user: &str, took: Duration, error: Option<&String>) {
        let Record {
            message,
            mut fields,
            audit,
        } = record;
        let (level, name) = if error.is_some() {
            (Level::Warn, "WARN")
        } else {
            (Level::Info, "INFO")
        };
        if level > self.level.unwrap_or_default() && !audit {
            return;
        }
        fields.insert(0, ("user", user.into()));
        fields.extend([
            ("duration_ms", (took.as_millis() as u64).into()),
            ("ok", error.is_none().into()),
        ]);
        fields.extend(audit.then_some(("audit", true.into())));
        fields.extend(error.map(|error| ("error", clip(error, 500).into())));
        let time = format!("{:.3}", jiff::Timestamp::now());
        // Values are written as JSON in both formats, so none can start a line of its own.
        let mut line = match self.format.unwrap_or_default() {
            Format::Text => (fields.iter())
                .fold(format!("{time} {name} {message}"), |line, (key, value)| {
                    line + &format!(" {key}={}", printable(&value.to_string()))
                }),
            Format::Json => {
                fields.extend([
                    ("time", time.into()),
                    ("level", name.into()),
                    ("msg", message.into()),
                ]);
                Value::from_iter(fields).to_string()
            }
        };
        line.push('\n');
        let _ = std::io::stderr().write_all(line.as_bytes());
    }
}

/// The arguments of a call to `tool`, as they may be logged.
pub fn masked(tool: &str, arguments: &Map<String, Value>) -> Value {
    let shown = |name: &str, value: &Value| match value {
        // A setting's name is no secret, and the audit trail needs it.
        Value::String(key) if (tool, name) == ("kernel/system-control", "key") => {
            clip(key, 300).into()
        }
        _ if SENSITIVE
            .iter()
            .any(|word| name.to_lowercase().contains(word)) =>
        {
            "***".into()
        }
        // The login, path and query can each hold a credential.
        Value::String(url) if name == "url" => {
            url.parse().map_or("***".into(), |url: reqwest::Url| {
                url.origin().ascii_serialization().into()
            })
        }
        Value::String(text) => clip(text, 300).into(),
        Value::Array(_) | Value::Object(_) => "...".into(),
        _ => value.clone(),
    };
    arguments
        .iter()
        .take(20)
        .map(|(name, value)| (clip(name, 40), shown(name, value)))
        .collect()
}
