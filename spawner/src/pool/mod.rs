//! A server's instances, for a backend that starts each when a client needs it.
//!
//! The backend is first made an *offer*: the policy allows the server, on these terms. It then asks for
//! one process at a time. Only it knows which are in use, so it also stops them. What it can't do is get
//! more than the limits here, or keep any while it is away. No instance is started again unasked.

mod homes;
mod instance;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use broker_disk::state::{Activity, InstanceState};
use broker_disk::stored::{Pins, VersionedFile};
use broker_ipc::{
    DesiredServer, Event, Failure, FailureKind, InstanceNews, Instances, Offer, ProcessId,
};
use broker_policy::{Launch, Refusal};

pub use self::instance::Start;
use self::instance::{Instance, Phase};
use crate::crash_loop::{CrashLoop, SHORT_LIFE};
use crate::denials::DenialLog;
use crate::process::{Change, ExitReport, Process, SETTINGS_CHANGED};
use crate::reconcile::backoff;
use crate::record::{self, Record};
use crate::start::StartError;
use crate::turn::Turn;

const MAX_INSTANCES: usize = 16;
/// In place of [`MAX_INSTANCES`], for a rule that colleagues may use.
const MAX_SHAREABLE_INSTANCES: usize = 64;
/// On the whole device.
const MAX_PROCESSES: usize = 256;
/// For this long a backend may come back to its calls in flight, so the time doesn't count as idle.
const RETURN_LIMIT: Duration = Duration::from_secs(130);

#[derive(Default)]
pub struct Pool {
    pub wanted: Option<DesiredServer>,
    /// How many instances have ended without the backend's asking.
    pub restarts: u32,
    /// Absent while the server can't be started.
    offer: Option<Offer>,
    /// The backend has asked for the server, and must be answered even if nothing has changed.
    must_answer: bool,
    /// When to hold it against the policy again.
    plan_at: Option<Instant>,
    failed_plans: u32,
    withholds_tools: bool,
    waiting: VecDeque<Start>,
    /// Oldest first.
    instances: Vec<Instance>,
    crash_loop: CrashLoop,
}

impl Pool {
    /// Asking again for the same server stops nothing.
    pub fn want(&mut self, desired: DesiredServer, now: Instant) {
        if self.wanted.as_ref() != Some(&desired) {
            self.dismiss();
        }
        self.wanted = Some(desired);
        self.must_answer = true;
        self.plan_at = Some(now);
    }

    pub fn dismiss(&mut self) {
        self.wanted = None;
        self.offer = None;
        self.plan_at = None;
        self.waiting.clear();
        self.stop_all(None);
    }

    /// After a change of its settings.
    pub fn replan(&mut self, now: Instant) {
        self.plan_at = self.wanted.as_ref().and(Some(now));
    }

    pub fn restart(&mut self, reason: &'static str, now: Instant) {
        self.stop_all(Some(reason));
        self.replan(now);
    }

    /// Queues a request for a process. An error means that it is refused at once. Otherwise a later
    /// [`Self::step`] starts the process, or tells the backend why not.
    pub fn request(&mut self, request: Start) -> Result<(), Failure> {
        if self.wanted.is_none() {
            return Err(not_offered());
        }
        // This only bounds our memory. `start` applies the rule's own limit, which may change before then.
        let most = self.limit().max(MAX_INSTANCES);
        if self.waiting.len() >= most {
            return Err(too_many_instances(most));
        }
        self.waiting.push_back(request);
        Ok(())
    }

    /// `reason` is absent if the backend asked for the stop.
    pub fn stop(&mut self, process: ProcessId, reason: Option<&'static str>) {
        let mut instances = self.instances.iter_mut();
        if let Some(instance) = instances.find(|instance| instance.process.id == process) {
            instance.stop(reason);
        }
    }

    fn stop_all(&mut self, reason: Option<&'static str>) {
        for instance in &mut self.instances {
            instance.stop(reason);
        }
    }

