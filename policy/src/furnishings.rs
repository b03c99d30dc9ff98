//! What a server finds in its private home besides what it has stored. Its keeper puts it there.

use std::path::{Path, PathBuf};

use broker_disk::paths;
use serde::{Deserialize, Serialize};

use crate::{Machine, RelocatedData, Rule};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Furnishings {
    /// Paths relative to a home, outermost first. Each becomes a link from the private home to the
    /// same path in the account's. The empty path stands for the whole home.
    pub links: Vec<PathBuf>,
    /// They go in [`Self::FOLDER`].
    pub files: Vec<GeneratedFile>,
    pub relocated: Option<RelocatedData>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct GeneratedFile {
    pub name: String,
    pub content: Content,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Content {
    Text(String),
    /// These files, one after another. They are read with the server's own rights.
    Joined(Vec<PathBuf>),
}

impl Furnishings {
    /// The folder of a private home that broker writes anew at each start.
    pub const FOLDER: &str = ".broker";
    /// The generated file that holds the owner's settings for git, if there are any.
    pub const GIT_SETTINGS: &str = "gitconfig";
}

/// The links for those of `rule`'s grants, and of `implied`, that are in the account's home.
pub(crate) fn links(rule: &Rule, implied: &[PathBuf], machine: &Machine) -> Vec<PathBuf> {
    let granted = rule.read.iter().chain(&rule.write).chain(&rule.sockets);
    let mut links: Vec<_> = granted
        .map(|path| machine.expand(path))
        .chain(implied.iter().cloned())
        .filter_map(|path| name_in_home(&path, &machine.account.home))
        .collect();
    // With these options Python imports from its working directory, which is the private home. A
    // linked folder could then stand in for a module, and another server may write that folder.
    if rule.args.iter().any(|arg| arg == "-m" || arg == "-c") {
        links.retain(|name| name.as_os_str().as_encoded_bytes().starts_with(b"."));
    }
    links.sort();
    links.dedup();
    links
}

fn name_in_home(path: &Path, home: &Path) -> Option<PathBuf> {
    // Some service accounts have `/` for a home.
    home.parent()?;
    if let Ok(name) = path.strip_prefix(home)
        && !name.iter().any(|part| part == "..")
    {
        return Some(name.into());
    }
    let path = paths::real(path);
    let home = paths::real(home);
    if home.starts_with(&path) {
        return Some(PathBuf::new());
    }
    path.strip_prefix(home).ok().map(Path::to_owned)
}
