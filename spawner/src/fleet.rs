//! All servers: carrying out each one's steps, and saying what came of them.

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashSet};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::time::Instant;

use broker_ipc::Event;
use broker_policy::{Refusal, sandbox};
use nix::unistd::Pid;
use serde_json::json;

use crate::inputs::{Denied, Inputs};
use crate::log::{self, Journal};
use crate::process::{News, Process, end_orphans};
use crate::reconcile::{Phase, Slot, Step};
use crate::state::{Activity, ServerState};
use crate::stored::{Pending, Wish};

pub type Outbox = Vec<(Event, Vec<OwnedFd>)>;

#[derive(Default)]
pub struct Server {
    pub slot: Slot,
    pub process: Option<Process>,
    /// Why we, and not the backend, are stopping it.
    cause: Option<String>,
    started_at: Option<String>,
    error: Option<String>,
    wish: Option<Wish>,
}

impl Server {
    /// A restart that begins on the device, which the backend must hear of as a death.
    pub fn restart(&mut self, cause: &str) {
        self.slot.restart();
        self.cause =
            self.process.as_ref().map(|process| format!("{} was stopped: {cause}.", process.launch.name));
    }

    pub fn dismiss(&mut self) {
        self.slot.unwant();
        self.wish = None;
    }
}

pub struct Fleet {
    /// Keyed by names that have been checked, since they end up in file names.
    pub servers: BTreeMap<String, Server>,
    /// Whether a backend has greeted the present connection.
    pub online: bool,
    pub outbox: Outbox,
    pub journal: Journal,
}

