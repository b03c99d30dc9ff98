//! Where a path really leads, and through which links.

use std::fs;
use std::path::{Component, Path, PathBuf};

/// As many links as Linux follows.
const MAX_LINKS: usize = 40;

#[derive(Default)]
pub struct Route {
    /// The end, free of links and `..`. It need not exist.
    pub real: PathBuf,
    /// Where each link on the way lies. Whoever can replace one decides where the path leads.
    pub links: Vec<PathBuf>,
}

impl Route {
    pub fn to(path: &Path) -> Self {
        let mut route = Self::default();
        route.walk(path);
        route
    }

    fn walk(&mut self, path: &Path) {
        for part in path.components() {
            match part {
                Component::CurDir => {}
                Component::ParentDir => drop(self.real.pop()),
                _ => self.real.push(part),
            }
            if let Some(target) = fs::read_link(&self.real)
                .ok()
                .filter(|_| self.links.len() < MAX_LINKS)
            {
                self.links.push(self.real.clone());
                self.real.pop();
                self.walk(&target);
            }
        }
    }

    /// The end and every link: all that must stay as it is for the path to keep its meaning.
    pub fn stops(self) -> impl Iterator<Item = PathBuf> {
        self.links.into_iter().chain([self.real])
    }
}

pub fn expand(path: &str, home: &Path) -> PathBuf {
    Path::new(path)
        .strip_prefix("~")
        .map_or_else(|_| path.into(), |rest| home.join(rest))
}

/// The real place of an absolute or `~` path. `None` for any other, and for a loop of links.
pub fn resolve(path: &str, home: &Path) -> Option<PathBuf> {
    let path = Some(expand(path, home)).filter(|path| path.is_absolute())?;
    Some(Route::to(&path))
        .filter(|route| route.links.len() < MAX_LINKS)
        .map(|route| route.real)
}

/// The entries of `folder`, in order. None if it can't be listed.
pub fn children(folder: &Path) -> Vec<PathBuf> {
    let mut found: Vec<_> = fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .collect();
    found.sort();
    found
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
            Route::to(&top.join("dangling")).links,
            [top.join("dangling")]
        );
        assert_eq!(resolve("~/loop", &top), None);
        assert_eq!(resolve("~other/x", &top), None);
    }
}
