//! How programs share a home folder. A server's private home and its owner's are laid out alike.

use std::path::{Path, PathBuf};

/// The folders in which each program has an entry of its own. The first is the home itself.
const SHARED_FOLDERS: [&str; 8] = [
    "",
    ".cache",
    ".config",
    ".local",
    ".local/share",
    ".local/state",
    "Library",
    "Library/Application Support",
];

/// `name` is relative to a home.
pub fn is_shared_folder(name: &Path) -> bool {
    SHARED_FOLDERS
        .iter()
        .any(|shared| name == Path::new(shared))
}

/// The one program's entry that `name` lies in: `.config/gh` for `.config/gh/hosts.yml`.
pub fn program_entry(name: &Path) -> Option<PathBuf> {
    let mut entry = PathBuf::new();
    for part in name {
        entry.push(part);
        if !is_shared_folder(&entry) {
            return Some(entry);
        }
    }
    None
}
