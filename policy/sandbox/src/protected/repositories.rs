//! The settings in any folder that git would take for a repository's own, whatever its name.

use std::ffi::OsStr;
use std::io;
use std::path::Path;

use super::names::{is_among, is_same};
use super::{GIT, IN_GIT_FOLDER};

/// The entries by which git knows a repository's folder, whatever that is called. Besides these it
/// wants `objects`, which an environment variable can put elsewhere.
const MARKS: [&str; 3] = ["HEAD", "refs", "commondir"];

/// True also if we can't tell, as when a server has made the path too long to look up.
pub fn has(folder: &Path, name: &str) -> bool {
    match folder.join(name).symlink_metadata() {
        Ok(_) => true,
        Err(error) => !matches!(
            error.kind(),
            io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
        ),
    }
}

fn has_marks(has: impl Fn(&str) -> bool) -> bool {
    has("HEAD") && (has("refs") || has("commondir"))
}

fn has_settings(has: impl Fn(&str) -> bool) -> bool {
    IN_GIT_FOLDER.iter().any(|name| has(name))
}

pub fn is_git_folder(folder: &Path) -> bool {
    folder.file_name().is_some_and(|name| is_same(name, GIT)) || has_marks(|name| has(folder, name))
}

pub fn is_git_setting(folder: &Path, name: &OsStr) -> bool {
    is_among(name, IN_GIT_FOLDER) && is_git_folder(folder)
}

/// Whether a new entry `name` would make git read settings that were written while `folder` was an
/// ordinary one. git finds such a repository by itself when it is run in that folder.
pub fn would_make_repository(folder: &Path, name: &OsStr) -> bool {
    let will_have = |entry: &str| is_same(name, entry) || has(folder, entry);
    is_among(name, &MARKS)
        && !is_git_folder(folder)
        && has_marks(will_have)
        && has_settings(will_have)
}

/// Whether without `path` its folder would pass for an ordinary one, with settings open to change.
pub fn is_mark_of_repository(path: &Path) -> bool {
    let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else {
        return false;
    };
    is_among(name, &MARKS) && is_git_folder(folder) && has_settings(|entry| has(folder, entry))
}
