//! YAML, which is only read.

use std::path::Path;

use broker_disk::files::FileError;
use serde_json::Value;

pub fn parse(path: &Path, text: &str) -> Result<Value, FileError> {
    // The parser's own message is left out, because it could quote a secret.
    let fault = |line: usize| FileError::Content {
        path: path.into(),
        line,
        message: "this is not YAML, or has a key twice. Check the indentation and the quotes"
            .into(),
    };
    let located = |error: serde_norway::Error| fault(error.location().map_or(1, |at| at.line()));
    let mut yaml: serde_norway::Value = serde_norway::from_str(text).map_err(located)?;
    yaml.apply_merge().map_err(located)?;
    serde_json::to_value(yaml).map_err(|_| fault(1))
}
