//! All of the device's servers: hearing from their processes, and carrying out each one's steps.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::time::Instant;

use broker_disk::state::ServerState;
use broker_disk::stored::Pending;
use broker_ipc::{Event, ProcessId};
use broker_policy::Policy;
use broker_text::name::ServerName;

use crate::journal::Journal;
use crate::process::{Change, Process};
use crate::reconcile::Step;
use crate::scrubber::Scrubber;
use crate::server::Server;
use crate::settings::Settings;

pub struct Servers {
    pub by_name: BTreeMap<ServerName, Server>,
    /// Whether a backend has greeted the present connection. No process starts without one.
    pub online: bool,
    /// The events that tunneld has yet to be sent, each with its descriptors.
    pub outbox: Vec<(Event, Vec<OwnedFd>)>,
    /// A keeper has died without ending its tree, and what it left has yet to be killed.
    pub has_orphans: bool,
    journal: Journal,
}

impl Servers {
    pub fn new(journal: Journal) -> Self {
        Self {
            by_name: BTreeMap::new(),
            online: false,
            outbox: Vec::new(),
            has_orphans: false,
            journal,
        }
    }

    /// `None` if that process has ended.
    pub fn process(&mut self, name: &str, id: ProcessId) -> Option<&mut Process> {
        let process = self.by_name.get_mut(name)?.process.as_mut();
        process.filter(|process| process.id == id)
    }

    pub fn processes(&self) -> impl Iterator<Item = &Process> {
        self.by_name
            .values()
            .filter_map(|server| server.process.as_ref())
    }

    pub fn deadline(&self) -> Option<Instant> {
        let retries = self
            .by_name
            .values()
            .filter_map(|server| server.slot.deadline(self.online));
        // state.json changes when a probation ends.
        let slots = self.by_name.values().map(|server| &server.slot);
        retries
            .chain(slots.filter_map(|slot| slot.on_probation_until()))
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

    /// Hears from each process that has a `ready` descriptor or has reached its deadline.
    pub fn receive(&mut self, ready: &BTreeSet<RawFd>, scrubber: &mut Scrubber, now: Instant) {
        let is_due = |process: &Process| {
            process.deadline().is_some_and(|at| at <= now)
                || process
                    .descriptors()
                    .any(|descriptor| ready.contains(&descriptor.as_raw_fd()))
        };
        for (name, server) in &mut self.by_name {
            if !server.process.as_ref().is_some_and(is_due) {
                continue;
            }
            while let Some(mut process) = server.process.take() {
                let id = process.id;
                let change = process.advance(now);
                if !process.supervisor.denials.fresh.is_empty() {
                    self.outbox.push((denials_of(&mut process), vec![]));
                }
                match change {
                    None => {
                        server.process = Some(process);
                        break;
                    }
                    Some(Change::Started) => {
                        let pipes = process.take_first_copies();
                        let has_denials = !process.supervisor.denials.standing.is_empty();
                        let earlier_denials = has_denials.then(|| denials_of(&mut process));
                        server.process = Some(process);
                        self.outbox
                            .push((server.started(name, id, &self.journal, now), pipes));
                        self.outbox
                            .extend(earlier_denials.map(|event| (event, vec![])));
                    }
                    Some(Change::Ended) => {
                        let report = process.finish(scrubber);
                        self.has_orphans |= report.ending.is_none();
                        self.outbox
                            .push((server.ended(name, id, report, &self.journal, now), vec![]));
                    }
                }
            }
        }
    }

    /// Call this once the events have been sent.
    pub fn acknowledge_denials(&mut self) {
        for process in self
            .by_name
            .values_mut()
            .filter_map(|server| server.process.as_mut())
        {
            process.supervisor.acknowledge();
        }
    }

    /// Takes every step that is due, and returns the number of starts that it tried.
    pub fn step(&mut self, settings: &Settings, scrubber: &mut Scrubber, now: Instant) -> u32 {
        let batch = settings.batch();
        let mut starts = 0;
        for (name, server) in &mut self.by_name {
            while let Some(step) = server.slot.step(now, self.online) {
                let event = match step {
                    Step::Start => {
                        starts += 1;
                        match server.start(&batch, scrubber, &self.journal, now) {
                            // tunneld is told once the keeper has reported.
                            Ok(()) => continue,
                            Err(failure) => Event::Failed {
                                server: name.to_string(),
                                failure,
                            },
                        }
                    }
                    Step::Stop => {
                        let process = server.process.as_mut();
                        let process = process.expect("only a running server is told to stop");
                        process.stop();
                        Event::Stopping {
                            server: name.to_string(),
                            process: process.id,
                        }
                    }
                    Step::Settle => {
                        // A backend that asks for a server may be new, and know none of them.
                        if let Some(process) = &mut server.process
                            && !process.supervisor.denials.standing.is_empty()
                        {
                            self.outbox.push((denials_of(process), vec![]));
                        }
                        Event::Settled {
                            server: name.to_string(),
                        }
                    }
                };
                self.outbox.push((event, vec![]));
            }
        }
        self.by_name.retain(|_, server| !server.slot.is_vacant());
        starts
    }

    /// After the policy, a secret or a pin has changed. Every server is planned again, because one
    /// rule's program is a hole in the others' write grants.
    pub fn replan(&mut self, settings: &Settings) {
        let batch = settings.batch();
        for server in self.by_name.values_mut() {
            server.replan(&batch);
        }
    }

    /// Of those that the backend wants.
    pub fn states(&self, policy: &Policy) -> Vec<ServerState> {
        self.states_of(policy, |server| server.slot.wanted.is_some())
    }

    pub fn stopping(&self, policy: &Policy) -> Vec<ServerState> {
        self.states_of(policy, |server| {
            server.slot.wanted.is_none() && server.process.is_some()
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
            Some((name.to_string(), server.pending.clone()?))
        };
        Pending {
            servers: self.by_name.iter().filter_map(pending).collect(),
        }
    }
}

fn denials_of(process: &mut Process) -> Event {
    let denials = &mut process.supervisor.denials;
    Event::Denials {
        server: process.launch.name.to_string(),
        standing: denials.standing.clone(),
        fresh: std::mem::take(&mut denials.fresh),
    }
}
