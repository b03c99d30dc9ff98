//! What no grant reaches, even when it names a folder above it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{env, fs};

use broker_disk::Places;
use broker_disk::paths::{self, ResolvedPath, children};
use broker_sandbox::{Area, is_hidden_in_home};

use crate::Machine;

const OWN_PROGRAMS: [&str; 3] = ["broker", "broker-spawner", "broker-tunneld"];
/// Where service managers look for what to run, in the user's home and on the system.
const USER_SERVICES: [&str; 3] = [
    ".config/systemd",
    ".local/share/systemd",
    "Library/LaunchAgents",
];
const SYSTEM_SERVICES: [&str; 3] = ["/etc/systemd", "/usr/lib/systemd", "/Library/LaunchDaemons"];
/// On macOS these belong to the user, and hold the data and the passwords of Homebrew's databases.
const HOMEBREW_DATA: [&str; 4] = [
    "/opt/homebrew/var",
    "/opt/homebrew/etc",
    "/usr/local/var",
    "/usr/local/etc",
];

/// A grant whose whole target is excluded.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Excluded {
    #[error("{} is among broker's own files, which no grant reaches: grant another folder", .0.display())]
    Private(PathBuf),
    #[error("{} holds a program that broker or a server runs, so it can't be granted for writing: grant it for reading, or keep the data elsewhere. If it is a server's own source, see --editable", .0.display())]
    Program(PathBuf),
}

/// Turns a granted path into an [`Area`] with a hole for each thing that it must not reach.
///
/// Each set holds the links that lead to a path as well as the path, because replacing a link is
/// as good as replacing its target.
pub struct Exclusions {
    /// broker's own files and the servers' homes: left out of every grant.
    private: BTreeSet<PathBuf>,
    /// Programs and service definitions: left out of every write grant.
    read_only: Vec<PathBuf>,
    /// Where those lead, which is looked up only if there is a write grant.
    read_only_with_links: OnceLock<BTreeSet<PathBuf>>,
    /// Users' home folders, whose hidden entries are left out of a grant at or above them.
    homes: BTreeSet<PathBuf>,
}

impl Exclusions {
    /// `programs` are the files and folders that rules run code from.
    pub fn new(machine: &Machine, programs: impl IntoIterator<Item = PathBuf>) -> Self {
        let home = &machine.account.home;
        let mut homes = vec![home.clone(), "/root".into(), "/var/root".into()];
        homes.extend(env::home_dir());
        homes.extend(children(Path::new("/home")));
        homes.extend(children(Path::new("/Users")));
        let mut homes = with_links(homes);
        // Some service accounts have `/` for a home.
        homes.retain(|home| home.parent().is_some() && home.is_dir() && !home.is_symlink());

        let mut private = vec![machine.homes()];
        private.extend(machine.private.iter().cloned());
        // Another installation's token is no less secret than this one's.
        for places in [
            machine.places.clone(),
            Places::in_home(home),
            Places::system(),
        ] {
            private.extend(places.private().map(Path::to_owned));
            // These three may be links into a folder of dotfiles.
            private.extend([places.policy(), places.credential(), places.network()]);
        }

        let own_program = env::current_exe().unwrap_or_default();
        let mut read_only = Vec::from_iter(programs);
        read_only.extend(OWN_PROGRAMS.map(|name| own_program.with_file_name(name)));
        read_only.extend(USER_SERVICES.map(|folder| home.join(folder)));
        read_only.extend(SYSTEM_SERVICES.map(PathBuf::from));

        Self {
            private: with_links(private),
            read_only,
            read_only_with_links: OnceLock::new(),
            homes,
        }
    }

    /// What a grant to read `path` covers.
    pub fn readable(&self, path: &Path) -> Result<Area, Excluded> {
        let root = paths::real(path);
        if self.private.iter().any(|private| root.starts_with(private)) {
            return Err(Excluded::Private(path.into()));
        }
        let homes = below(&self.homes, &root).cloned().collect();
        let mut area = Area {
            root,
            except: Vec::new(),
            homes,
            projects: Vec::new(),
        };
        let dotfiles = with_links(area.homes.iter().flat_map(|home| hidden_links(home)));
        area.leave_out(self.private.iter().chain(&dotfiles));
        Ok(area)
    }

