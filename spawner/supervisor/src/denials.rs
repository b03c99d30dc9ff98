//! Reporting denials, at a bounded rate, and telling routine ones from the rest.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use broker_disk::{Denial, DenialKind};
use broker_sandbox::Grant;

/// A server that walks a closed tree would otherwise fill its log. Each kind has this many of its
/// own in a minute, so that such a walk doesn't hide a denied host.
const MAX_OF_A_KIND: usize = 32;
const MINUTE: Duration = Duration::from_secs(60);
/// A denial is reported again, so that each call that fails of it can say why. A loop of them would
/// keep the spawner busy, so a second has at most this many routine repeats, and as many others.
const MAX_REPEATS: usize = 10;

/// Runtimes look for a project in each folder above their code and their working directory.
#[rustfmt::skip]
const PROJECT_FILES: [&str; 17] = [
    "package.json", "node_modules", ".npmrc", "tsconfig.json", "jsconfig.json", "deno.json", "deno.jsonc",
    "bunfig.toml", "pyproject.toml", "uv.toml", ".python-version", ".venv", ".tool-versions", ".editorconfig",
    ".git", ".gitignore", ".env",
];
/// Libraries look in these for a container, for hardware and for name services, and do without.
const SYSTEM_PATHS: [&str; 9] = [
    "/.dockerenv",
    "/run/.containerenv",
    "/dev",
    "/sys",
    "/run/udev",
    "/run/systemd",
    "/run/nscd",
    "/var/cache",
    "/var/lib/sss",
];
const SYSTEM_SOCKETS: [&str; 4] = [
    "/run/dbus",
    "/tmp/.X11-unix",
    "/run/avahi-daemon",
    "/run/cups",
];

pub struct Denials {
    recent: Mutex<Recent>,
    /// The roots of the grant.
    granted: Vec<PathBuf>,
    report: Box<dyn Fn(Denial, bool) + Send + Sync>,
}

#[derive(Default)]
struct Recent {
    /// Those first reported in the last minute, each with whether it is routine.
    reported: BTreeMap<Denial, (Instant, bool)>,
    /// Likewise the repeats in the last second.
    repeats: Vec<(Instant, bool)>,
}

impl Denials {
    pub fn new(grant: &Grant, report: impl Fn(Denial, bool) + Send + Sync + 'static) -> Self {
        let areas = grant.read.iter().chain(&grant.write);
        Self {
            recent: Mutex::default(),
            granted: areas.map(|area| area.root.clone()).collect(),
            report: Box::new(report),
        }
    }

    pub fn report(&self, denial: Denial) {
        let is_routine = self.is_routine(&denial);
        let mut recent = self.recent.lock().unwrap_or_else(PoisonError::into_inner);
        let Recent { reported, repeats } = &mut *recent;
        reported.retain(|_, (at, _)| at.elapsed() < MINUTE);
        repeats.retain(|(at, _)| at.elapsed() < Duration::from_secs(1));
        if reported.contains_key(&denial) {
            if repeats
                .iter()
                .filter(|(_, sort)| *sort == is_routine)
                .count()
                == MAX_REPEATS
            {
                return;
            }
            repeats.push((Instant::now(), is_routine));
        } else {
            let alike = reported
                .iter()
                .filter(|(other, (_, sort))| other.kind == denial.kind && *sort == is_routine);
            if alike.count() == MAX_OF_A_KIND {
                return;
            }
            reported.insert(denial.clone(), (Instant::now(), is_routine));
        }
        (self.report)(denial, is_routine);
    }

    /// Whether runtimes try this unasked, and go on without it.
    fn is_routine(&self, denial: &Denial) -> bool {
        let Some(path) = denial.path() else {
            return false;
        };
        let is_in = |folders: &[&str]| folders.iter().any(|folder| path.starts_with(folder));
        let is_above_grant =
            |folder: &Path| self.granted.iter().any(|root| root.starts_with(folder));
        match denial.kind {
            DenialKind::Read => {
                let is_project_file = path.ancestors().any(|entry| {
                    PROJECT_FILES.iter().any(|name| entry.ends_with(name))
                        && entry.parent().is_some_and(is_above_grant)
                });
                is_in(&SYSTEM_PATHS) || is_above_grant(path) || is_project_file
            }
            // Python saves its bytecode beside its code, and Java its statistics in /tmp.
            DenialKind::Write => {
                let is_cache = path.iter().any(|name| name == "__pycache__");
                is_cache
                    || path == Path::new("/tmp")
                    || path == Path::new("/var/tmp")
                    || is_in(&SYSTEM_PATHS)
            }
            DenialKind::Socket => is_in(&SYSTEM_PATHS) || is_in(&SYSTEM_SOCKETS),
            _ => false,
        }
    }
}