    pub fn step(&mut self, name: &str, record: &mut Record, turn: &mut Turn) {
        if self.plan_at.take_if(|at| *at <= turn.now).is_some() {
            self.plan(name, record, turn);
        }
        if self
            .abandoned_at(turn.offline_since)
            .is_some_and(|at| at <= turn.now)
        {
            self.stop_all(Some("it was idle, with no backend"));
        }
        if self.probation_until().is_some_and(|at| at <= turn.now) {
            self.crash_loop.clear();
        }
        for instance in &mut self.instances {
            if let Some(process) = instance.take_unannounced_stop() {
                turn.tell_of_instance(name, InstanceNews::Stopping { process });
            }
        }
        while !self.must_wait(turn)
            && let Some(request) = self.waiting.pop_front()
        {
            let number = request.number;
            if let Err(failure) = self.start(request, record, turn) {
                let news = InstanceNews::Failed {
                    request: number,
                    failure,
                };
                turn.tell_of_instance(name, news);
            }
        }
    }

    /// Holds the server against the policy, stops what no longer matches, and tells the backend of news.
    fn plan(&mut self, name: &str, record: &mut Record, turn: &mut Turn) {
        let Some(desired) = &self.wanted else { return };
        let must_answer = std::mem::take(&mut self.must_answer);
        turn.starts += u32::from(must_answer);
        let error = match turn.batch.plan(desired) {
            Ok(launch) => return self.make_offer(&launch, must_answer, record, turn),
            Err(error) => error,
        };
        // A refusal waits for the owner or the backend to change something.
        if !matches!(error, StartError::Refused(_)) {
            self.plan_at = Some(turn.now + backoff(self.failed_plans));
            self.failed_plans += 1;
        }
        let is_news = self.offer.take().is_some() || !record.has_failed_with(&error);
        let failure = record.not_started(desired, error, turn.batch.settings, turn.journal);
        if is_news || must_answer {
            let server = name.into();
            turn.tell(Event::Failed { server, failure });
        }
        self.stop_all(Some(record::NO_LONGER_ALLOWED));
    }

    fn make_offer(
        &mut self,
        launch: &Launch,
        must_answer: bool,
        record: &mut Record,
        turn: &mut Turn,
    ) {
        let settings = turn.batch.settings;
        let places = &settings.machine.places;
        let rule = &settings.policy.servers[&*launch.name];
        let offer = Offer {
            revision: turn.revisions.of(launch, &settings.policy, places),
            instances: rule.instances.unwrap_or_default(),
            idle: rule.idle.unwrap_or_default().limit(),
            is_pinned: rule.tools.as_ref().is_some_and(|tools| tools.pin),
            has_secrets: !launch.secrets.is_empty(),
            is_shareable: rule.is_shareable_with(&launch.env),
        };
        let pins = || Pins::load(&places.server_pins(&launch.name));
        self.withholds_tools = offer.is_pinned && pins().is_ok_and(|it| !it.withheld.is_empty());
        self.failed_plans = 0;

        let before = self.offer.replace(offer);
        if before.is_some_and(|before| before.instances != offer.instances) {
            self.stop_all(Some(SETTINGS_CHANGED));
        }
        for instance in &mut self.instances {
            let reason = match (&instance.request.colleague, &self.wanted) {
                (Some(colleague), Some(desired)) => {
                    match turn.batch.plan_for(desired, Some(colleague)) {
                        Ok(theirs) => instance.process.why_outdated(&theirs),
                        Err(_) => Some("it may no longer be shared"),
                    }
                }
                _ => instance.process.why_outdated(launch),
            };
            if reason.is_some() {
                instance.stop(reason);
            }
        }
        if before == Some(offer) && !must_answer {
            return;
        }
        record.can_start();
        let server = launch.name.to_string();
        turn.tell(Event::Denials {
            server: server.clone(),
            process: None,
            standing: DenialLog::open(launch, places, false).standing,
            fresh: Vec::new(),
        });
        let running = self.running().map(|(instance, _)| instance.process.id);
        turn.tell(Event::Offered {
            server,
            offer,
            running: running.collect(),
        });
    }

