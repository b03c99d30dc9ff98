//! Log files that are bounded on disk. A full disk loses lines and stops nothing, and [`fault`]
//! tells of it.

use std::collections::BTreeMap;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use broker_text::printable;
use serde_json::json;

use crate::files;

/// Past this size `NAME` is renamed to `NAME.1`, `NAME.1` to `NAME.2`, and so on.
const MAX_BYTES: u64 = 4 << 20;
/// How many renamed files are kept.
const OLD_LOGS: u32 = 1;
const OLD_AUDIT_LOGS: u32 = 7;

/// The logs whose last write by this process failed.
static FAULTS: Mutex<Faults> = Mutex::new(BTreeMap::new());

type Faults = BTreeMap<PathBuf, Fault>;

struct Fault {
    kind: Kind,
    cause: io::Error,
    lost_lines: usize,
}

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Text,
    Audit,
}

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
    write(path, &text, Kind::Text);
    text
}

/// Appends whole lines. If some were lost before them, a line that says how many comes first.
pub(crate) fn write(path: &Path, text: &str, kind: Kind) {
    if !text.is_empty() {
        write_after_gap(&mut faults(), path, text, kind);
    }
}

/// Why one of the logs that this process writes is losing lines, if one is.
pub fn fault() -> Option<String> {
    let faults = faults();
    let (path, fault) = faults.first_key_value()?;
    Some(describe(path, &fault.cause))
}

/// Tries again to write each log that is losing lines.
pub fn retry() {
    let mut faults = faults();
    let failing: Vec<_> = faults
        .iter()
        .map(|(path, fault)| (path.clone(), fault.kind))
        .collect();
    for (path, kind) in failing {
        write_after_gap(&mut faults, &path, "", kind);
    }
}

/// Why the log at `path` could not be opened for its next line, if it exists. Nothing is written.
pub fn probe(path: &Path) -> Option<String> {
    let cause = options().open(path).err()?;
    (cause.kind() != io::ErrorKind::NotFound).then(|| describe(path, &cause))
}

fn describe(path: &Path, cause: &io::Error) -> String {
    format!("{} can't be written: {cause}", path.display())
}

fn faults() -> MutexGuard<'static, Faults> {
    FAULTS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn write_after_gap(faults: &mut Faults, path: &Path, text: &str, kind: Kind) {
    let lost = faults.remove(path).map_or(0, |fault| fault.lost_lines);
    let gap = match kind {
        _ if lost == 0 => String::new(),
        Kind::Text => format!("{} {lost} line(s) could not be written here\n", now()),
        Kind::Audit => format!(
            "{}\n",
            json!({"time": now(), "event": "gap", "server": "", "lost": lost})
        ),
    };
    let old_files = match kind {
        Kind::Text => OLD_LOGS,
        Kind::Audit => OLD_AUDIT_LOGS,
    };
    if let Err(cause) = write_and_rotate(path, &(gap + text), old_files) {
        let lost_lines = lost + text.lines().count();
        faults.insert(
            path.into(),
            Fault {
                kind,
                cause,
                lost_lines,
            },
        );
    }
}

/// Opens the file each time, because several processes append to it and any of them may rotate it.
fn write_and_rotate(path: &Path, text: &str, old_files: u32) -> io::Result<()> {
    let mut file = open(path)?;
    file.write_all(text.as_bytes())?;
    if file.metadata()?.len() > MAX_BYTES {
        let numbered = |number: u32| path.with_added_extension(number.to_string());
        for number in (1..old_files).rev() {
            let _ = fs::rename(numbered(number), numbered(number + 1));
        }
        // The lines are written, and another process may have just renamed the file.
        let _ = fs::rename(path, numbered(1));
    }
    Ok(())
}

fn options() -> OpenOptions {
    let mut options = OpenOptions::new();
    options
        .append(true)
        .mode(0o600)
        .custom_flags(nix::libc::O_NOFOLLOW | nix::libc::O_NONBLOCK);
    options
}

fn open(path: &Path) -> io::Result<File> {
    match options().open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        outcome => return outcome,
    }
    let folder = path.parent().unwrap_or(path);
    files::private_dir(folder)?;
    let file = options().create(true).open(path)?;
    // When `sudo broker ctl` makes the log of a service, the service's account must still be able
    // to write it. For anyone but root this call changes nothing.
    let _ = fchown(&file, Some(fs::metadata(folder)?.uid()), None);
    Ok(file)
}
