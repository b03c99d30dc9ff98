//! Which paths the tools may touch. A [`Target`] is the only way to one, and only this module makes it.
//!
//! What a grant leaves out is decided as for any server, by the policy's [`Fence`].

mod target;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use broker_disk::{Places, paths};
use broker_policy::{Excluded, Exclusions, Machine};
use broker_sandbox::{Account, Area};
use broker_text::shell_word;
use rustix::fs::{StatFs, statfs};
pub use target::Target;

use crate::program;

pub struct Reach {
    machine: Machine,
    read: Vec<PathBuf>,
    write: Vec<PathBuf>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    /// As `Read`, but a link at the end of the path is itself the target.
    Inspect,
    Write,
}

/// Under these, macOS offers every file a second time, by no link that could be resolved.
const SECOND_NAMES: &[&str] = if cfg!(target_os = "macos") {
    &["/System/Volumes", "/.vol", "/.nofollow", "/.resolve"]
} else {
    &[]
};

type Grant = fn(&Exclusions, &Path) -> Result<Area, Excluded>;

impl Reach {
    pub fn new(account: Account, read: &[PathBuf], write: &[PathBuf]) -> Result<Self> {
        let places = Places::from_env().unwrap_or_else(|_| Places::in_home(&account.home));
        let machine = Machine::new(places, account, Default::default());
        let checked = |flag: &str, paths: &[PathBuf], grant: Grant| {
            let real = |path: &PathBuf| -> Result<_> {
                let path = expand(path, &machine.account.home);
                Ok(grant(&fence(&machine), &fs::canonicalize(path)?)?.root)
            };
            let each = paths
                .iter()
                .map(|path| real(path).with_context(|| format!("{flag} {}", path.display())));
            each.collect::<Result<Vec<_>>>()
        };
        let (read, write) = (
            checked("--read", read, Exclusions::readable)?,
            checked("--write", write, Exclusions::writable)?,
        );
        Ok(Self {
            machine,
            read,
            write,
        })
    }

    pub fn is_read_only(&self) -> bool {
        self.write.is_empty()
    }

    pub fn target(&self, path: &str, access: Access) -> Result<Target> {
        let real = as_spelled_on_disk(self.resolve(path, access)?);
        // Made for each call, since dot-entries and their links come and go.
        let fence = fence(&self.machine);
        let (flag, grant): (_, Grant) = match access {
            Access::Write => ("--write", Exclusions::writable),
            _ => ("--read", Exclusions::readable),
        };
        let bounds = self.bounds(&fence, access);
        if bounds.hides(&real) {
            ensure!(
                grant(&fence, &real).is_ok(),
                "{path} is out of reach: it is among broker's own files, the service definitions or the programs on PATH"
            );
            // The advice for a hidden path must not depend on how much of it exists.
            let is_hidden = bounds.0.iter().any(|area| real.starts_with(&area.root))
                || self.bounds(&fence, Access::Read).hides(&real);
            let (why, needed) = match is_hidden {
                true => (
                    "the home folder's dot-entries, what they link to, bin and Library are hidden",
                    &*real,
                ),
                // A flag can name only what exists.
                false => ("it is in no --write folder", nearest_existing(&real)),
            };
            let needed = needed.to_string_lossy();
            bail!(
                "{path} is out of reach: {why}. To open it, start `broker stdio` with {flag} {}",
                shell_word(&needed)
            );
        }
        match access {
            Access::Write => ensure!(
                !in_procfs(&real) && !real.starts_with("/sys"),
                "{path} is the kernel's: change settings with kernel/system-control"
            ),
            _ => ensure!(
                !((real.ends_with("environ") || real.ends_with("mem")) && in_procfs(&real)),
                "{path} can hold secrets: process://PID/environ gives an environment with them masked"
            ),
        }
        Ok(Target::new(real, bounds, access))
    }

    fn bounds(&self, fence: &Exclusions, access: Access) -> Bounds {
        let everything = [PathBuf::from("/")];
        let (grant, roots): (Grant, &[&[PathBuf]]) = match access {
            Access::Write => (Exclusions::writable, &[&self.write]),
            _ => (
                Exclusions::readable,
                &[&everything, &self.read, &self.write],
            ),
        };
        // A root that has become a link since it was granted is no longer what was meant.
        let area = |root: &PathBuf| {
            let mut area = grant(fence, root).ok().filter(|area| area.root == *root)?;
            area.except.extend(
                SECOND_NAMES
                    .iter()
                    .map(PathBuf::from)
                    .filter(|name| name.starts_with(root)),
            );
            Some(area)
        };
        Bounds(roots.iter().copied().flatten().filter_map(area).collect())
    }

    fn resolve(&self, path: &str, access: Access) -> Result<PathBuf> {
        let home = &self.machine.account.home;
        ensure!(
            path.starts_with('/'),
            "{path:?} is not an absolute path. The home folder is {}",
            home.display()
        );
        ensure!(path.len() <= 4096, "a path may be 4096 bytes at most");
        let real = |path| paths::resolve(path, home).context("the path has a loop of links in it");
        match path
            .rsplit_once('/')
            .filter(|(_, name)| access == Access::Inspect && !["", ".", ".."].contains(name))
        {
            Some((_, name)) => Ok(real(&path[..path.len() - name.len()])?.join(name)),
            None => real(path),
        }
    }
}

/// For a path in a flag: a client's settings file has no shell to expand a tilde.
pub fn expand(path: &Path, home: &Path) -> PathBuf {
    path.to_str()
        .map_or_else(|| path.into(), |path| paths::expand(path, home))
}

/// Tools run programs, so a file written where they look for one would be a way to run anything.
fn fence(machine: &Machine) -> Exclusions {
    Exclusions::new(machine, program::folders())
}

/// `path`, or else the closest folder above it that exists.
fn nearest_existing(path: &Path) -> &Path {
    path.ancestors()
        .find(|path| path.symlink_metadata().is_ok())
        .unwrap_or(path)
}

/// Containers and chroots often have it mounted a second time, as at `/host/proc`.
fn in_procfs(path: &Path) -> bool {
    const PROC_SUPER_MAGIC: u16 = 0x9fa0;
    let is_procfs = |found: StatFs| u16::try_from(found.f_type) == Ok(PROC_SUPER_MAGIC);
    path.starts_with("/proc") || statfs(nearest_existing(path)).is_ok_and(is_procfs)
}

/// Where a file system ignores case, `/users/ME` must be judged as `/Users/me`.
fn as_spelled_on_disk(path: PathBuf) -> PathBuf {
    let respelled = |known: &Path| {
        let mut whole = fs::canonicalize(known).ok()?;
        whole.extend(path.strip_prefix(known).ok()?);
        Some(whole)
    };
    path.ancestors()
        .filter(|known| !known.is_symlink())
        .find_map(respelled)
        .unwrap_or(path)
}

/// All that one call may reach.
pub struct Bounds(Vec<Area>);

impl Bounds {
    pub fn hides(&self, path: &Path) -> bool {
        !self.0.iter().any(|area| area.covers(path))
    }

    /// Whether something hidden lies below `folder`. Whoever can write the folder can replace that.
    pub fn shelters(&self, folder: &Path) -> bool {
        !self
            .0
            .iter()
            .any(|area| area.covers(folder) && !area.is_split_at(folder))
    }
}
