//! What a confined server can reach.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use broker_disk::{Denial, DenialKind, paths};
use serde::{Deserialize, Serialize};

use crate::{Caps, Network};

/// Besides its dot-entries, a home folder has these two that hold credentials or programs.
pub(crate) const HIDDEN_IN_HOME: [&str; 2] = ["Library", "bin"];

/// All that a confined server can reach. The default reaches nothing.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    /// May be read and run.
    pub read: Vec<Area>,
    pub write: Vec<Area>,
    /// The files among `read` that the rule names. They stay readable when their owner replaces them.
    pub named_files: Vec<PathBuf>,
    /// The server's private home, which is among `write`. The owner's tools don't go there, so the
    /// [protected names](crate::protected) are ordinary names in it.
    pub home: Option<PathBuf>,
    /// The account's own home, which the private one stands in for. This grants nothing.
    pub owners_home: Option<PathBuf>,
    /// Where it starts, if not in its home. macOS's `getcwd` has to open that folder, so there the
    /// server may list it. On Linux this grants nothing.
    pub working_dir: Option<PathBuf>,
    pub network: Network,
    /// The Unix sockets that it may connect to, besides its own.
    pub sockets: Vec<PathBuf>,
    pub mode: Mode,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Mode {
    /// Landlock and seccomp alone.
    #[default]
    Basic,
    /// A supervisor answers the calls that those two can't judge. On macOS, Seatbelt judges them.
    Supervised(Caps),
}

impl Grant {
    /// Whether this allows what an earlier grant denied.
    pub fn lifts(&self, denial: &Denial) -> bool {
        let path = Path::new(&denial.subject);
        let covers = |areas: &[Area]| areas.iter().any(|area| area.covers(path));
        let Mode::Supervised(caps) = self.mode else {
            // Without a supervisor nobody would report it again.
            return true;
        };
        match denial.kind {
            DenialKind::Read => covers(&self.read) || covers(&self.write),
            DenialKind::Write => covers(&self.write),
            DenialKind::Protected => self.write.iter().any(|area| area.root.starts_with(path)),
            DenialKind::Socket => self.sockets.iter().any(|granted| path.starts_with(granted)),
            DenialKind::Processes => caps.processes != denial.subject.parse().ok(),
            DenialKind::Host => match (&self.network, denial.subject.parse()) {
                (Network::Hosts { allowed, .. }, Ok(denied)) => {
                    allowed.iter().any(|host| host.includes(&denied))
                }
                (network, _) => *network == Network::Anywhere,
            },
        }
    }
}

/// A file, or a folder with holes in it. Every path here is free of links.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Area {
    pub root: PathBuf,
    /// The holes: each is left out, with all below it.
    pub except: Vec<PathBuf>,
    /// Home folders at or below `root`. Their hidden entries are holes too, whenever they appear.
    pub homes: Vec<PathBuf>,
    /// Those of the holes that are other rules' projects. A supervisor lets the server keep
    /// documents there, since no program loads code from those.
    pub projects: Vec<PathBuf>,
}

impl Area {
    /// Wherever `path` leads, with no holes.
    pub fn whole(path: impl AsRef<Path>) -> Self {
        Self {
            root: paths::real(path.as_ref()),
            except: Vec::new(),
            homes: Vec::new(),
            projects: Vec::new(),
        }
    }

    pub fn covers(&self, path: &Path) -> bool {
        path.starts_with(&self.root)
            && !self.except.iter().any(|hole| path.starts_with(hole))
            && !self.homes.iter().any(|home| is_hidden_in_home(home, path))
    }

    /// Whether `folder` has a hole somewhere below it.
    ///
    /// A Landlock right on a folder holds for all below it, and can't be taken back further down.
    /// Such a folder therefore gets no right itself, and is granted entry by entry. Only a supervisor
    /// can list it, or make and remove entries directly in it.
    pub fn is_split_at(&self, folder: &Path) -> bool {
        let mut holes = self.except.iter().chain(&self.homes);
        holes.any(|hole| hole.starts_with(folder))
    }

    /// Makes holes of those of `holes` that lie inside the area.
    pub fn leave_out<'a>(&mut self, holes: impl IntoIterator<Item = &'a PathBuf>) {
        for hole in holes {
            if *hole != self.root && self.covers(hole) {
                self.except.push(hole.clone());
            }
        }
    }

    /// The files, and the folders without holes, that make up the area now.
    pub fn entries(&self) -> Vec<PathBuf> {
        let mut entries = Vec::new();
        let mut unvisited = vec![self.root.clone()];
        while let Some(path) = unvisited.pop() {
            if self.is_split_at(&path) {
                let children = paths::children(&path).into_iter();
                unvisited.extend(children.filter(|child| self.covers(child) && is_no_link(child)));
            } else {
                entries.push(path);
            }
        }
        entries
    }
}

/// A right on a link, hard or symbolic, would be a right on the file behind it, which may lie in a
/// hole.
fn is_no_link(path: &Path) -> bool {
    fs::symlink_metadata(path)
        .is_ok_and(|metadata| metadata.is_dir() || (metadata.is_file() && metadata.nlink() == 1))
}

/// Whether `path` is, or lies in, one of the entries that a grant of `home` leaves out.
pub fn is_hidden_in_home(home: &Path, path: &Path) -> bool {
    let Some(entry) = path
        .strip_prefix(home)
        .ok()
        .and_then(|rest| rest.iter().next())
    else {
        return false;
    };
    // Case is ignored because macOS's disks ignore it.
    entry.as_encoded_bytes().starts_with(b".")
        || HIDDEN_IN_HOME
            .iter()
            .any(|&name| entry.eq_ignore_ascii_case(name))
}
