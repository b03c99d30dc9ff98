//! Where Python's interpreters and packages are, beyond what lies around a program.

use std::path::{Path, PathBuf};

use broker_disk::files;
use broker_disk::paths::{self, children};

/// Where uv, pyenv, mise and asdf keep a folder for each version.
const MANAGED: [&str; 4] = [
    ".local/share/uv/python",
    ".pyenv/versions",
    ".local/share/mise/installs/python",
    ".asdf/installs/python",
];

/// The `bin` of each Python that a version manager has installed in `home`.
pub fn managed(home: &Path) -> Vec<PathBuf> {
    let versions = MANAGED
        .iter()
        .flat_map(|folder| children(&home.join(folder)));
    let mut folders: Vec<_> = versions.map(|version| version.join("bin")).collect();
    folders.retain(|bin| is_installation(bin));
    folders
}

/// The `bin` of the Python that a virtualenv was made from.
///
/// A server may be able to write its own virtualenv's settings. They count only if they name a real
/// Python, so that it can't have some other folder's `lib` opened to it.
pub fn base_of(virtualenv: &Path) -> Option<PathBuf> {
    let settings = virtualenv.join("pyvenv.cfg");
    // Opening a FIFO would wait for a writer.
    if !settings.is_file() {
        return None;
    }
    let settings = files::read_text(&settings).ok()?;
    let bin = settings
        .lines()
        .find_map(|line| line.strip_prefix("home = "))?;
    let bin = PathBuf::from(bin);
    (bin.is_absolute() && is_installation(&bin)).then_some(bin)
}

/// Whether there is a standard library beside `bin`.
fn is_installation(bin: &Path) -> bool {
    let real = paths::real(bin);
    let mut libraries = children(&real.with_file_name("lib"));
    libraries.extend(children(&real.with_file_name("lib64")));
    bin.ends_with("bin") && libraries.iter().any(|it| it.join("os.py").is_file())
}

/// The `site-packages` folders under a virtualenv, or under `~/.local` for `pip install --user`.
pub fn package_folders(prefix: &Path) -> Vec<PathBuf> {
    let versions = children(&prefix.join("lib")).into_iter();
    let folders = versions.map(|version| version.join("site-packages"));
    folders.filter(|folder| folder.is_dir()).collect()
}

/// An editable install leaves the code in its project, and a `.pth` file that points there.
pub fn editable_projects(prefix: &Path) -> Vec<PathBuf> {
    let mut projects = Vec::new();
    for folder in package_folders(prefix) {
        for file in children(&folder) {
            if file.extension().is_some_and(|ending| ending == "pth") && file.is_file() {
                let text = files::read_text(&file).unwrap_or_default();
                let folders = text.lines().filter(|line| line.starts_with('/'));
                projects.extend(folders.map(PathBuf::from));
            }
        }
    }
    projects
}
