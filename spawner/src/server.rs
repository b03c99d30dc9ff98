//! One server across its processes: starting it, and what is said of how that went.

use std::time::Instant;

use broker_disk::state::{Activity, ServerState};
use broker_disk::stored::PendingServer;
use broker_disk::{Values, audit, log};
use broker_ipc::{DesiredServer, Event, Failure, FailureKind, ProcessId};
use broker_policy::{Policy, Refusal, remote_env};
use nix::unistd::Pid;
use serde_json::json;

use crate::filter::Filter;
use crate::journal::Journal;
use crate::process::{ExitReport, Process};
use crate::reconcile::{Phase, Slot};
use crate::scrubber::Scrubber;
use crate::settings::Batch;
use crate::start::StartError;

#[derive(Default)]
pub struct Server {
    pub slot: Slot,
    pub process: Option<Process>,
    /// What the owner would have to approve, while the policy refuses it.
    pub pending: Option<PendingServer>,
    /// Why we are stopping the process, if that was not the backend's wish.
    stop_reason: Option<&'static str>,
    started_at: Option<String>,
    last_error: Option<LastError>,
}

/// One line, for `state.json`.
#[derive(PartialEq)]
enum LastError {
    /// Forgotten once the server does start.
    NotStarted(String),
    /// Still shown beside the process that took its place.
    Died(String),
}

impl Server {
    /// Restarts it for a reason of the device's own. The backend is told of that as of a crash.
    pub fn restart(&mut self, reason: &'static str) {
        self.slot.restart();
        self.stop_reason = self.process.is_some().then_some(reason);
    }

    /// The backend no longer wants it.
    pub fn dismiss(&mut self) {
        self.slot.unwant();
        self.pending = None;
    }

    /// A refusal waits for the owner or the backend to change something. Any other failure is retried.
    pub fn start(
        &mut self,
        batch: &Batch,
        scrubber: &mut Scrubber,
        journal: &Journal,
        now: Instant,
    ) -> Result<(), Failure> {
        let desired = self
            .slot
            .wanted
            .clone()
            .expect("only a wanted server is told to start");
        let places = &batch.settings.machine.places;
        self.pending = None;
        let error = match batch
            .plan(&desired)
            .and_then(|launch| Process::start(launch, places, scrubber, false))
        {
            Ok(process) => {
                self.process = Some(process);
                return Ok(());
            }
            Err(error) => error,
        };
        if let StartError::Refused(refusal) = &error {
            self.slot.refused();
            self.pending = pending(&desired, &batch.settings.values.get(&desired.id), refusal);
        } else {
            self.slot.ended(now);
        }
        // A failure that repeats at every retry is logged once.
        if !self.has_failed_with(&error) {
            journal.say(format!("{} was not started: {error}", desired.id));
            audit::event(
                places,
                "refusal",
                &desired.id,
                json!({"reason": error.to_string()}),
            );
            self.last_error = Some(LastError::NotStarted(error.to_string()));
        }
        Err(Failure::new(error.kind(), error))
    }

    fn has_failed_with(&self, error: &StartError) -> bool {
        self.last_error == Some(LastError::NotStarted(error.to_string()))
    }

    pub fn started(
        &mut self,
        name: &str,
        process: ProcessId,
        journal: &Journal,
        now: Instant,
    ) -> Event {
        journal.say(format!("{name} started"));
        self.slot.started(now);
        self.started_at = Some(log::now());
        self.last_error
            .take_if(|error| matches!(error, LastError::NotStarted(_)));
        Event::Started {
            server: name.into(),
            process,
        }
    }

    pub fn ended(
        &mut self,
        name: &str,
        process: ProcessId,
        report: ExitReport,
        journal: &Journal,
        now: Instant,
    ) -> Event {
        let was_stopped = self.slot.phase == Phase::Stopping;
        self.slot.ended(now);
        let server = name.to_owned();
        let stop_reason = self.stop_reason.take();
        if was_stopped {
            let why = stop_reason.map(|reason| format!("{name} was stopped: {reason}."));
            journal.say(why.clone().unwrap_or_else(|| format!("{name} was stopped")));
            return Event::Ended {
                server,
                process,
                why,
            };
        }
        journal.say(&report.headline);
        if report.had_started {
            self.last_error = Some(LastError::Died(report.headline.clone()));
            Event::Ended {
                server,
                process,
                why: Some(report.to_string()),
            }
        } else {
            self.last_error = Some(LastError::NotStarted(report.headline.clone()));
            Event::Failed {
                server,
                failure: Failure::new(FailureKind::NotStarted, report),
            }
        }
    }

    /// After a change of the settings: restarts a process that no longer matches its plan, and
    /// tries again to start a server that has none.
    pub fn replan(&mut self, batch: &Batch) {
        let Some(desired) = &self.slot.wanted else {
            return;
        };
        match (batch.plan(desired), &self.process) {
            (Ok(launch), Some(process)) if launch == process.launch => {
                if process.filter.as_ref().is_some_and(Filter::is_outdated) {
                    self.restart("its owner approved new tool definitions");
                }
            }
            (Ok(_), _) => self.restart("its settings on the device changed"),
            // The backend has been told of this very failure already.
            (Err(error), None) if self.has_failed_with(&error) => {}
            (Err(_), _) => self.restart("the device's policy no longer allows it"),
        }
    }

    pub fn state(&self, name: &str, policy: &Policy) -> ServerState {
        let process = self.process.as_ref();
        let filter = process.and_then(|process| process.filter.as_ref());
        let confinement = |process: &Process| match &process.launch.grant {
            Some(grant) => broker_sandbox::mechanism(grant.mode),
            None => "none".into(),
        };
        ServerState {
            name: name.into(),
            state: match self.slot.phase {
                _ if self.slot.on_probation_until().is_some() => Activity::Crashed,
                Phase::Running { .. } => Activity::Running,
                // Its last start failed, and this is one more try.
                Phase::Starting if self.slot.is_failing() => Activity::Crashed,
                Phase::Down if self.last_error.is_some() => Activity::Crashed,
                _ => Activity::Starting,
            },
            pid: process.and_then(|process| process.pid).map(Pid::as_raw),
            started_at: process.and(self.started_at.clone()),
            restarts: self.slot.restarts,
            confinement: process.map(confinement),
            last_error: self
                .last_error
                .as_ref()
                .map(|(LastError::NotStarted(why) | LastError::Died(why))| why.clone()),
            awaits_approval: self.pending.is_some() || filter.is_some_and(Filter::withholds_tools),
            disabled: policy
                .servers
                .get(name)
                .is_some_and(|rule| !rule.is_enabled()),
        }
    }
}

/// Only a server that lacks a matching rule is one that the owner can approve.
fn pending(desired: &DesiredServer, values: &Values, refusal: &Refusal) -> Option<PendingServer> {
    let Refusal::Unapproved { difference, .. } = refusal else {
        return None;
    };
    Some(PendingServer {
        command: desired.command.clone(),
        args: desired.args.clone(),
        working_dir: desired.working_dir.clone(),
        variables: remote_env(desired, values).keys().cloned().collect(),
        placeholders: values.args.keys().cloned().collect(),
        reason: difference.clone(),
    })
}
