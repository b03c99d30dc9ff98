//! The files that decide what may run, kept current.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use broker_policy::files::FileError;
use broker_policy::{Desired, Launch, LaunchError, Planner, Policy, Refusal, Site, decide, network};

use crate::stored::{Guest, Secrets, Store, Stored};

#[derive(Debug, thiserror::Error)]
pub enum Denied {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Unfit(#[from] LaunchError),
}

pub struct Inputs {
    pub site: Site,
    pub store: Store,
    pub policy: Policy,
    secrets: Secrets,
    guest: Option<Guest>,
}

impl Inputs {
    pub fn load(mut site: Site, with_guest: bool) -> Result<Self, FileError> {
        let guest = with_guest.then(|| Guest::load(&site.places.guest())).transpose()?;
        site.secret_in_arguments = guest.as_ref().is_some_and(|guest| !guest.secrets.is_empty());
        let store = Store::load(&site.places.values())?;
        let mut inputs = Self { site, store, policy: Policy::default(), secrets: Secrets::default(), guest };
        inputs.reload().map(|()| inputs)
    }

    /// A file that doesn't parse leaves its last good content in force.
    pub fn reload(&mut self) -> Result<(), FileError> {
        let secrets = Secrets::load(&self.site.places.secrets()).map(|secrets| self.secrets = secrets);
        let network = network::load(&self.site.places).map(|network| self.site.network = network);
        let mut policy = Policy::load(&self.site.places.policy())?;
        policy.servers.extend(self.guest.clone().map(|guest| (guest.name, guest.rule)));
        self.policy = policy;
        secrets.and(network)
    }

    pub fn planner(&self) -> Planner<'_> {
        Planner::new(&self.site, &self.policy)
    }

    /// The only way to a launch. `planner` is called only for a server that is allowed.
    pub fn plan<'a>(
        &self,
        desired: &Desired,
        planner: impl FnOnce() -> &'a Planner<'a>,
    ) -> Result<Launch, Denied> {
        let mut secrets = self.secrets.servers.get(&desired.id).cloned().unwrap_or_default();
        secrets.extend(
            self.guest
                .iter()
                .filter(|guest| guest.name == desired.id)
                .flat_map(|guest| guest.secrets.clone()),
        );
        let allowed = decide(&self.policy, desired, &self.store.get(&desired.id), &secrets, |path| {
            self.site.resolve(path)
        })?;
        Ok(planner().launch(allowed)?)
    }
}

/// Tells whether any of some files has changed, without opening one.
pub struct Marks {
    pub paths: Vec<PathBuf>,
    seen: Vec<Option<(u64, u64, i64, i64)>>,
}

impl Marks {
    pub fn new(paths: Vec<PathBuf>) -> Self {
        let mut marks = Self { paths, seen: Vec::new() };
        marks.changed();
        marks
    }

    pub fn changed(&mut self) -> bool {
        let mark = |path: &Path| {
            fs::metadata(path)
                .ok()
                .map(|about| (about.ino(), about.size(), about.ctime(), about.ctime_nsec()))
        };
        let now: Vec<_> = self.paths.iter().map(|path| mark(path)).collect();
        std::mem::replace(&mut self.seen, now) != self.seen
    }
}
