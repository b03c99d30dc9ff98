//! Where Python's interpreters and packages are, beyond what lies around a program.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};

use broker_disk::files;
use broker_disk::paths::{self, children};

const MANAGED_BY_UV: &str = ".local/share/uv/python";
/// Where uv, pyenv, mise and asdf keep a folder for each version.
const MANAGED: [&str; 4] = [
    MANAGED_BY_UV,
    ".pyenv/versions",
    ".local/share/mise/installs/python",
    ".asdf/installs/python",
];

/// The `bin` of each Python that a version manager has installed in `home`, the newest first.
pub fn managed(home: &Path) -> Vec<PathBuf> {
    let versions = MANAGED
        .iter()
        .flat_map(|folder| children(&home.join(folder)));
    let mut folders: Vec<_> = versions.map(|version| version.join("bin")).collect();
    folders.retain(|bin| is_installation(bin));
    folders.sort_by_key(|bin| Reverse(version(bin)));
    folders
}

/// uv prefers these to the system's, and the system's to the other managers'.
pub fn is_managed_by_uv(bin: &Path, home: &Path) -> bool {
    bin.starts_with(home.join(MANAGED_BY_UV))
}

/// The first numbers in a name such as `cpython-3.12.1-linux-x86_64-gnu`, of the folder above `bin`.
fn version(bin: &Path) -> Vec<u32> {
    let name = bin.parent().and_then(Path::file_name).unwrap_or_default();
    let name = name.to_string_lossy();
    let numbers = name.split(['-', '.']).filter_map(|part| part.parse().ok());
    numbers.collect()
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
