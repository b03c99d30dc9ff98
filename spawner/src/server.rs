//! One server across its processes: starting it, and what is said of how that went.

use std::time::Instant;

use crate::journal::Journal;
use broker_disk::Values;
use broker_disk::log;
use broker_disk::state::{Activity, ServerState};
use broker_disk::stored::PendingServer;
use broker_ipc::{DesiredServer, Event, Failure, FailureKind};
use broker_policy::Refusal;
use nix::unistd::Pid;
use serde_json::json;

use crate::inputs::{Denied, Plans};
use crate::process::Process;
use crate::reconcile::{Phase, Slot};

#[derive(Default)]
pub struct Server {
    pub slot: Slot,
    pub process: Option<Process>,
    /// What the owner would have to approve.
    pub wish: Option<PendingServer>,
    /// Why we, and not the backend, are stopping it.
    cause: Option<String>,
    started_at: Option<String>,
    trouble: Option<Trouble>,
}

#[derive(PartialEq)]
enum Trouble {
    /// Forgotten once it does start.
    NoStart(String),
    /// Still worth showing beside the process that took its place.
    Death(String),
}

impl Server {
    /// A restart that begins on the device, which the backend must hear of as a death.
    pub fn restart(&mut self, cause: &str) {
        self.slot.restart();
        self.cause = self
            .process
            .as_ref()
            .map(|process| format!("{} was stopped: {cause}.", process.launch.name));
    }

    pub fn dismiss(&mut self) {
        self.slot.unwant();
        self.wish = None;
    }

    /// A refusal waits for the owner. Any other failure is retried.
    pub fn start(&mut self, plans: &Plans, now: Instant, journal: &Journal) -> Result<(), Failure> {
        let desired = self
            .slot
            .wanted
            .clone()
            .expect("only a wanted server is told to start");
        let places = &plans.inputs.machine.places;
        self.wish = None;
        let mut kind = FailureKind::NotStarted;
        let error = match plans.launch(&desired) {
            Err(Denied::Refused(refusal)) => {
                self.slot.refused();
                kind = refusal.kind();
                self.wish = wish(&desired, &plans.inputs.store.get(&desired.id), &refusal);
                refusal.to_string()
            }
            planned => match planned
                .map_err(Into::into)
                .and_then(|launch| Process::start(launch, places))
            {
                Ok(process) => {
                    self.process = Some(process);
                    return Ok(());
                }
                Err(error) => {
                    self.slot.ended(now);
                    error.to_string()
                }
            },
        };
        if self.trouble.replace(Trouble::NoStart(error.clone())) != self.trouble {
            journal.say(format!("{} was not started: {error}", desired.id));
            log::audit(places, "refusal", &desired.id, json!({"reason": error}));
        }
        Err(Failure::new(kind, error))
    }

    pub fn started(&mut self, name: &str, now: Instant, journal: &Journal) -> Event {
        journal.say(format!("{name} started"));
        self.slot.started(now);
        self.started_at = Some(log::now());
        self.trouble
            .take_if(|trouble| matches!(trouble, Trouble::NoStart(_)));
        Event::Started {
            server: name.into(),
        }
    }

    pub fn ended(&mut self, name: &str, now: Instant, journal: &Journal) -> Event {
        let (process, cause, server) = (self.process.take(), self.cause.take(), name.into());
        let event = match process.filter(|_| self.slot.phase != Phase::Stopping) {
            None => {
                journal.say(
                    cause
                        .clone()
                        .unwrap_or_else(|| format!("{name} was stopped")),
                );
                Event::Ended { server, why: cause }
            }
            Some(process) => {
                let why = process.obituary();
                journal.say(first_line(&why));
                if process.pid.is_some() {
                    self.trouble = Some(Trouble::Death(why.clone()));
                    Event::Ended {
                        server,
                        why: Some(why),
                    }
                } else {
                    self.trouble = Some(Trouble::NoStart(why.clone()));
                    Event::Failed {
                        server,
                        failure: Failure::new(FailureKind::NotStarted, why),
                    }
                }
            }
        };
        self.slot.ended(now);
        event
    }

    /// Stops a process that no longer matches its plan, and retries a server that has none.
    pub fn review(&mut self, plans: &Plans) {
        let Some(desired) = &self.slot.wanted else {
            return;
        };
        match (plans.launch(desired), &self.process) {
            (Ok(launch), Some(process)) if launch == process.launch => {
                if process
                    .filter
                    .as_ref()
                    .is_some_and(|filter| filter.is_outdated())
                {
                    self.restart("its owner approved new tool definitions");
                }
            }
            (Err(denied), None) if self.trouble == Some(Trouble::NoStart(denied.to_string())) => {}
            (Ok(_), _) => self.restart("its settings on the device changed"),
            (Err(_), _) => self.restart("the device's policy no longer allows it"),
        }
    }

    pub fn state(&self, name: &str, mechanism: &str) -> ServerState {
        let process = self.process.as_ref();
        let filter = process.and_then(|process| process.filter.as_ref());
        ServerState {
            name: name.into(),
            state: match self.slot.phase {
                Phase::Running { .. } => Activity::Running,
                Phase::Down if self.trouble.is_some() => Activity::Crashed,
                _ => Activity::Starting,
            },
            pid: process.and_then(|process| process.pid).map(Pid::as_raw),
            started_at: self.started_at.clone().filter(|_| process.is_some()),
            restarts: self.slot.restarts,
            confinement: process.map(|process| {
                process
                    .launch
                    .grant
                    .as_ref()
                    .map_or("none", |_| mechanism)
                    .into()
            }),
            last_error: self
                .trouble
                .as_ref()
                .map(|(Trouble::NoStart(why) | Trouble::Death(why))| first_line(why)),
            awaits_approval: self.wish.is_some() || filter.is_some_and(|filter| filter.withholds()),
        }
    }
}

fn wish(desired: &DesiredServer, values: &Values, refusal: &Refusal) -> Option<PendingServer> {
    let Refusal::Unapproved { difference, .. } = refusal else {
        return None;
    };
    Some(PendingServer {
        command: desired.command.clone(),
        args: desired.args.clone(),
        working_dir: desired.working_dir.clone(),
        variables: broker_policy::remote_env(desired, values)
            .keys()
            .cloned()
            .collect(),
        placeholders: values.args.keys().cloned().collect(),
        reason: difference.clone(),
    })
}

fn first_line(text: &str) -> String {
    text.lines().next().unwrap_or_default().into()
}
