//! Keeping one process's denials: in its server's log, and in the file that `ctl` reviews.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use broker_disk::stored::VersionedFile;
use broker_disk::{Denial, Denials, Denied, Places, files, log, paths};
use broker_policy::Launch;
use broker_text::name::ServerName;

use crate::journal::Journal;

/// If a process ends later than this after a denial, the denial was probably not the cause.
const BLAME_WINDOW: Duration = Duration::from_secs(10);
/// The most denials of each kind, fresh and standing, that one event tells the backend of.
const MAX_PASSED_ON: usize = 5;
const MAX_REMEMBERED: usize = 1024;
const MAX_SUBJECT_BYTES: usize = 1024;

pub struct DenialLog {
    /// Advice on what has come since it was last taken, each with whether it is routine.
    pub fresh: Vec<(String, bool)>,
    /// Advice on the latest of those in the file that aren't routine.
    pub standing: Vec<String>,
    server: ServerName,
    file: PathBuf,
    log: Journal,
    /// The folders of broker's own, which no grant reaches, and for which none is suggested.
    private: Vec<PathBuf>,
    /// The denials of this process that are already in the file, so that a repeat costs no write.
    saved: BTreeSet<Denial>,
    last: Option<(Denial, Instant)>,
}

impl DenialLog {
    /// Forgets the server's earlier denials that this launch has lifted.
    pub fn open(launch: &Launch, places: &Places, echo: bool) -> Self {
        let homes = launch.home.parent().into_iter();
        let mut denials = Self {
            fresh: Vec::new(),
            standing: Vec::new(),
            server: launch.name.clone(),
            file: places.server_denials(&launch.name),
            log: Journal {
                path: places.server_log(&launch.name),
                echo,
            },
            private: homes.chain(places.private()).map(paths::real).collect(),
            saved: BTreeSet::new(),
            last: None,
        };
        if denials.file.exists() {
            let still_holds = |denied: &Denied| {
                launch
                    .grant
                    .as_ref()
                    .is_some_and(|grant| !grant.lifts(&denied.denial))
            };
            denials.edit(|kept| kept.denied.retain(still_holds));
        }
        denials
    }

    pub fn record(&mut self, denial: Denial, is_routine: bool) {
        let is_private = denial
            .path()
            .is_some_and(|path| self.private.iter().any(|own| path.starts_with(own)));
        if is_private || denial.subject.len() > MAX_SUBJECT_BYTES {
            return;
        }
        if self.saved.len() == MAX_REMEMBERED {
            self.saved.clear();
        }
        if self.saved.insert(denial.clone()) {
            let denied = Denied {
                denial: denial.clone(),
                time: log::now(),
                is_routine,
            };
            if self.edit(|kept| kept.add(denied)) && !is_routine {
                self.log.say(denial.advice(&self.server));
            }
        }
        if !is_routine {
            self.last = Some((denial.clone(), Instant::now()));
        }
        if self.fresh.len() == MAX_PASSED_ON {
            self.fresh.remove(0);
        }
        self.fresh.push((denial.advice(&self.server), is_routine));
    }

    /// Advice on the last denial, if it is recent enough to be why the process has ended.
    pub fn advice_at_end(&self) -> Option<String> {
        let (denial, _) = self
            .last
            .as_ref()
            .filter(|(_, at)| at.elapsed() < BLAME_WINDOW)?;
        Some(denial.advice(&self.server))
    }

    /// A denial that is lost is recorded again at the server's next attempt, so we neither wait for
    /// the disk nor stop at a fault. We lock the file because `broker stdio --server` writes it too.
    fn edit<T>(&mut self, change: impl FnOnce(&mut Denials) -> T) -> T {
        let _lock = files::lock(&self.file);
        let before = Denials::load(&self.file).unwrap_or_default();
        let mut after = before.clone();
        let outcome = change(&mut after);
        if after != before {
            let _ = files::replace_unsynced(&self.file, &after.to_bytes(), 0o600);
        }
        let notable: Vec<_> = after.notable().collect();
        let latest = &notable[notable.len().saturating_sub(MAX_PASSED_ON)..];
        self.standing = latest
            .iter()
            .map(|denial| denial.advice(&self.server))
            .collect();
        outcome
    }
}
