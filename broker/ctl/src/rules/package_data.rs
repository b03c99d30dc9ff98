//! Finding what a server has stored beside its own code.
//!
//! npx and uvx install each version of a package in a folder of its own. A server that keeps its data
//! there finds none after a change of version.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use broker_disk::paths::children;
use broker_policy::{RelocatedData, Rule};
use broker_text::shell_word;

use super::runners;

/// What runtimes and build tools write there, and can make again.
const CACHES: [&str; 3] = ["__pycache__", ".cache", ".bin"];
/// The server chooses what is in its home, so the search is bounded.
const MAX_ENTRIES: usize = 500_000;
const MAX_NAMED: usize = 10;

/// The files in `home`, the server's private one, that it would no longer find if `new` took the
/// place of `old`.
pub fn left_behind(home: &Path, old: &Rule, new: &Rule) -> Vec<PathBuf> {
    let old_packages = runners::packages(&old.command, &old.args);
    if old.command == new.command && old_packages == runners::packages(&new.command, &new.args) {
        return Vec::new();
    }
    let mut files = Vec::new();
    for (folder, installed) in npx_folders(home).chain(uv_folders(home)) {
        files.extend(written_after(folder, installed));
    }
    if let Some(relocated) = RelocatedData::of(new) {
        files.retain(|file| !relocated.comes_from(file));
    }
    files.sort();
    files
}

/// Lines that name `files` as a loss, and say what to do. Empty if there are none.
pub fn describe(files: &[PathBuf]) -> Vec<String> {
    if files.is_empty() {
        return Vec::new();
    }
    let mut lines = vec![
        "what it has stored inside its package's folder. The files stay, but another version won't \
         look there. Move them, and give the server their new place by its own option or variable:"
            .to_owned(),
    ];
    for file in files.iter().take(MAX_NAMED) {
        lines.push(format!("  {}", shell_word(&file.to_string_lossy())));
    }
    if files.len() > MAX_NAMED {
        lines.push(format!("  and {} more", files.len() - MAX_NAMED));
    }
    lines
}

/// Each folder of packages, and when npm finished it: it writes its lock files last.
fn npx_folders(home: &Path) -> impl Iterator<Item = (PathBuf, SystemTime)> {
    let installations = children(&home.join(".npm/_npx")).into_iter();
    installations.filter_map(|folder| {
        let packages = folder.join("node_modules");
        let locks = [
            folder.join("package-lock.json"),
            packages.join(".package-lock.json"),
        ];
        Some((packages, latest_change(locks)?))
    })
}

/// Likewise. uv writes the list of a package's files last.
fn uv_folders(home: &Path) -> impl Iterator<Item = (PathBuf, SystemTime)> {
    let environments = children(&home.join(".cache/uv/archive-v0")).into_iter();
    let pythons = environments.flat_map(|environment| children(&environment.join("lib")));
    pythons.filter_map(|python| {
        let packages = python.join("site-packages");
        let records = children(&packages).into_iter().map(|it| it.join("RECORD"));
        Some((packages, latest_change(records)?))
    })
}

fn latest_change(files: impl IntoIterator<Item = PathBuf>) -> Option<SystemTime> {
    let changed = |file: PathBuf| fs::symlink_metadata(file).ok()?.modified().ok();
    files.into_iter().filter_map(changed).max()
}

/// Follows no link, and opens no file.
fn written_after(top: PathBuf, time: SystemTime) -> Vec<PathBuf> {
    let mut written = Vec::new();
    let mut unvisited = vec![top];
    for _ in 0..MAX_ENTRIES {
        let Some(path) = unvisited.pop() else { break };
        let Ok(found) = fs::symlink_metadata(&path) else {
            continue;
        };
        if found.is_dir() && !CACHES.iter().any(|cache| path.ends_with(cache)) {
            unvisited.extend(children(&path));
        } else if found.is_file() && found.len() > 0 && found.modified().is_ok_and(|it| it > time) {
            written.push(path);
        }
    }
    written
}
