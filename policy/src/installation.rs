//! The folders in a private home where npx and uvx install a server, and what it has stored there since.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use broker_disk::paths::children;

/// What runtimes and build tools write there, and can make again.
const CACHES: [&str; 3] = ["__pycache__", ".cache", ".bin"];
/// The server chooses what is in its home, so the search is bounded.
const MAX_ENTRIES: usize = 500_000;

pub struct Installation {
    /// The folder that has one for each package.
    pub packages: PathBuf,
    /// When the launcher finished writing it.
    pub finished: SystemTime,
}

impl Installation {
    /// npm writes its lock files last.
    pub fn all_of_npx(home: &Path) -> impl Iterator<Item = Self> {
        let folders = children(&home.join(".npm/_npx")).into_iter();
        folders.filter_map(|folder| {
            let packages = folder.join("node_modules");
            let locks = [
                folder.join("package-lock.json"),
                packages.join(".package-lock.json"),
            ];
            let finished = latest_change(locks)?;
            Some(Self { packages, finished })
        })
    }

    /// uv writes the list of a package's files last.
    pub fn all_of_uvx(home: &Path) -> impl Iterator<Item = Self> {
        let environments = children(&home.join(".cache/uv/archive-v0")).into_iter();
        let pythons = environments.flat_map(|environment| children(&environment.join("lib")));
        pythons.filter_map(|python| {
            let packages = python.join("site-packages");
            let records = children(&packages).into_iter().map(|it| it.join("RECORD"));
            let finished = latest_change(records)?;
            Some(Self { packages, finished })
        })
    }

    /// The files below `folder` that were written after the installation. Follows no link, and opens no file.
    pub fn stored_in(&self, folder: &Path) -> Vec<PathBuf> {
        let mut stored = Vec::new();
        let mut unvisited = vec![folder.to_owned()];
        for _ in 0..MAX_ENTRIES {
            let Some(path) = unvisited.pop() else { break };
            let Ok(found) = fs::symlink_metadata(&path) else {
                continue;
            };
            let is_newer = found.modified().is_ok_and(|time| time > self.finished);
            if found.is_dir() && !CACHES.iter().any(|cache| path.ends_with(cache)) {
                unvisited.extend(children(&path));
            } else if found.is_file() && found.len() > 0 && is_newer {
                stored.push(path);
            }
        }
        stored
    }
}

fn latest_change(files: impl IntoIterator<Item = PathBuf>) -> Option<SystemTime> {
    let changed = |file: PathBuf| fs::symlink_metadata(file).ok()?.modified().ok();
    files.into_iter().filter_map(changed).max()
}
