//! All servers: hearing their processes, and carrying out each one's steps.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::time::Instant;

use broker_disk::state::ServerState;
use broker_disk::stored::Pending;
use broker_ipc::Event;
use nix::unistd::Pid;

use crate::helper::end_orphans;
use crate::inputs::Inputs;
use crate::journal::Journal;
use crate::process::{News, Process};
use crate::reconcile::Step;
use crate::server::Server;

pub struct Fleet {
    /// Keyed by names that have been checked, since they end up in file names.
    pub servers: BTreeMap<String, Server>,
    /// Whether a backend has greeted the present connection.
    pub online: bool,
    pub outbox: Vec<(Event, Vec<OwnedFd>)>,
    journal: Journal,
}

impl Fleet {
    pub fn new(journal: Journal) -> Self {
        Self {
            servers: BTreeMap::new(),
            online: false,
            outbox: Vec::new(),
            journal,
        }
    }

    pub fn process(&mut self, name: &str) -> Option<&mut Process> {
        self.servers.get_mut(name)?.process.as_mut()
    }

    pub fn processes(&self) -> impl Iterator<Item = &Process> {
        self.servers
            .values()
            .filter_map(|server| server.process.as_ref())
    }

    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.processes().flat_map(Process::descriptors)
    }

    pub fn deadline(&self) -> Option<Instant> {
        let retries = self
            .servers
            .values()
            .filter_map(|server| server.slot.deadline(self.online));
        retries
            .chain(self.processes().filter_map(Process::deadline))
            .min()
    }

    pub fn dismiss_all(&mut self) {
        self.servers.values_mut().for_each(Server::dismiss);
    }

    /// Hears the processes that have a `ready` descriptor. `tunneld` is the one other child we have.
    pub fn listen(&mut self, ready: &BTreeSet<RawFd>, now: Instant, tunneld: Option<Pid>) {
        let has_news = |process: &Process| {
            process.deadline().is_some_and(|at| at <= now)
                || process
                    .descriptors()
                    .any(|descriptor| ready.contains(&descriptor.as_raw_fd()))
        };
        let mut sweep = false;
        for (name, server) in &mut self.servers {
            if !server.process.as_ref().is_some_and(has_news) {
                continue;
            }
            while let Some(process) = &mut server.process {
                match process.advance(now) {
                    None => break,
                    Some(News::Started) => {
                        let pipes = process.pipes().unwrap_or_default();
                        self.outbox
                            .push((server.started(name, now, &self.journal), pipes));
                    }
                    Some(News::Ended { orphans }) => {
                        sweep |= orphans;
                        self.outbox
                            .push((server.ended(name, now, &self.journal), vec![]));
                    }
                }
            }
        }
        if sweep {
            end_orphans(
                &self
                    .processes()
                    .flat_map(Process::helpers)
                    .chain(tunneld)
                    .collect::<Vec<_>>(),
            );
        }
    }

    /// Takes every step that is due, and returns the number of starts tried.
    pub fn step(&mut self, inputs: &Inputs, now: Instant) -> u32 {
        let (plans, mut starts) = (inputs.plans(), 0);
        for (name, server) in &mut self.servers {
            while let Some(step) = server.slot.step(now, self.online) {
                let event = match step {
                    Step::Start => {
                        starts += 1;
                        let Err(error) = server.start(&plans, now, &self.journal) else {
                            continue;
                        };
                        Event::Failed {
                            server: name.clone(),
                            failure: error,
                        }
                    }
                    Step::Stop => {
                        server.process.iter_mut().for_each(Process::stop);
                        Event::Stopping {
                            server: name.clone(),
                        }
                    }
                    Step::Settle => Event::Settled {
                        server: name.clone(),
                    },
                };
                self.outbox.push((event, vec![]));
            }
        }
        self.servers.retain(|_, server| !server.slot.is_vacant());
        starts
    }

    /// After the policy, a secret or a pin has changed. Any rule can narrow another's grant, so all are seen.
    pub fn review(&mut self, inputs: &Inputs) {
        let plans = inputs.plans();
        self.servers
            .values_mut()
            .for_each(|server| server.review(&plans));
    }

    pub fn states(&self) -> Vec<ServerState> {
        let mechanism = broker_sandbox::mechanism();
        let wanted = self
            .servers
            .iter()
            .filter(|(_, server)| server.slot.wanted.is_some());
        wanted
            .map(|(name, server)| server.state(name, &mechanism))
            .collect()
    }

    pub fn pending(&self) -> Pending {
        let wishes = self
            .servers
            .iter()
            .filter_map(|(name, server)| Some((name, server.wish.as_ref()?)));
        Pending {
            servers: wishes
                .map(|(name, wish)| (name.clone(), wish.clone()))
                .collect(),
        }
    }
}
