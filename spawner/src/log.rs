//! Log files that are bounded on disk. A full disk loses lines and stops nothing.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use broker_policy::text::printable;
use broker_policy::{Places, files};
use serde_json::{Value, json};

/// Past this size `NAME` becomes `NAME.1`, and so on.
const MAX_BYTES: u64 = 4 << 20;

pub fn now() -> String {
    humantime::format_rfc3339_millis(SystemTime::now()).to_string()
}

/// Appends lines to the daemon's or a server's log, each with the time.
pub fn append(path: &Path, lines: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let time = now();
    let text: String = lines
        .into_iter()
        .map(|line| format!("{time} {}\n", printable(line.as_ref())))
        .collect();
    let _ = write(path, &text, 1);
    text
}

/// Appends one record to the audit log: `details` plus the time, the event and the server.
pub fn audit(places: &Places, event: &str, server: &str, details: Value) {
    audit_all(places, event, server, [details]);
}

pub(crate) fn audit_all(
    places: &Places,
    event: &str,
    server: &str,
    records: impl IntoIterator<Item = Value>,
) {
    let line = |details: Value| {
        let mut record = json!({"time": now(), "event": event, "server": server});
        for (key, value) in details.as_object().into_iter().flatten() {
            record[key] = value.clone();
        }
        format!("{record}\n")
    };
    let _ = write(
        &places.audit_log(),
        &records.into_iter().map(line).collect::<String>(),
        7,
    );
}

/// Opens the file each time: several processes append to it, and any of them may rotate it.
fn write(path: &Path, text: &str, kept: u32) -> io::Result<()> {
    if text.is_empty() {
        return Ok(());
    }
    let mut file = open(path)?;
    file.write_all(text.as_bytes())?;
    if file.metadata()?.len() > MAX_BYTES {
        let numbered = |n: u32| -> PathBuf { path.with_added_extension(n.to_string()) };
        for n in (1..kept).rev() {
            let _ = fs::rename(numbered(n), numbered(n + 1));
        }
        fs::rename(path, numbered(1))?;
    }
    Ok(())
}

fn open(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    options
        .append(true)
        .mode(0o600)
        .custom_flags(nix::libc::O_NOFOLLOW)
        .open(path)
        .or_else(|_| {
            let folder = path.parent().unwrap_or(path);
            files::private_dir(folder)?;
            let (file, owner) = (options.create_new(true).open(path)?, fs::metadata(folder)?);
            // What root logs for a service must not lock that service out.
            let _ = fchown(&file, Some(owner.uid()), None);
            Ok(file)
        })
}

/// The daemon's own log, and the terminal or journal too unless `quiet`.
#[derive(Clone)]
pub(crate) struct Journal {
    pub path: PathBuf,
    pub quiet: bool,
}

impl Journal {
    pub fn say(&self, text: impl AsRef<str>) {
        let text = append(&self.path, text.as_ref().lines());
        if !self.quiet {
            let _ = io::stderr().write_all(text.as_bytes());
        }
    }
}
