//! What is protected because of what else is on the disk, and not by its name alone: the settings
//! in any folder that git would take for a repository's, and what protected links lead to.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io};

use broker_disk::paths::{ResolvedPath, children};
use broker_sandbox::linked_repository;
use broker_sandbox::protected::{GIT, IN_GIT_FOLDER};

use super::names::{is_among, is_protected, is_same};

/// The entries by which git knows a repository's folder, whatever that is called. Besides these it
/// wants `objects`, which an environment variable can put elsewhere.
const MARKS: [&str; 3] = ["HEAD", "refs", "commondir"];
/// The keys of git's configuration that name hooks, or more configuration.
const KEYS_WITH_PATHS: [&str; 2] = ["hookspath", "path"];
/// Only the owner can change protected links, and this is how soon we notice.
const REMEMBERED_FOR: Duration = Duration::from_secs(2);

/// True also if we can't tell, as when a server has made the path too long to look up.
fn has(folder: &Path, name: &str) -> bool {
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

fn is_git_folder(folder: &Path) -> bool {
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

/// The first protected entry at any depth in `top`. Fails if some folder can't be listed.
pub fn find_protected(top: &Path) -> io::Result<Option<PathBuf>> {
    let mut unvisited = vec![top.to_owned()];
    while let Some(folder) = unvisited.pop() {
        for entry in fs::read_dir(&folder)? {
            let entry = entry?;
            let name = entry.file_name();
            let kind = entry.file_type()?;
            if is_protected(&name) || is_same(&name, GIT) || is_git_setting(&folder, &name) {
                return Ok(Some(entry.path()));
            }
            if kind.is_dir() {
                unvisited.push(entry.path());
            }
        }
    }
    Ok(None)
}

#[derive(Default)]
pub struct Projects {
    /// By the folder's text, which is much quicker to compare than its components.
    linked: BTreeMap<OsString, Vec<PathBuf>>,
    since: Option<Instant>,
}

impl Projects {
    /// Where the protected entries of the project in `folder` lead, and each link on the way. A
    /// project is a grant's root or a repository. Its hooks are often links to its own scripts.
    pub fn linked_from(&mut self, folder: &Path, is_root: bool) -> &[PathBuf] {
        if self
            .since
            .is_none_or(|since| since.elapsed() > REMEMBERED_FOR)
        {
            self.linked.clear();
            self.since = Some(Instant::now());
        }
        if !self.linked.contains_key(folder.as_os_str()) {
            let is_project = is_root || has(folder, GIT);
            let linked = if is_project {
                find_linked(folder)
            } else {
                Vec::new()
            };
            self.linked.insert(folder.into(), linked);
        }
        &self.linked[folder.as_os_str()]
    }
}

fn find_linked(project: &Path) -> Vec<PathBuf> {
    let git = match linked_repository(project) {
        Some(repository) => repository,
        // A worktree's repository is granted by itself.
        None if is_git_folder(project) => project.to_owned(),
        None => project.join(GIT),
    };
    let mut entries = children(project);
    entries.retain(|entry| entry.file_name().is_some_and(is_protected));
    entries.extend(IN_GIT_FOLDER.iter().map(|name| git.join(name)));
    let configured = configured_paths(project, &git);
    let mut leading_on = Vec::new();
    for entry in entries.into_iter().chain(configured.clone()) {
        leading_on.extend(children(&entry));
        leading_on.push(entry);
    }
    leading_on.retain(|entry| entry.is_symlink());
    let resolved = leading_on
        .iter()
        .chain(&configured)
        .map(|entry| ResolvedPath::of(entry));
    resolved.flat_map(ResolvedPath::links_and_target).collect()
}

/// `core.hooksPath`, which is relative to the project, and `include.path`, relative to `.git`.
fn configured_paths(project: &Path, git: &Path) -> Vec<PathBuf> {
    let configuration = fs::read_to_string(git.join("config")).unwrap_or_default();
    let mut paths = Vec::new();
    for (key, value) in configuration
        .lines()
        .filter_map(|line| line.split_once('='))
    {
        let key = key.trim().to_ascii_lowercase();
        let value = value.trim().trim_matches('"');
        if KEYS_WITH_PATHS.contains(&key.as_str()) && !value.is_empty() {
            let base = if key == "path" { git } else { project };
            paths.push(base.join(value));
        }
    }
    paths
}
