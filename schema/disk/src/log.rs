//! Log files that are bounded on disk. A full disk loses lines and stops nothing.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::Path;
use std::time::SystemTime;

use broker_text::printable;
use serde_json::{Value, json};

use crate::{Places, files};

/// Past this size `NAME` is renamed to `NAME.1`, `NAME.1` to `NAME.2`, and so on.
const MAX_BYTES: u64 = 4 << 20;
/// How many renamed files are kept.
const OLD_LOGS: u32 = 1;
const OLD_AUDIT_LOGS: u32 = 7;

/// The present time, as logs and `state.json` spell it.
pub fn now() -> String {
    humantime::format_rfc3339_millis(SystemTime::now()).to_string()
}

/// Appends lines to the daemon's or a server's log, each escaped and with the time. Returns the
/// text as it was written, for a caller that shows it on a terminal too.
pub fn append(path: &Path, lines: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let time = now();
    let text: String = lines
        .into_iter()
        .map(|line| format!("{time} {}\n", printable(line.as_ref())))
        .collect();
    let _ = write(path, &text, OLD_LOGS);
    text
}

/// Appends one record to the audit log: the members of `details`, the time, the event and the server.
pub fn audit(places: &Places, event: &str, server: &str, details: Value) {
    audit_all(places, event, server, [details]);
}

/// As [`audit`], for several records in one write.
pub fn audit_all(
    places: &Places,
    event: &str,
    server: &str,
    records: impl IntoIterator<Item = Value>,
) {
    let mut text = String::new();
    for details in records {
        let mut record = json!({"time": now(), "event": event, "server": server});
        for (key, value) in details.as_object().into_iter().flatten() {
            record[key] = value.clone();
        }
        text += &format!("{record}\n");
    }
    let _ = write(&places.audit_log(), &text, OLD_AUDIT_LOGS);
}

/// Opens the file each time, because several processes append to it and any of them may rotate it.
fn write(path: &Path, text: &str, old_files: u32) -> io::Result<()> {
    if text.is_empty() {
        return Ok(());
    }
    let mut file = open(path)?;
    file.write_all(text.as_bytes())?;
    if file.metadata()?.len() > MAX_BYTES {
        let numbered = |number: u32| path.with_added_extension(number.to_string());
        for number in (1..old_files).rev() {
            let _ = fs::rename(numbered(number), numbered(number + 1));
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
        .custom_flags(nix::libc::O_NOFOLLOW);
    if let Ok(file) = options.open(path) {
        return Ok(file);
    }
    let folder = path.parent().unwrap_or(path);
    files::private_dir(folder)?;
    let file = options.create_new(true).open(path)?;
    // When `sudo broker ctl` makes the log of a service, the service's account must still be able
    // to write it. For anyone but root this call changes nothing.
    let _ = fchown(&file, Some(fs::metadata(folder)?.uid()), None);
    Ok(file)
}
