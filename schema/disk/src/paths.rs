//! Where a path really leads, and through which symbolic links.

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

/// As many links as Linux follows before it gives up with `ELOOP`.
const MAX_LINKS: usize = 40;

/// Unlike `fs::canonicalize`, this works for a path that doesn't exist yet, and keeps the links.
#[derive(Default)]
pub struct ResolvedPath {
    /// Where the path leads, free of links and of `..`.
    pub real: PathBuf,
    /// Each link on the way there. Whoever can replace one of these decides where the path leads.
    pub links: Vec<PathBuf>,
}

impl ResolvedPath {
    pub fn of(path: &Path) -> Self {
        let mut resolved = Self::default();
        resolved.follow(path);
        resolved
    }

    fn follow(&mut self, path: &Path) {
        for part in path.components() {
            match part {
                Component::CurDir => {}
                Component::ParentDir => {
                    self.real.pop();
                }
                _ => {
                    self.real.push(part);
                    if cfg!(target_os = "macos")
                        && let Some(name) = name_on_disk(&self.real)
                    {
                        self.real.set_file_name(name);
                    }
                }
            }
            if self.links.len() < MAX_LINKS
                && let Ok(target) = fs::read_link(&self.real)
            {
                self.links.push(self.real.clone());
                self.real.pop();
                self.follow(&target);
            }
        }
    }

    /// All that must stay unchanged for the path to keep its meaning.
    pub fn links_and_target(self) -> impl Iterator<Item = PathBuf> {
        self.links.into_iter().chain([self.real])
    }
}

/// How the disk spells the last part of `path`, if that exists.
///
/// macOS and its sandbox take `/users/ME` for `/Users/me`, while we compare paths byte by byte. A
/// grant in the one spelling would therefore lack the holes that are known in the other.
fn name_on_disk(path: &Path) -> Option<OsString> {
    let entry = fs::symlink_metadata(path).ok()?;
    // `realpath` respells a name, but would go on to a link's target.
    let candidates = if entry.is_symlink() {
        children(path.parent()?)
    } else {
        vec![fs::canonicalize(path).ok()?]
    };
    let is_the_entry =
        |other: &PathBuf| fs::symlink_metadata(other).is_ok_and(|other| other.ino() == entry.ino());
    let spelled = candidates.into_iter().find(is_the_entry)?;
    Some(spelled.file_name()?.into())
}

/// Where `path` leads, free of links and of `..`. It need not exist.
pub fn real(path: &Path) -> PathBuf {
    ResolvedPath::of(path).real
}

/// Replaces a leading `~` with `home`.
pub fn expand(path: &str, home: &Path) -> PathBuf {
    match Path::new(path).strip_prefix("~") {
        Ok(rest) => home.join(rest),
        Err(_) => path.into(),
    }
}

/// Where an absolute or `~` path leads. `None` for a relative path, and for a loop of links.
pub fn resolve(path: &str, home: &Path) -> Option<PathBuf> {
    let path = expand(path, home);
    if !path.is_absolute() {
        return None;
    }
    let resolved = ResolvedPath::of(&path);
    (resolved.links.len() < MAX_LINKS).then_some(resolved.real)
}

/// The entries of `folder`, sorted. Empty if it can't be listed.
pub fn children(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn links_are_followed_even_to_what_does_not_exist_yet() {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().canonicalize().unwrap();
        symlink("absent/deep", top.join("dangling")).unwrap();
        symlink("loop", top.join("loop")).unwrap();
        assert_eq!(
            resolve("~/none/../dangling/../x", &top),
            Some(top.join("absent/x"))
        );
        assert_eq!(
            ResolvedPath::of(&top.join("dangling")).links,
            [top.join("dangling")]
        );
        assert_eq!(resolve("~/loop", &top), None);
        assert_eq!(resolve("~other/x", &top), None);
    }
}
