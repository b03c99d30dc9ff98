//! One server, which a backend wants in one of two ways: as a [`Pool`] of instances, or as a [`Single`]
//! process. Both have processes only while one backend takes over from another.

use std::time::Instant;

use broker_disk::state::ServerState;
use broker_ipc::{DesiredServer, ProcessId};
use broker_policy::Policy;

use crate::pool::Pool;
use crate::process::Process;
use crate::reconcile::Phase;
use crate::record::Record;
use crate::single::Single;

#[derive(Default)]
pub struct Server {
    pub pool: Pool,
    pub single: Single,
    pub record: Record,
}

impl Server {
    pub fn is_wanted(&self) -> bool {
        self.pool.wanted.is_some() || self.single.slot.wanted.is_some()
    }

    pub fn want_running(&mut self, desired: DesiredServer) {
        self.pool.dismiss();
        self.single.slot.want(desired);
    }

    pub fn want_on_demand(&mut self, desired: DesiredServer) {
        self.single.slot.unwant();
        self.pool.want(desired, Instant::now());
    }

    /// The backend no longer wants it.
    pub fn dismiss(&mut self) {
        self.pool.dismiss();
        self.single.slot.unwant();
        self.record.pending = None;
    }

    /// Ends all its processes for a reason of the device's own.
    pub fn restart(&mut self, reason: &'static str) {
        self.pool.restart(reason, Instant::now());
        self.single.restart(reason);
    }

    /// Ends all its processes, since the backend has changed its values.
    pub fn restart_for_values(&mut self) {
        self.pool.restart("its values changed", Instant::now());
        self.single.slot.restart();
    }

    /// Ends one process that is of no use any more, unless it has ended.
    pub fn replace(&mut self, process: ProcessId, reason: &'static str) {
        self.pool.stop(process, Some(reason));
        let single = &mut self.single;
        if single.process.as_ref().is_some_and(|it| it.id == process)
            && matches!(single.slot.phase, Phase::Running { .. })
        {
            single.restart(reason);
        }
    }

    pub fn processes(&self) -> impl Iterator<Item = &Process> {
        self.single.process.iter().chain(self.pool.processes())
    }

    pub fn processes_mut(&mut self) -> impl Iterator<Item = &mut Process> {
        let single = self.single.process.iter_mut();
        single.chain(self.pool.processes_mut())
    }

    /// Whether nothing is left to remember of it.
    pub fn is_vacant(&self) -> bool {
        !self.is_wanted() && self.single.slot.is_vacant() && self.processes().next().is_none()
    }

    pub fn state(&self, name: &str, policy: &Policy) -> ServerState {
        let confinement = |process: &Process| match &process.launch.grant {
            Some(grant) => broker_sandbox::mechanism(grant.mode),
            None => "none".into(),
        };
        let single = self.single.state().into_iter();
        let instances: Vec<_> = single.chain(self.pool.states()).collect();
        let oldest = instances.first();
        ServerState {
            name: name.into(),
            state: match self.pool.wanted {
                Some(_) => self.pool.activity(&self.record),
                None => self.single.activity(&self.record),
            },
            pid: oldest.map(|instance| instance.pid),
            started_at: oldest.map(|instance| instance.started_at.clone()),
            restarts: self.single.slot.restarts + self.pool.restarts,
            confinement: self.processes().next().map(confinement),
            last_error: self.record.last_error(),
            awaits_approval: self.record.pending.is_some()
                || self.single.withholds_tools()
                || self.pool.withholds_tools(),
            disabled: policy
                .servers
                .get(name)
                .is_some_and(|rule| !rule.is_enabled()),
            instances,
        }
    }
}
