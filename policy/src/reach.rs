//! What a granted folder covers, once all that no grant may reach is taken out of it.
#![forbid(unsafe_code)]

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use serde::{Deserialize, Serialize};

use crate::route::{Route, children};
use crate::{Places, Site};

/// Besides its dot-entries, a home folder hides these.
pub const HIDDEN_IN_HOME: [&str; 2] = ["Library", "bin"];

/// A file, or a folder with holes in it. Every path is free of links.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Area {
    pub root: PathBuf,
    /// Left out, with all below them.
    pub except: Vec<PathBuf>,
    /// Home folders at or below `root`, whose hidden entries are left out.
    pub homes: Vec<PathBuf>,
}

impl Area {
    pub fn whole(path: impl AsRef<Path>) -> Self {
        Self {
            root: Route::to(path.as_ref()).real,
            except: Vec::new(),
            homes: Vec::new(),
        }
    }

    pub fn covers(&self, path: &Path) -> bool {
        path.starts_with(&self.root)
            && !self.except.iter().any(|hole| path.starts_with(hole))
            && !self.homes.iter().any(|home| is_hidden(home, path))
    }

    /// Whether `path` lies on the way to a hole. Landlock can only add rights, so such a folder gets
    /// none itself: nothing can be made, removed or renamed directly in it.
    pub fn is_split_at(&self, path: &Path) -> bool {
        self.except
            .iter()
            .chain(&self.homes)
            .any(|hole| hole.starts_with(path))
    }

    pub(crate) fn leave_out<'a>(&mut self, holes: impl IntoIterator<Item = &'a PathBuf>) {
        for hole in holes {
            if *hole != self.root && self.covers(hole) {
                self.except.push(hole.clone());
            }
        }
    }

    /// The files and whole folders that make up the area now.
    pub fn entries(&self) -> Vec<PathBuf> {
        let (mut found, mut open) = (Vec::new(), vec![self.root.clone()]);
        while let Some(path) = open.pop() {
            if self.is_split_at(&path) {
                // A right on a link, hard or soft, would be a right on the file behind it.
                let plain =
                    |about: fs::Metadata| about.is_dir() || about.is_file() && about.nlink() == 1;
                let kept = |child: &PathBuf| {
                    self.covers(child) && fs::symlink_metadata(child).is_ok_and(plain)
                };
                open.extend(children(&path).into_iter().filter(kept));
            } else {
                found.push(path);
            }
        }
        found
    }
}

fn is_hidden(home: &Path, path: &Path) -> bool {
    let first = path
        .strip_prefix(home)
        .ok()
        .and_then(|rest| rest.iter().next());
    first.is_some_and(|name| {
        name.as_encoded_bytes().starts_with(b".")
            || HIDDEN_IN_HOME
                .iter()
                .any(|&hidden| name.eq_ignore_ascii_case(hidden))
    })
}

#[derive(Debug, Clone, thiserror::Error)]
pub enum OutOfReach {
    #[error("{} is among broker's own files, which no grant reaches: grant another folder", .0.display())]
    Private(PathBuf),
    #[error("{} holds a program that broker or a server runs, so it can't be granted for writing: grant it for reading, or keep the data elsewhere", .0.display())]
    Program(PathBuf),
}

/// All that grants leave out.
pub struct Fence {
    /// broker's own files: out of every grant.
    private: BTreeSet<PathBuf>,
    /// Programs and service definitions: out of every write grant.
    fixed: BTreeSet<PathBuf>,
    homes: BTreeSet<PathBuf>,
}

impl Fence {
    /// `programs` are the files and folders that rules run code from.
    pub fn new(site: &Site, programs: impl IntoIterator<Item = PathBuf>) -> Self {
        let own_homes = stops(
            [Some(site.account.home.clone()), env::home_dir()]
                .into_iter()
                .flatten(),
        );
        let others = ["/home", "/Users"]
            .iter()
            .flat_map(|folder| children(Path::new(folder)));
        let mut homes = stops(others.chain(["/root".into(), "/var/root".into()]));
        homes.extend(own_homes);
        // Some service accounts have `/` for a home.
        homes.retain(|home| home.parent().is_some() && home.is_dir() && !home.is_symlink());

        let mut private = vec![site.homes()];
        private.extend(site.private.iter().cloned());
        for places in [
            site.places.clone(),
            Places::in_home(&site.account.home),
            Places::system(),
        ] {
            private.extend(places.private().map(Path::to_owned));
            private.extend([places.policy(), places.credential(), places.network()]);
        }

        let own = env::current_exe().unwrap_or_default();
        let binaries =
            ["broker", "broker-spawner", "broker-tunneld"].map(|name| own.with_file_name(name));
        let units = [
            ".config/systemd",
            ".local/share/systemd",
            "Library/LaunchAgents",
        ]
        .map(|folder| site.account.home.join(folder));
        let system =
            ["/etc/systemd", "/usr/lib/systemd", "/Library/LaunchDaemons"].map(PathBuf::from);
        let fixed = programs
            .into_iter()
            .chain(binaries)
            .chain(units)
            .chain(system);

        Self {
            private: stops(private),
            fixed: stops(fixed),
            homes,
        }
    }

