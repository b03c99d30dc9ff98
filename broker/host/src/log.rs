//! One line on stderr for each call, in mcpd's layout. A call's output is never logged.

use std::io::Write;
use std::time::Duration;

use broker_text::printable;
use broker_text::secrets::{MASK, is_secret_name};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::output::clip;

/// An argument with one of these in its name carries the caller's own data, which may be anything.
const PAYLOAD_NAMES: [&str; 5] = ["content", "body", "data", "header", "value"];

/// The `logging` section of `daemon.yaml`.
#[derive(Clone, Copy, Default, Deserialize)]
pub struct Logging {
    level: Option<Level>,
    format: Option<LineFormat>,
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
enum LineFormat {
    #[default]
    Text,
    Json,
}

/// What is known of a call before it runs.
pub struct CallRecord {
    pub message: &'static str,
    pub fields: Vec<(&'static str, Value)>,
    /// Logged whatever the level.
    pub audit: bool,
}

impl Logging {
    /// Logs a call that has ended.
    pub fn write(self, record: CallRecord, user: &str, took: Duration, error: Option<&str>) {
        let CallRecord {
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
        if audit {
            fields.push(("audit", true.into()));
        }
        if let Some(error) = error {
            fields.push(("error", clip(error, 500).into()));
        }
        let time = format!("{:.3}", jiff::Timestamp::now());
        // Values are written as JSON in both formats, so none can start a line of its own.
        let mut line = match self.format.unwrap_or_default() {
            LineFormat::Text => {
                let mut line = format!("{time} {name} {message}");
                for (key, value) in &fields {
                    line += &format!(" {key}={}", printable(&value.to_string()));
                }
                line
            }
            LineFormat::Json => {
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
        Value::String(key) if (tool, name) == ("kernel_system-control", "key") => {
            clip(key, 300).into()
        }
        _ if is_secret_name(name) || is_payload_name(name) => MASK.into(),
        // The login, path and query can each hold a credential.
        Value::String(url) if name == "url" => {
            url.parse().map_or(MASK.into(), |url: reqwest::Url| {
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

fn is_payload_name(name: &str) -> bool {
    let name = name.to_lowercase();
    PAYLOAD_NAMES.iter().any(|word| name.contains(word))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn secrets_payloads_and_all_of_a_url_but_its_origin_are_masked() {
        let mut arguments = json!({"path": "/a", "url": "https://me:hush@a.example/hush?hush"});
        let mut expected = json!({"path": "/a", "url": "https://a.example"});
        let names =
            "password token secret Authorization cookie key apiKey content body data headers value";
        for name in names.split(' ') {
            arguments[name] = "hush".into();
            expected[name] = MASK.into();
        }
        assert_eq!(
            masked("network_curl", arguments.as_object().unwrap()),
            expected
        );
    }
}