    /// Whether the next start must wait for a process that is being stopped. That one may hold the place
    /// which it needs, or a port or a lock, if the server can't run twice.
    fn must_wait(&self, turn: &Turn) -> bool {
        let stopping = self.stopping();
        let is_in_the_way =
            stopping == self.instances.len() || self.instances.len() >= self.limit();
        (stopping > 0 && is_in_the_way) || (turn.stopping > 0 && turn.processes >= MAX_PROCESSES)
    }

    fn limit(&self) -> usize {
        match self.offer {
            Some(offer) if offer.instances == Instances::Shared => 1,
            Some(offer) if offer.is_shareable => MAX_SHAREABLE_INSTANCES,
            _ => MAX_INSTANCES,
        }
    }

    fn start(
        &mut self,
        request: Start,
        record: &mut Record,
        turn: &mut Turn,
    ) -> Result<(), Failure> {
        let (Some(desired), Some(_)) = (&self.wanted, self.offer) else {
            return Err(not_offered());
        };
        if self.instances.len() >= self.limit() {
            return Err(too_many_instances(self.limit()));
        }
        if turn.processes >= MAX_PROCESSES {
            let why = format!("the device runs {MAX_PROCESSES} processes, which is its limit");
            return Err(Failure::new(FailureKind::TooManyProcesses, why));
        }
        turn.starts += 1;
        let settings = turn.batch.settings;
        let places = &settings.machine.places;
        let launch = turn.batch.plan_for(desired, request.colleague.as_ref());
        // Neither of these two failures says anything about the owner's own use of the server.
        if let Err(StartError::Refused(refusal @ Refusal::NotShareable(_))) = &launch {
            return Err(Failure::new(refusal.kind(), refusal));
        }
        if let (Ok(launch), Some(colleague)) = (&launch, &request.colleague) {
            let starting = self
                .instances
                .iter()
                .filter_map(|it| it.request.colleague.as_ref());
            homes::check_room(&settings.machine.homes(), &launch.name, colleague, starting)?;
        }
        // Planning worked when the offer was made, so the disk has changed. Planning again withdraws it.
        if launch.is_err() {
            self.plan_at = Some(turn.now);
        }
        let process = launch
            .and_then(|launch| Process::start(launch, places, turn.scrubber, false))
            .map_err(|error| record.not_started(desired, error, settings, turn.journal))?;
        turn.processes += 1;
        self.instances.push(Instance::new(process, request));
        Ok(())
    }

    /// Hears from each process that `is_due`.
    pub fn receive(
        &mut self,
        name: &str,
        is_due: impl Fn(&Process) -> bool,
        record: &mut Record,
        turn: &mut Turn,
    ) {
        for index in (0..self.instances.len()).rev() {
            let instance = &mut self.instances[index];
            if !is_due(&instance.process) {
                continue;
            }
            let mut change = instance.process.advance(turn.now);
            if let Some(Change::Started) = change {
                instance.started(name, turn);
                // One that was cancelled meanwhile says nothing of what the backend wants now.
                if instance.is_running() {
                    record.can_start();
                }
                change = instance.process.advance(turn.now);
            }
            if !instance.process.supervisor.denials.fresh.is_empty() {
                turn.tell_denials(&mut instance.process);
            }
            if change.is_some() {
                let older_is_running = self.instances[..index].iter().any(Instance::is_running);
                let instance = self.instances.remove(index);
                self.ended(name, instance, older_is_running, record, turn);
            }
        }
    }

