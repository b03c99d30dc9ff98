//! The files that decide what may run, kept current.

use std::cell::OnceCell;

use broker_policy::files::FileError;
use broker_policy::{
    Desired, Launch, LaunchError, Planner, Policy, Refusal, Site, decide, network,
};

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
        let guest = with_guest
            .then(|| Guest::load(&site.places.guest()))
            .transpose()?;
        site.secret_in_arguments = guest
            .as_ref()
            .is_some_and(|guest| !guest.secrets.is_empty());
        let store = Store::load(&site.places.values())?;
        let mut inputs = Self {
            site,
            store,
            policy: Policy::default(),
            secrets: Secrets::default(),
            guest,
        };
        inputs.reload().map(|()| inputs)
    }

    /// A file that doesn't parse leaves its last good content in force.
    pub fn reload(&mut self) -> Result<(), FileError> {
        let secrets =
            Secrets::load(&self.site.places.secrets()).map(|secrets| self.secrets = secrets);
        let network = network::load(&self.site.places).map(|network| self.site.network = network);
        let mut policy = Policy::load(&self.site.places.policy())?;
        policy
            .servers
            .extend(self.guest.clone().map(|guest| (guest.name, guest.rule)));
        self.policy = policy;
        secrets.and(network)
    }

    pub fn plans(&self) -> Plans<'_> {
        Plans {
            inputs: self,
            planner: OnceCell::new(),
        }
    }
}

/// Any number of launches from one look at the disk, which waits until some server is allowed.
pub struct Plans<'a> {
    pub inputs: &'a Inputs,
    planner: OnceCell<Planner<'a>>,
}

impl Plans<'_> {
    /// The only way to a launch.
    pub fn launch(&self, desired: &Desired) -> Result<Launch, Denied> {
        let Inputs {
            site,
            store,
            policy,
            secrets,
            guest,
        } = self.inputs;
        let mut secrets = secrets
            .servers
            .get(&desired.id)
            .cloned()
            .unwrap_or_default();
        let guest = guest.iter().filter(|guest| guest.name == desired.id);
        secrets.extend(guest.flat_map(|guest| guest.secrets.clone()));
        let allowed = decide(policy, desired, &store.get(&desired.id), &secrets, |path| {
            site.resolve(path)
        })?;
        Ok(self
            .planner
            .get_or_init(|| Planner::new(site, policy))
            .launch(allowed)?)
    }
}
