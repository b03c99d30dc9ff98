//! What is protected because of where the protected entries of a project lead: the targets of links, and
//! the hooks and files that git's configuration names.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io};

use broker_disk::git_config;
use broker_disk::paths::{self, ResolvedPath, children};
use broker_sandbox::linked_repository;
use broker_sandbox::protected::names::{is_protected, is_same};
use broker_sandbox::protected::repositories::{has, is_git_folder, is_git_setting};
use broker_sandbox::protected::{GIT, IN_GIT_FOLDER};

/// Only the owner can change protected links, and this is how soon we notice.
const REMEMBERED_FOR: Duration = Duration::from_secs(2);
/// How far below a grant's root repositories are looked for. The bound is on depth, and not on the
/// number of folders, since a server could use that up with folders of its own.
const SEARCH_DEPTH: usize = 3;
/// As git's own limit, which ends a circle of files that include each other.
const MAX_INCLUDE_DEPTH: usize = 10;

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
    owners_home: PathBuf,
    /// By a grant's root: where the repositories below it lead, other than into themselves.
    outward: BTreeMap<PathBuf, Vec<PathBuf>>,
    /// By the folder's text, which is much quicker to compare than its components.
    linked: BTreeMap<OsString, Vec<PathBuf>>,
    since: Option<Instant>,
}

impl Projects {
    pub fn new(owners_home: PathBuf) -> Self {
        Self {
            owners_home,
            ..Self::default()
        }
    }

    /// A repository's link may lead out of it, as to settings that several share. No folder above the
    /// target shows that, so the repositories in the grant are searched, once, at its first use.
    fn outward_targets(&mut self, root: &Path) -> &[PathBuf] {
        self.outward.entry(root.into()).or_insert_with(|| {
            let mut targets = Vec::new();
            for repository in repositories_below(root) {
                let linked = find_linked(&repository, &self.owners_home).into_iter();
                targets.extend(linked.filter(|target| !target.starts_with(&repository)));
            }
            targets
        })
    }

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
            let mut linked = Vec::new();
            if is_project {
                linked = find_linked(folder, &self.owners_home);
            }
            if is_root {
                linked.extend_from_slice(self.outward_targets(folder));
            }
            self.linked.insert(folder.into(), linked);
        }
        &self.linked[folder.as_os_str()]
    }
}

fn find_linked(project: &Path, owners_home: &Path) -> Vec<PathBuf> {
    let git = match linked_repository(project) {
        Some(repository) => repository,
        // A worktree's repository is granted by itself.
        None if is_git_folder(project) => project.to_owned(),
        None => project.join(GIT),
    };
    let mut entries = children(project);
    entries.retain(|entry| entry.file_name().is_some_and(is_protected));
    entries.extend(IN_GIT_FOLDER.iter().map(|name| git.join(name)));
    let configured = configured_paths(project, &git.join("config"), owners_home);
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

/// `core.hooksPath`, which is relative to the project, and the files that `config` includes.
fn configured_paths(project: &Path, config: &Path, owners_home: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    let mut unread = vec![(config.to_owned(), 0)];
    while let Some((file, depth)) = unread.pop() {
        // Opening a FIFO would wait for a writer.
        let bytes = file.is_file().then(|| fs::read(&file).ok()).flatten();
        for setting in git_config::parse(&String::from_utf8_lossy(&bytes.unwrap_or_default())) {
            if setting.value.is_empty() {
                continue;
            }
            let path = paths::expand(&setting.value, owners_home);
            match (&*setting.section, &*setting.key) {
                ("core", "hookspath") => found.push(project.join(path)),
                ("include" | "includeif", "path") if depth < MAX_INCLUDE_DEPTH => {
                    let included = file.parent().unwrap_or(project).join(path);
                    found.push(included.clone());
                    unread.push((included, depth + 1));
                }
                _ => {}
            }
        }
    }
    found
}

/// Follows no link, and doesn't look inside a repository or a hidden folder.
fn repositories_below(root: &Path) -> Vec<PathBuf> {
    let mut repositories = Vec::new();
    let mut level = vec![root.to_owned()];
    for _ in 0..SEARCH_DEPTH {
        let entries = level.iter().flat_map(fs::read_dir).flatten().flatten();
        let folders = entries.filter(|entry| {
            let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
            !is_hidden && entry.file_type().is_ok_and(|kind| kind.is_dir())
        });
        let (found, others): (Vec<_>, _) = folders.map(|it| it.path()).partition(|it| has(it, GIT));
        repositories.extend(found);
        level = others;
    }
    repositories
}
