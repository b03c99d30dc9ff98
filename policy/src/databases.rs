//! Databases that are one file, and the files that their libraries make beside it.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

const ENDINGS: [&str; 6] = ["db", "db3", "sqlite", "sqlite3", "duckdb", "ddb"];
/// SQLite's three, DuckDB's log and its folder for spilling, and the usual lock files.
const COMPANION_SUFFIXES: [&str; 7] =
    ["-journal", "-wal", "-shm", ".wal", ".tmp", ".lock", "-lock"];

/// By its name, since it need not exist yet, or else by its first bytes.
pub fn is_database(path: &Path) -> bool {
    let ending = path.extension().unwrap_or_default();
    let has_ending = ENDINGS.iter().any(|it| ending.eq_ignore_ascii_case(it));
    if !path.is_file() {
        return has_ending && !path.exists();
    }
    let mut start = [0; 16];
    let is_read = File::open(path).is_ok_and(|mut file| file.read_exact(&mut start).is_ok());
    has_ending || (is_read && (&start == b"SQLite format 3\0" || &start[8..12] == b"DUCK"))
}

/// What must be granted with `path`, which is free of links. A link among them is left out, since
/// the owner never named what it leads to.
pub(crate) fn companions(path: &Path) -> Vec<PathBuf> {
    if !is_database(path) {
        return Vec::new();
    }
    let with_suffix = |suffix: &&str| {
        let mut name = path.as_os_str().to_owned();
        name.push(suffix);
        PathBuf::from(name)
    };
    let companions = COMPANION_SUFFIXES.iter().map(with_suffix);
    companions.filter(|file| !file.is_symlink()).collect()
}