    pub fn readable(&self, path: &Path) -> Result<Area, OutOfReach> {
        let root = Route::to(path).real;
        if self.private.iter().any(|private| root.starts_with(private)) {
            return Err(OutOfReach::Private(path.into()));
        }
        let homes = self
            .homes
            .iter()
            .filter(|home| home.starts_with(&root))
            .cloned()
            .collect();
        let mut area = Area {
            root,
            except: Vec::new(),
            homes,
        };
        let linked = stops(area.homes.iter().flat_map(|home| hidden_links(home)));
        area.leave_out(self.private.iter().chain(&linked));
        Ok(area)
    }

    pub fn writable(&self, path: &Path) -> Result<Area, OutOfReach> {
        let mut area = self.readable(path)?;
        if area
            .root
            .ancestors()
            .any(|folder| self.fixed.contains(folder))
        {
            return Err(OutOfReach::Program(path.into()));
        }
        area.leave_out(below(&self.fixed, &area.root));
        Ok(area)
    }

    /// A folder that every server may read. Only broker's own files are taken out of it.
    pub fn system(&self, path: &Path) -> Area {
        let mut area = Area::whole(path);
        area.leave_out(&self.private);
        area
    }
}

/// The links among a home's hidden entries. Dotfile managers link `~/.bashrc`, `~/.config/git`, or one
/// file at a time, as far down as `~/.config/systemd/user/x.service`.
fn hidden_links(home: &Path) -> Vec<PathBuf> {
    let depth = |entry: &Path| if entry.ends_with(".config") { 3 } else { 1 };
    let hidden = children(home)
        .into_iter()
        .filter(|entry| is_hidden(home, entry))
        .chain([home.join(".local/bin")]);
    let (mut open, mut links): (Vec<_>, _) = (
        hidden.map(|entry| (depth(&entry), entry)).collect(),
        Vec::new(),
    );
    while let Some((depth, entry)) = open.pop() {
        if depth > 0 {
            open.extend(children(&entry).into_iter().map(|child| (depth - 1, child)));
        }
        links.extend(entry.is_symlink().then_some(entry));
    }
    links
}

/// Those of `paths` that are `root` or lie in it. Paths sort by component, so these stand together.
pub(crate) fn below<'a>(
    paths: &'a BTreeSet<PathBuf>,
    root: &Path,
) -> impl Iterator<Item = &'a PathBuf> + use<'a> {
    let root = root.to_owned();
    paths
        .range(root.clone()..)
        .take_while(move |path| path.starts_with(&root))
}

/// The ends of `paths`, and every link on the way to them.
pub(crate) fn stops(paths: impl IntoIterator<Item = PathBuf>) -> BTreeSet<PathBuf> {
    let distinct: BTreeSet<_> = paths
        .into_iter()
        .filter(|path| path.is_absolute())
        .collect();
    distinct
        .iter()
        .flat_map(|path| Route::to(path).stops())
        .collect()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;
    use crate::Account;

    #[test]
    fn a_home_grant_leaves_out_hidden_entries_what_they_link_to_and_programs() {
        let folder = tempfile::tempdir().unwrap();
        let home = folder.path().canonicalize().unwrap();
        for name in [
            ".ssh",
            ".config/fish",
            "bin",
            "notes/.git",
            "dotfiles/vim",
            "tools/run",
        ] {
            fs::create_dir_all(home.join(name)).unwrap();
        }
        for name in ["dotfiles/bashrc", "dotfiles/fish", ".ssh/key", "todo"] {
            fs::write(home.join(name), "").unwrap();
        }
        symlink("dotfiles/bashrc", home.join(".bashrc")).unwrap();
        symlink("../../dotfiles/fish", home.join(".config/fish/config.fish")).unwrap();
        symlink(".ssh", home.join("keys")).unwrap();
        fs::hard_link(home.join(".ssh/key"), home.join("key")).unwrap();
        let account = Account {
            name: "a".into(),
            uid: 1,
            gid: 1,
            home: home.clone(),
        };
        let fence = Fence::new(
            &Site::new(Places::in_home(&home), account, Default::default()),
            [home.join("tools/run")],
        );

        let names = |area: Area| BTreeSet::from_iter(area.entries());
        let paths = |names: &[&str]| {
            names
                .iter()
                .map(|name| home.join(name))
                .collect::<BTreeSet<_>>()
        };
        assert_eq!(
            names(fence.writable(&home).unwrap()),
            paths(&["dotfiles/vim", "notes", "todo"])
        );
        assert_eq!(
            names(fence.readable(&home).unwrap()),
            paths(&["dotfiles/vim", "notes", "todo", "tools"])
        );
        assert_eq!(
            names(fence.readable(&home.join(".ssh")).unwrap()),
            paths(&[".ssh"])
        );
        assert!(matches!(
            fence.readable(&home.join(".config/broker/policy.toml")),
            Err(OutOfReach::Private(_))
        ));
        assert!(matches!(
            fence.writable(&home.join("tools/run")),
            Err(OutOfReach::Program(_))
        ));
    }
}
