//! The files that decide what may run, kept current.

use std::cell::OnceCell;

use broker_disk::files::FileError;
use broker_disk::stored::{OwnerSecrets, VersionedFile};
use broker_disk::{BackendValues, network};
use broker_ipc::DesiredServer;
use broker_policy::{
    Launch, LaunchError, Machine, Planner, Policy, Refusal, TemporaryRule, decide,
};

#[derive(Debug, thiserror::Error)]
pub enum Denied {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Unfit(#[from] LaunchError),
}

pub struct Inputs {
    pub machine: Machine,
    pub store: BackendValues,
    pub policy: Policy,
    secrets: OwnerSecrets,
    guest: Option<TemporaryRule>,
}

impl Inputs {
    pub fn load(mut machine: Machine, with_guest: bool) -> Result<Self, FileError> {
        let guest = with_guest
            .then(|| TemporaryRule::load(&machine.places.temporary_rule()))
            .transpose()?;
        machine.secret_in_arguments = guest
            .as_ref()
            .is_some_and(|guest| !guest.secrets.is_empty());
        let store = BackendValues::load(&machine.places.values())?;
        let mut inputs = Self {
            machine,
            store,
            policy: Policy::default(),
            secrets: OwnerSecrets::default(),
            guest,
        };
        inputs.reload().map(|()| inputs)
    }

    /// A file that doesn't parse leaves its last good content in force.
    pub fn reload(&mut self) -> Result<(), FileError> {
        let secrets = OwnerSecrets::load(&self.machine.places.secrets())
            .map(|secrets| self.secrets = secrets);
        let network =
            network::load(&self.machine.places).map(|network| self.machine.network = network);
        let mut policy = Policy::load(&self.machine.places.policy())?;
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
    pub fn launch(&self, desired: &DesiredServer) -> Result<Launch, Denied> {
        let Inputs {
            machine,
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
            machine.resolve(path)
        })?;
        Ok(self
            .planner
            .get_or_init(|| Planner::new(machine, policy))
            .launch(allowed)?)
    }
}
