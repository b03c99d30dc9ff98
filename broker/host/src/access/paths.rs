//! Finding out which file a path really names.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use broker_disk::paths;
use rustix::fs::{StatFs, statfs};

use super::bounds::Access;

/// For a path in a flag: a client's settings file has no shell to expand a tilde.
pub fn expand_tilde(path: &Path, home: &Path) -> PathBuf {
    path.to_str()
        .map_or_else(|| path.into(), |path| paths::expand(path, home))
}

/// A caller's `path` without links, `.` or `..`. The file need not exist.
pub fn resolve(path: &str, access: Access, home: &Path) -> Result<PathBuf> {
    ensure!(
        path.starts_with('/'),
        "{path:?} is not an absolute path. The home folder is {}",
        home.display()
    );
    ensure!(path.len() <= 4096, "a path may be 4096 bytes at most");
    let follow = |path| paths::resolve(path, home).context("the path has a loop of links in it");
    let real = match path.rsplit_once('/') {
        Some((_, name)) if access == Access::Inspect && !["", ".", ".."].contains(&name) => {
            let folder = &path[..path.len() - name.len()];
            follow(folder)?.join(name)
        }
        _ => follow(path)?,
    };
    Ok(as_spelled_on_disk(real))
}

/// `path`, or else the closest folder above it that exists.
pub fn nearest_existing(path: &Path) -> &Path {
    path.ancestors()
        .find(|path| path.symlink_metadata().is_ok())
        .unwrap_or(path)
}

/// Whether `path` is in the proc file system. Containers and chroots often have that mounted a
/// second time, as at `/host/proc`, so the name alone doesn't tell.
pub fn is_in_procfs(path: &Path) -> bool {
    const PROC_SUPER_MAGIC: u16 = 0x9fa0;
    let is_procfs = |found: StatFs| u16::try_from(found.f_type) == Ok(PROC_SUPER_MAGIC);
    path.starts_with("/proc") || statfs(nearest_existing(path)).is_ok_and(is_procfs)
}

/// Where a file system ignores case, `/users/ME` must be checked as `/Users/me`.
fn as_spelled_on_disk(path: PathBuf) -> PathBuf {
    let respell_from = |existing: &Path| {
        let mut whole = fs::canonicalize(existing).ok()?;
        whole.extend(path.strip_prefix(existing).ok()?);
        Some(whole)
    };
    path.ancestors()
        .filter(|above| !above.is_symlink())
        .find_map(respell_from)
        .unwrap_or(path)
}
