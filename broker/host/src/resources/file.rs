//! `file:///PATH`, which may end in `/content`, `/stat` or `/type` to choose a view of the file.

use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use crate::access::Access;
use crate::call::Call;
use crate::output::warning;
use crate::system::metadata;
use crate::tools::content::{self, ReadFile};

pub fn read(call: &Call, uri_path: &str) -> Result<Value> {
    let (path, view): (_, fn(&Call, &str) -> Result<Value>) = match uri_path.rsplit_once('/') {
        Some((path, "content")) => (path, text),
        Some((path, "stat")) => (path, stat),
        Some((path, "type")) => (path, mime_type),
        _ => return text(call, uri_path),
    };
    // A file that is really called `stat`, `type` or `content` wins over the view of that name.
    let named_file = call.target(uri_path, Access::Inspect);
    if named_file.is_ok_and(|file| file.stat().is_ok()) {
        return text(call, uri_path);
    }
    view(call, if path.is_empty() { "/" } else { path })
}

fn text(call: &Call, path: &str) -> Result<Value> {
    let output = content::read(call, ReadFile::start_of(path))?;
    let mut text = output.text;
    for note in &output.notes {
        text.push('\n');
        text.push_str(&warning(note));
    }
    Ok(text.into())
}

fn stat(call: &Call, path: &str) -> Result<Value> {
    let stat = call.target(path, Access::Read)?.stat()?;
    let name = Path::new(path).file_name();
    Ok(json!({
        "name": name.map_or("/".into(), |name| name.to_string_lossy()),
        "size": stat.st_size,
        "mode": metadata::mode_text(&stat),
        "modified_time": metadata::modified(&stat),
        "is_dir": metadata::is_dir(&stat),
    }))
}

fn mime_type(call: &Call, path: &str) -> Result<Value> {
    Ok(content::mime_type(call, path)?.into())
}