    fn ended(
        &mut self,
        name: &str,
        instance: Instance,
        older_is_running: bool,
        record: &mut Record,
        turn: &mut Turn,
    ) {
        let process = instance.process.id;
        let mut report = instance.process.finish(turn.scrubber);
        turn.has_orphans |= report.ending.is_none();
        let news = match instance.phase {
            Phase::Starting => {
                record.died(&report, turn.journal);
                InstanceNews::Failed {
                    request: instance.request.number,
                    failure: Failure::new(FailureKind::NotStarted, report),
                }
            }
            // The request is still unanswered, and a process with the new settings will do for it.
            Phase::Cancelled { is_still_wanted } => {
                if is_still_wanted && self.wanted.is_some() {
                    self.waiting.push_front(instance.request);
                }
                return;
            }
            Phase::Running { since } => {
                let life = turn.now - since;
                if older_is_running && life < SHORT_LIFE {
                    suggest_sharing(name, &mut report);
                }
                self.crash_loop.died(life);
                self.restarts += 1;
                record.died(&report, turn.journal);
                let why = Some(report.to_string());
                InstanceNews::Ended { process, why }
            }
            Phase::Stopping { reason, .. } => {
                self.crash_loop.clear();
                self.restarts += u32::from(reason.is_some());
                let why = record::stopped(name, reason, turn.journal);
                InstanceNews::Ended { process, why }
            }
        };
        turn.tell_of_instance(name, news);
    }

    pub fn deadline(&self, offline_since: Option<Instant>) -> Option<Instant> {
        let times = [
            self.plan_at,
            self.abandoned_at(offline_since),
            self.probation_until(),
        ];
        times.into_iter().flatten().min()
    }

    /// When the instances of a backend that stays away will have been idle for too long.
    fn abandoned_at(&self, offline_since: Option<Instant>) -> Option<Instant> {
        self.running().next()?;
        Some(offline_since? + RETURN_LIMIT + self.offer?.idle?)
    }

    fn probation_until(&self) -> Option<Instant> {
        let (_, since) = self.running().next()?;
        self.crash_loop.probation_until(since)
    }

    fn running(&self) -> impl Iterator<Item = (&Instance, Instant)> {
        self.instances
            .iter()
            .filter_map(|instance| match instance.phase {
                Phase::Running { since } => Some((instance, since)),
                _ => None,
            })
    }

    pub fn running_processes(&self) -> impl Iterator<Item = &Process> {
        self.running().map(|(instance, _)| &instance.process)
    }

    pub fn stopping(&self) -> usize {
        self.instances.iter().filter(|it| it.is_stopping()).count()
    }

    pub fn processes(&self) -> impl Iterator<Item = &Process> {
        self.instances.iter().map(|instance| &instance.process)
    }

    pub fn processes_mut(&mut self) -> impl Iterator<Item = &mut Process> {
        self.instances.iter_mut().map(|it| &mut it.process)
    }

    pub fn activity(&self, record: &Record) -> Activity {
        if self.crash_loop.is_looping() {
            Activity::Crashed
        } else if self.running().next().is_some() {
            Activity::Running
        } else if record.cannot_start() {
            Activity::Crashed
        } else if self.instances.len() > self.stopping() {
            Activity::Starting
        } else {
            Activity::Idle
        }
    }

    pub fn states(&self) -> impl Iterator<Item = InstanceState> {
        self.instances.iter().filter_map(Instance::state)
    }

    pub fn withholds_tools(&self) -> bool {
        self.offer.is_some() && self.withholds_tools
    }
}

fn suggest_sharing(name: &str, report: &mut ExitReport) {
    report.headline += &format!(
        " Another instance of it was running. If it can't run twice, have all clients share one: \
         broker ctl server grant {name} --instances shared"
    );
}

pub fn not_offered() -> Failure {
    let why = "the device does not allow it now";
    Failure::new(FailureKind::NotStarted, why)
}

fn too_many_instances(limit: usize) -> Failure {
    let why = format!("it has as many instances as it may have ({limit})");
    Failure::new(FailureKind::TooManyInstances, why)
}
