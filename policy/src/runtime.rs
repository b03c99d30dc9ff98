//! How runtimes and package managers lay out their files around a program.

use std::path::{Path, PathBuf};

use crate::python;

/// A folder with one of these in it is the top of a project.
const PROJECT_FILES: [&str; 5] = [
    "package.json",
    "pyproject.toml",
    "deno.json",
    "deno.jsonc",
    "Gemfile",
];
/// Homebrew links its packages to each other across its whole prefix.
const HOMEBREW: [&str; 7] = [
    "Cellar",
    "opt",
    "lib",
    "bin",
    "share",
    "etc/openssl@3",
    "etc/ca-certificates",
];
/// Beside the `shims` folder of a version manager such as pyenv.
const BESIDE_SHIMS: [&str; 7] = [
    "bin", "libexec", "plugins", "pyenv.d", "rbenv.d", "versions", "version",
];
/// Beside a runtime's `bin`. The prefix is not taken whole, since `~/.cargo/credentials.toml`, for
/// one, is no part of a runtime.
const BESIDE_BIN: [&str; 7] = [
    "lib",
    "lib64",
    "libexec",
    "include",
    "ssl",
    "conf",
    "pyvenv.cfg",
];

/// What the programs in one `bin` or `shims` folder load code from.
#[derive(Default)]
pub struct Installation {
    pub code: Vec<PathBuf>,
    pub projects: Vec<PathBuf>,
}

pub fn is_project(folder: &Path) -> bool {
    PROJECT_FILES.iter().any(|name| folder.join(name).exists())
}

/// The packages that `file` can import by where it lies. Node looks in every `node_modules` above it.
pub fn packages_above(file: &Path) -> Vec<PathBuf> {
    let mut packages = Vec::new();
    for folder in file.ancestors().skip(1) {
        packages.extend(existing(folder, &["node_modules"]));
        // pnpm's packages link to each other across one folder, in its store or in a project.
        let is_in_store = folder
            .ancestors()
            .nth(2)
            .is_some_and(|top| top.ends_with("store"));
        if folder.ends_with(".pnpm") || (folder.ends_with("links") && is_in_store) {
            packages.push(folder.into());
        }
        if folder.join("Cellar").is_dir() {
            packages.extend(existing(folder, &HOMEBREW));
        }
    }
    packages
}

/// The installation that `folder` holds the programs of, if it looks like such a folder.
pub fn installation(folder: &Path, home: &Path) -> Option<Installation> {
    let prefix = folder.parent()?;
    let mut installation = Installation::default();
    if folder.ends_with("shims") {
        installation.code = existing(prefix, &BESIDE_SHIMS);
        return Some(installation);
    }
    // The `bin` of an npm package belongs to that package, which `packages_above` has found.
    if !folder.ends_with("bin")
        || folder
            .ancestors()
            .any(|above| above.ends_with("node_modules"))
    {
        return None;
    }
    // Beside `~/bin` are the user's own files, and `~/.local/share` is every application's data.
    if prefix != home {
        installation.code = existing(prefix, &BESIDE_BIN);
        if !prefix.ends_with(".local") {
            installation.code.extend(existing(prefix, &["share"]));
        }
    }
    if is_virtualenv(prefix) {
        add_virtualenv(&mut installation, prefix);
    }
    Some(installation)
}

pub fn is_virtualenv(folder: &Path) -> bool {
    folder.join("pyvenv.cfg").is_file()
}

fn add_virtualenv(installation: &mut Installation, prefix: &Path) {
    // A virtualenv that was made with `--copies` has no link to the Python that it came from.
    if let Some(base) = python::base_of(prefix).as_deref().and_then(Path::parent) {
        installation.code.extend(existing(base, &["lib", "lib64"]));
    }
    if let Some(project) = prefix.parent().filter(|folder| is_project(folder)) {
        installation.projects.push(project.into());
    }
    installation
        .projects
        .extend(python::editable_projects(prefix));
}

fn existing(folder: &Path, names: &[&str]) -> Vec<PathBuf> {
    let paths = names.iter().map(|name| folder.join(name));
    paths.filter(|path| path.exists()).collect()
}
