//! The files that decide what may run, as they were last read.

use std::cell::OnceCell;

use broker_disk::files::FileError;
use broker_disk::stored::{OwnerSecrets, VersionedFile};
use broker_disk::{BackendValues, SecretVariables, network, stop_marks};
use broker_ipc::DesiredServer;
use broker_policy::{
    Launch, Machine, Planner, Policy, Rule, TemporaryRule, admitted_names, decide,
};
use broker_text::name::ColleagueId;

use crate::start::StartError;

pub struct Settings {
    pub machine: Machine,
    pub policy: Policy,
    /// Only the spawner changes these, so they are read once.
    pub values: BackendValues,
    secrets: OwnerSecrets,
    temporary: Option<TemporaryRule>,
}

impl Settings {
    pub fn load(machine: Machine, with_temporary_rule: bool) -> Result<Self, FileError> {
        let temporary = with_temporary_rule
            .then(|| TemporaryRule::load(&machine.places.temporary_rule()))
            .transpose()?;
        let mut settings = Self {
            values: BackendValues::load(&machine.places.values())?,
            machine,
            policy: Policy::default(),
            secrets: OwnerSecrets::default(),
            temporary,
        };
        settings.reload()?;
        Ok(settings)
    }

    /// Reads the owner's three files again. One that can't be used leaves its last good content in
    /// force, and doesn't keep the others from being read. The policy can be narrowed even then.
    pub fn reload(&mut self) -> Result<(), FileError> {
        let places = self.machine.places.clone();
        let secrets = OwnerSecrets::load(&places.secrets()).map(|secrets| self.secrets = secrets);
        let network = network::load(&places).map(|network| self.machine.network = network);
        let policy = Policy::load(&places.policy()).map(|policy| self.policy = policy);
        if policy.is_err() {
            self.policy.narrow_to(&places.policy());
        }
        for (name, rule) in &mut self.policy.servers {
            if stop_marks::is_set(&places, name) {
                rule.enabled = Some(false);
            }
        }
        if let Some(TemporaryRule { name, rule, .. }) = self.temporary.clone() {
            self.policy.servers.insert(name, rule);
        }
        policy.and(secrets).and(network)
    }

    /// All that the owner has said of one server.
    pub fn terms_of(&self, name: &str) -> (Option<Rule>, Option<SecretVariables>) {
        let rule = self.policy.servers.get(name);
        (rule.cloned(), self.secrets.servers.get(name).cloned())
    }

    /// The server that was given to `broker up`.
    pub fn temporary_name(&self) -> Option<&str> {
        Some(&self.temporary.as_ref()?.name)
    }

    pub fn batch(&self) -> Batch<'_> {
        Batch {
            settings: self,
            planner: OnceCell::new(),
        }
    }
}

/// Plans any number of launches from one look at the disk.
pub struct Batch<'a> {
    pub settings: &'a Settings,
    /// Made only once some server is allowed, since making it takes that look.
    planner: OnceCell<Planner<'a>>,
}

impl Batch<'_> {
    /// For the server's owner.
    pub fn plan(&self, desired: &DesiredServer) -> Result<Launch, StartError> {
        self.plan_for(desired, None)
    }

    /// The spawner's only way to a launch.
    pub fn plan_for(
        &self,
        desired: &DesiredServer,
        colleague: Option<&ColleagueId>,
    ) -> Result<Launch, StartError> {
        let Settings {
            machine,
            policy,
            values,
            secrets,
            temporary,
        } = self.settings;
        let mut secrets = secrets
            .servers
            .get(&desired.id)
            .cloned()
            .unwrap_or_default();
        let mut values = values.get(&desired.id);
        if let Some(temporary) = temporary.as_ref().filter(|rule| rule.name == desired.id) {
            secrets.extend(temporary.secrets.clone());
            // The values may be of an earlier run, whose rule had other options. Nobody could approve
            // them, since this rule is in no file, so they are left out.
            let admitted = admitted_names(&temporary.rule);
            values.env.retain(|name, _| admitted.contains(name));
            values.args.retain(|name, _| admitted.contains(name));
        }
        let mut allowed = decide(policy, desired, &values, &secrets, |path| {
            machine.resolve(path)
        })?;
        if let Some(colleague) = colleague {
            allowed = allowed.for_colleague(colleague)?;
        }
        let planner = self.planner.get_or_init(|| Planner::new(machine, policy));
        Ok(planner.launch(allowed)?)
    }
}