impl Fleet {
    pub fn processes(&self) -> impl Iterator<Item = &Process> {
        self.servers.values().filter_map(|server| server.process.as_ref())
    }

    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.processes().flat_map(Process::descriptors)
    }

    pub fn deadline(&self) -> Option<Instant> {
        let retries = self.servers.values().filter_map(|server| server.slot.deadline(self.online));
        retries.chain(self.processes().filter_map(Process::deadline)).min()
    }

    /// Hears the processes that have a `ready` descriptor. `tunneld` is the one other child we have.
    pub fn listen(&mut self, ready: &HashSet<RawFd>, now: Instant, tunneld: Option<Pid>) {
        let mut sweep = false;
        for (name, server) in &mut self.servers {
            let Some(process) = &mut server.process else { continue };
            if process.deadline().is_none()
                && !process.descriptors().any(|descriptor| ready.contains(&descriptor.as_raw_fd()))
            {
                continue;
            }
            while let Some(news) = process.advance(now) {
                let id = name.clone();
                if let News::Ended { orphans } = news {
                    sweep |= orphans;
                    let asked = server.slot.phase == Phase::Stopping;
                    let why = if asked { server.cause.take() } else { Some(process.obituary()) };
                    self.journal
                        .say(why.as_ref().map_or(format!("{name} was stopped"), |why| first_line(why)));
                    server.error = why.clone().filter(|_| !asked).or(server.error.take());
                    let event = match (process.pid, why) {
                        (None, Some(error)) => Event::Failed { server: id, error },
                        (_, why) => Event::Ended { server: id, why },
                    };
                    self.outbox.push((event, vec![]));
                    server.slot.ended(now);
                    (server.process, server.cause) = (None, None);
                    break;
                }
                self.journal.say(format!("{name} started"));
                server.slot.started(now);
                server.started_at = Some(log::now());
                // How its last process died is worth keeping; why it once couldn't start is not.
                server.error.take_if(|error| !error.starts_with(&format!("{name} ")));
                self.outbox.push((Event::Started { server: id }, process.pipes().unwrap_or_default()));
            }
        }
        if sweep {
            end_orphans(&self.processes().flat_map(Process::helpers).chain(tunneld).collect::<Vec<_>>());
        }
    }

    /// Takes every step that is due, and returns the number of starts tried.
    pub fn step(&mut self, inputs: &Inputs, now: Instant) -> u32 {
        let (planner, mut starts) = (OnceCell::new(), 0);
        for (name, server) in &mut self.servers {
            while let Some(step) = server.slot.step(now, self.online) {
                let id = name.clone();
                let event = match (step, &server.slot.wanted) {
                    (Step::Start, Some(desired)) => {
                        starts += 1;
                        server.wish = None;
                        let error = match inputs.plan(desired, || planner.get_or_init(|| inputs.planner())) {
                            Ok(launch) => match Process::start(launch, &inputs.site.places) {
                                Ok(process) => {
                                    server.process = Some(process);
                                    continue;
                                }
                                Err(error) => Err(error.to_string()),
                            },
                            Err(Denied::Unfit(error)) => Err(error.to_string()),
                            Err(Denied::Refused(refusal)) => Ok(refusal),
                        };
                        let error = server.fail(error, inputs, now);
                        if server.error.replace(error.clone()).as_ref() != Some(&error) {
                            self.journal.say(format!("{name} was not started: {error}"));
                            log::audit(&inputs.site.places, "refusal", name, json!({"reason": error}));
                        }
                        Event::Failed { server: id, error }
                    }
                    (Step::Stop, _) => {
                        server.process.iter_mut().for_each(Process::stop);
                        Event::Stopping { server: id }
                    }
                    _ => Event::Settled { server: id },
                };
                self.outbox.push((event, vec![]));
            }
        }
        self.servers.retain(|_, server| !server.slot.is_vacant());
        starts
    }

    /// After the policy, a secret or a pin has changed: stops what no longer matches, and retries the rest.
    pub fn review(&mut self, inputs: &Inputs) {
        let planner = OnceCell::new();
        for server in self.servers.values_mut() {
            let Some(desired) = &server.slot.wanted else { continue };
            match (inputs.plan(desired, || planner.get_or_init(|| inputs.planner())), &server.process) {
                (Ok(launch), Some(process)) if launch == process.launch => {
                    if process.filter.as_ref().is_some_and(|filter| filter.is_outdated()) {
                        server.restart("its owner approved new tool definitions");
                    }
                }
                (Err(denied), None) if server.error == Some(denied.to_string()) => {}
                (Ok(_), _) => server.restart("its settings on the device changed"),
                (Err(_), _) => server.restart("the device's policy no longer allows it"),
            }
        }
    }

    pub fn states(&self) -> Vec<ServerState> {
        let mechanism = sandbox::mechanism();
        let state = |(name, server): (&String, &Server)| {
            let process = server.process.as_ref();
            ServerState {
                name: name.clone(),
                state: match server.slot.phase {
                    Phase::Running { .. } => Activity::Running,
                    Phase::Down if server.error.is_some() => Activity::Crashed,
                    _ => Activity::Starting,
                },
                pid: process.and_then(|process| process.pid).map(Pid::as_raw),
                started_at: server.started_at.clone().filter(|_| process.is_some()),
                restarts: server.slot.restarts,
                confinement: process
                    .map(|process| process.launch.grant.as_ref().map_or("none", |_| &mechanism).into()),
                last_error: server.error.as_deref().map(first_line),
                awaits_approval: server.wish.is_some()
                    || process
                        .and_then(|process| process.filter.as_ref())
                        .is_some_and(|filter| filter.withholds()),
            }
        };
        self.servers.iter().filter(|(_, server)| server.slot.wanted.is_some()).map(state).collect()
    }

    pub fn pending(&self) -> Pending {
        Pending {
            servers: self
                .servers
                .iter()
                .filter_map(|(name, server)| Some((name.clone(), server.wish.clone()?)))
                .collect(),
        }
    }
}

impl Server {
    /// A refusal waits for the owner. Any other failure is retried.
    fn fail(&mut self, failure: Result<Refusal, String>, inputs: &Inputs, now: Instant) -> String {
        let refusal = match failure {
            Ok(refusal) => refusal,
            Err(error) => {
                self.slot.ended(now);
                return error;
            }
        };
        self.slot.refused();
        if let (Refusal::Unapproved { difference, .. }, Some(desired)) = (&refusal, &self.slot.wanted) {
            let values = inputs.store.get(&desired.id);
            self.wish = Some(Wish {
                command: desired.command.clone(),
                args: desired.args.clone(),
                working_dir: desired.working_dir.clone(),
                variables: desired.env(&values).keys().cloned().collect(),
                placeholders: values.args.keys().cloned().collect(),
                reason: difference.clone(),
            });
        }
        refusal.to_string()
    }
}

fn first_line(text: &str) -> String {
    text.lines().next().unwrap_or_default().into()
}
