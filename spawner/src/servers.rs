//! All of the device's servers: hearing from their processes, and having each take its steps.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::time::Instant;

use broker_disk::state::ServerState;
use broker_disk::stored::{Pending, VersionedFile};
use broker_ipc::{Event, ProcessId};
use broker_policy::Policy;
use broker_text::name::ServerName;

use crate::journal::Journal;
use crate::process::Process;
use crate::revisions::Revisions;
use crate::scrubber::Scrubber;
use crate::server::Server;
use crate::settings::Settings;
use crate::turn::Turn;

pub struct Servers {
    pub by_name: BTreeMap<ServerName, Server>,
    /// This field and the next two are described in [`Turn`].
    pub offline_since: Option<Instant>,
    pub outbox: Vec<(Event, Vec<OwnedFd>)>,
    pub has_orphans: bool,
    pub revisions: Revisions,
    journal: Journal,
}

impl Servers {
    pub fn new(settings: &Settings, journal: Journal) -> Self {
        let revisions = Revisions::load(&settings.machine.places.revisions());
        let mut revisions = revisions.unwrap_or_default();
        // Whoever gives a command to `broker up` may have just edited its code.
        if let Some(name) = settings.temporary_name() {
            revisions.renew(name);
        }
        Self {
            by_name: BTreeMap::new(),
            offline_since: Some(Instant::now()),
            outbox: Vec::new(),
            has_orphans: false,
            revisions,
            journal,
        }
    }

    pub fn go_offline(&mut self) {
        self.offline_since.get_or_insert_with(Instant::now);
    }

    /// `None` if that process has ended.
    pub fn process(&mut self, name: &str, id: ProcessId) -> Option<&mut Process> {
        let mut processes = self.by_name.get_mut(name)?.processes_mut();
        processes.find(|process| process.id == id)
    }

    pub fn processes(&self) -> impl Iterator<Item = &Process> {
        self.by_name.values().flat_map(Server::processes)
    }

    pub fn deadline(&self) -> Option<Instant> {
        let of_server = |server: &Server| {
            [
                server.pool.deadline(self.offline_since),
                server.single.slot.deadline(self.offline_since.is_none()),
                // state.json changes when a probation ends.
                server.single.slot.on_probation_until(),
            ]
        };
        let of_servers = self.by_name.values().flat_map(of_server).flatten();
        of_servers
            .chain(self.processes().filter_map(Process::deadline))
            .min()
    }

    pub fn dismiss(&mut self, name: &str) {
        if let Some(server) = self.by_name.get_mut(name) {
            server.dismiss();
        }
    }

    pub fn dismiss_all(&mut self) {
        self.by_name.values_mut().for_each(Server::dismiss);
    }

    /// Has each server `act`. Returns the number of launches that they planned or tried.
    fn take_turns(
        &mut self,
        settings: &Settings,
        scrubber: &mut Scrubber,
        now: Instant,
        mut act: impl FnMut(&str, &mut Server, &mut Turn),
    ) -> u32 {
        let mut turn = Turn {
            processes: self.processes().count(),
            stopping: self.by_name.values().map(|it| it.pool.stopping()).sum(),
            batch: settings.batch(),
            scrubber,
            revisions: &mut self.revisions,
            journal: &self.journal,
            outbox: &mut self.outbox,
            now,
            offline_since: self.offline_since,
            starts: 0,
            has_orphans: false,
        };
        for (name, server) in &mut self.by_name {
            act(name, server, &mut turn);
        }
        self.has_orphans |= turn.has_orphans;
        turn.starts
    }

    /// Hears from each process that has a `ready` descriptor or has reached its deadline.
    pub fn receive(
        &mut self,
        ready: &BTreeSet<RawFd>,
        settings: &Settings,
        scrubber: &mut Scrubber,
        now: Instant,
    ) {
        let is_due = |process: &Process| {
            process.deadline().is_some_and(|at| at <= now)
                || process
                    .descriptors()
                    .any(|descriptor| ready.contains(&descriptor.as_raw_fd()))
        };
        self.take_turns(settings, scrubber, now, |name, server, turn| {
            if server.single.process.as_ref().is_some_and(is_due) {
                server.single.receive(name, &mut server.record, turn);
            }
            server.pool.receive(name, is_due, &mut server.record, turn);
        });
    }

    /// Call this once the events have been sent.
    pub fn acknowledge_denials(&mut self) {
        for process in self.by_name.values_mut().flat_map(Server::processes_mut) {
            process.supervisor.acknowledge();
        }
    }

    /// Takes every step that is due, and returns the number of launches that it planned or tried.
    pub fn step(&mut self, settings: &Settings, scrubber: &mut Scrubber, now: Instant) -> u32 {
        let starts = self.take_turns(settings, scrubber, now, |name, server, turn| {
            server.pool.step(name, &mut server.record, turn);
            server.single.step(name, &mut server.record, turn);
        });
        self.by_name.retain(|_, server| !server.is_vacant());
        starts
    }

    /// After the policy, a secret or a pin has changed. Every server is planned again, because one
    /// rule's program is a hole in the others' write grants.
    pub fn replan(&mut self, settings: &Settings, scrubber: &mut Scrubber) {
        self.take_turns(settings, scrubber, Instant::now(), |_, server, turn| {
            server.pool.replan(turn.now);
            server.single.replan(&server.record, turn);
        });
    }

    /// Of those that the backend wants.
    pub fn states(&self, policy: &Policy) -> Vec<ServerState> {
        self.states_of(policy, Server::is_wanted)
    }

    pub fn stopping(&self, policy: &Policy) -> Vec<ServerState> {
        self.states_of(policy, |server| {
            !server.is_wanted() && server.processes().next().is_some()
        })
    }

    fn states_of(&self, policy: &Policy, is_chosen: fn(&Server) -> bool) -> Vec<ServerState> {
        let chosen = self.by_name.iter().filter(|(_, server)| is_chosen(server));
        chosen
            .map(|(name, server)| server.state(name, policy))
            .collect()
    }

    pub fn pending(&self) -> Pending {
        let pending = |(name, server): (&ServerName, &Server)| {
            Some((name.to_string(), server.record.pending.clone()?))
        };
        Pending {
            servers: self.by_name.iter().filter_map(pending).collect(),
        }
    }
}