    /// What a grant to write `path` covers.
    pub fn writable(&self, path: &Path) -> Result<Area, Excluded> {
        let mut area = self.readable(path)?;
        let read_only = self
            .read_only_with_links
            .get_or_init(|| with_links(self.read_only.clone()));
        if area
            .root
            .ancestors()
            .any(|folder| read_only.contains(folder))
        {
            return Err(Excluded::Program(path.into()));
        }
        area.leave_out(below(read_only, &area.root));
        Ok(area)
    }

    /// A folder that every server may read. broker's own files and Homebrew's data are taken out.
    pub fn system(&self, path: &Path) -> Area {
        let mut area = Area::whole(path);
        area.leave_out(&self.private);
        if cfg!(target_os = "macos") {
            area.leave_out(&HOMEBREW_DATA.map(PathBuf::from));
        }
        area
    }
}

/// The links among a home's hidden entries, whose targets must be hidden too.
///
/// Dotfile managers link `~/.bashrc`, `~/.config/git`, or one file at a time, as far down as
/// `~/.config/systemd/user/x.service`. Searching deeper would mean reading every cache.
fn hidden_links(home: &Path) -> Vec<PathBuf> {
    let mut hidden = children(home);
    hidden.retain(|entry| is_hidden_in_home(home, entry));
    hidden.push(home.join(".local/bin"));
    let mut links = Vec::new();
    for entry in hidden {
        let depth = if entry.ends_with(".config") { 3 } else { 1 };
        find_links_below(&entry, depth, &mut links);
        if entry.is_symlink() {
            links.push(entry);
        }
    }
    links
}

/// The host tools do this for each call, in folders of thousands of files. So it takes each entry's type
/// from the listing, and makes no system call for a file.
fn find_links_below(folder: &Path, depth: u8, links: &mut Vec<PathBuf>) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let Ok(kind) = entry.file_type() else {
            continue;
        };
        if depth > 1 && (kind.is_dir() || kind.is_symlink()) {
            find_links_below(&entry.path(), depth - 1, links);
        }
        if kind.is_symlink() {
            links.push(entry.path());
        }
    }
}

/// Those of `paths` that are `root` or lie in it. Paths sort by component, so these are adjacent.
pub(crate) fn below<'a>(
    paths: &'a BTreeSet<PathBuf>,
    root: &Path,
) -> impl Iterator<Item = &'a PathBuf> + use<'a> {
    let root = root.to_owned();
    paths
        .range(root.clone()..)
        .take_while(move |path| path.starts_with(&root))
}

/// Where each of `paths` leads, and every link on the way there.
pub(crate) fn with_links(paths: impl IntoIterator<Item = PathBuf>) -> BTreeSet<PathBuf> {
    let distinct: BTreeSet<_> = paths
        .into_iter()
        .filter(|path| path.is_absolute())
        .collect();
    distinct
        .iter()
        .flat_map(|path| ResolvedPath::of(path).links_and_target())
        .collect()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;
    use broker_sandbox::Account;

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
        let exclusions = Exclusions::new(
            &Machine::new(Places::in_home(&home), account, Default::default()),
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
            names(exclusions.writable(&home).unwrap()),
            paths(&["dotfiles/vim", "notes", "todo"])
        );
        assert_eq!(
            names(exclusions.readable(&home).unwrap()),
            paths(&["dotfiles/vim", "notes", "todo", "tools"])
        );
        assert_eq!(
            names(exclusions.readable(&home.join(".ssh")).unwrap()),
            paths(&[".ssh"])
        );
        assert!(matches!(
            exclusions.readable(&home.join(".config/broker/policy.toml")),
            Err(Excluded::Private(_))
        ));
        assert!(matches!(
            exclusions.writable(&home.join("tools/run")),
            Err(Excluded::Program(_))
        ));
    }
}
