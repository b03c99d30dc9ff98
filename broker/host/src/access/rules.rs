//! Deciding whether a call may use a path.
//!
//! The policy's [`Exclusions`] decide what `--read` and `--write` leave out, as they do for a
//! server's grant. The content of the files that such a grant protects, like `.envrc`, can't be changed either.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use broker_disk::Places;
use broker_policy::{Excluded, Exclusions, Machine};
use broker_sandbox::protected::GIT;
use broker_sandbox::protected::names::{is_protected, is_same};
use broker_sandbox::protected::repositories::{is_git_setting, would_make_repository};
use broker_sandbox::{Account, Area};
use broker_text::shell_word;

use super::bounds::{Access, Bounds};
use super::paths::{expand_tilde, is_in_procfs, nearest_existing, resolve};
use super::target::Target;
use crate::search_path;

/// Under these folders macOS offers every file a second time, without a link that could be resolved.
const ALIAS_FOLDERS: &[&str] = if cfg!(target_os = "macos") {
    &["/System/Volumes", "/.vol", "/.nofollow", "/.resolve"]
} else {
    &[]
};

/// What the command line opened to the file tools.
pub struct FileAccess {
    machine: Machine,
    /// The real paths of `--read`.
    read: Vec<PathBuf>,
    /// The real paths of `--write`.
    write: Vec<PathBuf>,
}

impl FileAccess {
    /// Fails if a path doesn't exist, or is one that nothing may be granted.
    pub fn new(account: Account, read: &[PathBuf], write: &[PathBuf]) -> Result<Self> {
        let places = Places::from_env().unwrap_or_else(|_| Places::in_home(&account.home));
        let machine = Machine::new(places, account, Default::default());
        Ok(Self {
            read: real_roots(read, Access::Read, &machine)?,
            write: real_roots(write, Access::Write, &machine)?,
            machine,
        })
    }

    pub fn is_read_only(&self) -> bool {
        self.write.is_empty()
    }

    /// Checks a caller's `path`. An error says which flag would open it, if any would.
    pub fn target(&self, path: &str, access: Access) -> Result<Target> {
        let real = resolve(path, access, &self.machine.account.home)?;
        // Made for each call, since dot-entries and their links come and go.
        let exclusions = exclusions(&self.machine);
        let bounds = self.bounds(&exclusions, access);
        if bounds.hides(&real) {
            return Err(self.refusal(path, &real, &bounds, &exclusions));
        }
        if access == Access::Write {
            ensure!(
                !is_in_procfs(&real) && !real.starts_with("/sys"),
                "{path} is the kernel's: change settings with kernel_system-control"
            );
        } else if real.ends_with("environ") || real.ends_with("mem") {
            ensure!(
                !is_in_procfs(&real),
                "{path} can hold secrets: process://PID/environ gives an environment with them masked"
            );
        }
        Ok(Target::new(real, bounds))
    }

    /// Fails if the file at `target` is one that the owner's tools run unasked, and no `--write` names it.
    pub fn check_editable(&self, target: &Target) -> Result<()> {
        let path = target.path();
        let roots = self.write.iter().filter(|root| path.starts_with(root));
        let Some(root) = roots.max() else {
            return Ok(());
        };
        let mut entry = root.clone();
        for name in path.iter().skip(root.iter().count()) {
            let is_refused = is_protected(name)
                || is_same(name, GIT)
                || is_git_setting(&entry, name)
                || would_make_repository(&entry, name);
            entry.push(name);
            ensure!(
                !is_refused,
                "{target} is out of reach: your own tools run what it says, unasked. To open it, start \
                 `broker stdio` with --write {}",
                shell_word(&entry.to_string_lossy())
            );
        }
        Ok(())
    }

    fn bounds(&self, exclusions: &Exclusions, access: Access) -> Bounds {
        let everything = [PathBuf::from("/")];
        let roots: &[&[PathBuf]] = match access {
            Access::Write => &[&self.write],
            Access::Read | Access::Inspect => &[&everything, &self.read, &self.write],
        };
        let area_at = |root: &PathBuf| {
            let mut area = area(exclusions, root, access).ok()?;
            // A root that has been replaced by a link since the start is not what was granted.
            if area.root != *root {
                return None;
            }
            let aliases = ALIAS_FOLDERS.iter().map(PathBuf::from);
            area.except
                .extend(aliases.filter(|alias| alias.starts_with(root)));
            Some(area)
        };
        let areas = roots
            .iter()
            .copied()
            .flatten()
            .filter_map(area_at)
            .collect();
        Bounds { areas, access }
    }

    /// Explains why `path`, which resolves to `real`, is outside `bounds`.
    fn refusal(
        &self,
        path: &str,
        real: &Path,
        bounds: &Bounds,
        exclusions: &Exclusions,
    ) -> anyhow::Error {
        if area(exclusions, real, bounds.access).is_err() {
            return anyhow!(
                "{path} is out of reach: it is among broker's own files, the service definitions or the programs on PATH"
            );
        }
        let is_hidden = bounds.areas.iter().any(|area| real.starts_with(&area.root))
            || self.bounds(exclusions, Access::Read).hides(real);
        // A flag can name only what exists, so the advice names the nearest folder that does. For a
        // hidden path, that would tell the caller which hidden files there are.
        let (why, needed) = if is_hidden {
            (
                "the home folder's dot-entries, what they link to, bin and Library are hidden",
                real,
            )
        } else {
            ("it is in no --write folder", nearest_existing(real))
        };
        anyhow!(
            "{path} is out of reach: {why}. To open it, start `broker stdio` with {} {}",
            flag_for(bounds.access),
            shell_word(&needed.to_string_lossy())
        )
    }
}

/// The real paths of a flag's values.
fn real_roots(paths: &[PathBuf], access: Access, machine: &Machine) -> Result<Vec<PathBuf>> {
    let real_root = |path: &Path| -> Result<PathBuf> {
        let path = fs::canonicalize(expand_tilde(path, &machine.account.home))?;
        Ok(area(&exclusions(machine), &path, access)?.root)
    };
    paths
        .iter()
        .map(|path| {
            real_root(path).with_context(|| format!("{} {}", flag_for(access), path.display()))
        })
        .collect()
}

/// Tools run programs, so a file written where they look for one would be a way to run anything.
fn exclusions(machine: &Machine) -> Exclusions {
    Exclusions::new(machine, search_path::folders())
}

/// What a grant of `root` would cover.
fn area(exclusions: &Exclusions, root: &Path, access: Access) -> Result<Area, Excluded> {
    match access {
        Access::Write => exclusions.writable(root),
        Access::Read | Access::Inspect => exclusions.readable(root),
    }
}

fn flag_for(access: Access) -> &'static str {
    match access {
        Access::Write => "--write",
        Access::Read | Access::Inspect => "--read",
    }
}
