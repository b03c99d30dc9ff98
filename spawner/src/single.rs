//! A server's one process, for a backend that knows nothing of instances. It runs for as long as the
//! server is wanted, and is started again when it dies.

use broker_disk::log;
use broker_disk::state::{Activity, InstanceState};
use broker_ipc::{Event, Failure, FailureKind};

use crate::filter::Filter;
use crate::process::{Change, ExitReport, Process};
use crate::reconcile::{Phase, Slot, Step};
use crate::record::{self, Record};
use crate::start::StartError;
use crate::turn::Turn;

#[derive(Default)]
pub struct Single {
    pub slot: Slot,
    pub process: Option<Process>,
    /// Why we are stopping the process, unless the backend asked for that.
    stop_reason: Option<&'static str>,
    started_at: Option<String>,
}

impl Single {
    /// Restarts it for a reason of the device's own. The backend is told of that as of a crash.
    pub fn restart(&mut self, reason: &'static str) {
        self.slot.restart();
        self.stop_reason = self.process.is_some().then_some(reason);
    }

    pub fn step(&mut self, name: &str, record: &mut Record, turn: &mut Turn) {
        while let Some(step) = self.slot.step(turn.now, turn.offline_since.is_none()) {
            let server = name.to_owned();
            match step {
                // tunneld is told of a success once the keeper has reported.
                Step::Start => {
                    if let Err(failure) = self.start(record, turn) {
                        turn.tell(Event::Failed { server, failure });
                    }
                }
                Step::Stop => {
                    let process = self.process.as_mut();
                    let process = process.expect("only a running server is told to stop");
                    process.stop();
                    let process = process.id;
                    turn.tell(Event::Stopping { server, process });
                }
                Step::Settle => turn.tell(Event::Settled { server }),
            }
        }
    }

    /// A refusal waits for the owner or the backend to change something. Any other failure is retried.
    fn start(&mut self, record: &mut Record, turn: &mut Turn) -> Result<(), Failure> {
        let desired = self.slot.wanted.clone();
        let desired = desired.expect("only a wanted server is told to start");
        let settings = turn.batch.settings;
        let places = &settings.machine.places;
        turn.starts += 1;
        record.pending = None;
        let launch = turn.batch.plan(&desired);
        match launch.and_then(|launch| Process::start(launch, places, turn.scrubber, false)) {
            Ok(process) => {
                self.process = Some(process);
                Ok(())
            }
            Err(error) => {
                match error {
                    StartError::Refused(_) => self.slot.refused(),
                    _ => self.slot.ended(turn.now),
                }
                Err(record.not_started(&desired, error, settings, turn.journal))
            }
        }
    }

    /// Hears from the process.
    pub fn receive(&mut self, name: &str, record: &mut Record, turn: &mut Turn) {
        while let Some(mut process) = self.process.take() {
            let id = process.id;
            let change = process.advance(turn.now);
            // A backend without instances has no frame for denials, so they go only to the log.
            process.supervisor.denials.fresh.clear();
            match change {
                None => {
                    self.process = Some(process);
                    return;
                }
                Some(Change::Started) => {
                    turn.journal.say(format!("{name} started"));
                    self.slot.started(turn.now);
                    self.started_at = Some(log::now());
                    record.can_start();
                    let event = Event::Started {
                        server: name.into(),
                        process: id,
                    };
                    turn.outbox.push((event, process.take_first_copies()));
                    self.process = Some(process);
                }
                Some(Change::Ended) => {
                    let report = process.finish(turn.scrubber);
                    turn.has_orphans |= report.ending.is_none();
                    let server = name.to_owned();
                    let event = match self.ended(name, report, record, turn) {
                        Ok(why) => Event::Ended {
                            server,
                            process: id,
                            why,
                        },
                        Err(failure) => Event::Failed { server, failure },
                    };
                    turn.tell(event);
                }
            }
        }
    }

    /// Returns why the process ended, unless the backend asked for that. It is an error if the server
    /// had not started.
    fn ended(
        &mut self,
        name: &str,
        report: ExitReport,
        record: &mut Record,
        turn: &Turn,
    ) -> Result<Option<String>, Failure> {
        let was_stopped = self.slot.phase == Phase::Stopping;
        self.slot.ended(turn.now);
        let reason = self.stop_reason.take();
        if was_stopped {
            return Ok(record::stopped(name, reason, turn.journal));
        }
        record.died(&report, turn.journal);
        if report.had_started {
            Ok(Some(report.to_string()))
        } else {
            Err(Failure::new(FailureKind::NotStarted, report))
        }
    }

    /// After a change of the settings: restarts a process that no longer matches its plan, and
    /// tries again to start a server that has none.
    pub fn replan(&mut self, record: &Record, turn: &Turn) {
        let Some(desired) = &self.slot.wanted else {
            return;
        };
        match (turn.batch.plan(desired), &self.process) {
            (Ok(launch), Some(process)) => {
                if let Some(reason) = process.why_outdated(&launch) {
                    self.restart(reason);
                }
            }
            (Ok(_), None) => self.slot.restart(),
            // The backend has been told of this very failure already.
            (Err(error), None) if record.has_failed_with(&error) => {}
            (Err(_), _) => self.restart(record::NO_LONGER_ALLOWED),
        }
    }

    pub fn activity(&self, record: &Record) -> Activity {
        match self.slot.phase {
            _ if self.slot.on_probation_until().is_some() => Activity::Crashed,
            Phase::Running { .. } => Activity::Running,
            // Its last start failed, and this is one more try.
            Phase::Starting if self.slot.is_failing() => Activity::Crashed,
            Phase::Down if record.last_error().is_some() => Activity::Crashed,
            _ => Activity::Starting,
        }
    }

    pub fn state(&self) -> Option<InstanceState> {
        Some(InstanceState {
            id: self.process.as_ref()?.id.0,
            pid: self.process.as_ref()?.pid?.as_raw(),
            started_at: self.started_at.clone()?,
            client: None,
        })
    }

    pub fn withholds_tools(&self) -> bool {
        let filter = self.process.as_ref().and_then(|it| it.filter.as_ref());
        filter.is_some_and(Filter::withholds_tools)
    }
}
