//! What the device says of a server and its instances.

use std::sync::Arc;

use broker_mcp::{ByteString, Callers, Era, Error, Origin, code};
use broker_schema::{DenialAdvice, FailureKind, Offer, ProcessId, TunnelError};
use broker_text::head;

use super::Pool;
use super::life::Loss;
use super::state::{Instance, LISTER, Life, Spare, State, Terms};
use crate::devices::denials::MAX_ADVICE;
use crate::devices::identity::SHARED;
use crate::devices::{ServerFailure, failure};

const MAX_STANDING: usize = 8;

impl Pool {
    pub fn receive(&self, process: ProcessId, message: ByteString) {
        if let Some(instance) = self.instance_with(process) {
            instance.upstream.receive(message, None);
        }
    }

    fn instance_with(&self, process: ProcessId) -> Option<Arc<Instance>> {
        self.state.lock().by_process.get(&process).cloned()
    }

    pub fn offered(&self, offer: Offer, running: &[ProcessId]) {
        self.change(|state| {
            if matches!(state.terms, Terms::Closed(_)) {
                return;
            }
            // Every key means something else now, and the device is stopping every process.
            if state.sharing.is_some_and(|old| old != offer.instances) {
                let name = &self.server.name;
                let why = format!("Server {name} was restarted, since its rule has changed");
                state.close_instances(&Error::unavailable(why));
            }
            state.sharing = Some(offer.instances);
            if state
                .offer()
                .is_none_or(|old| old.revision != offer.revision)
            {
                state.refresh.has_failed = false;
            }
            // The command may now run an older version, which exits when it gets the modern greeting.
            if state
                .offer()
                .is_some_and(|old| old.revision != offer.revision)
            {
                state.era = state.era.filter(|era| *era == Era::Legacy);
            }
            state.terms = Terms::Offered(offer);
            state.drop_owners_lists_if_shareable();
            // Nothing would ever find a spare process idle, since it is no client's instance.
            if let (Spare::Running(process), Some(_)) = (state.spare, offer.idle_seconds) {
                state.spare = Spare::None;
                self.send_stop(process, false);
            }
            if !std::mem::replace(&mut state.has_adopted, true) {
                for process in running {
                    self.adopt(state, *process);
                }
                for known in &self.record.earlier.instances {
                    if !running.contains(&known.process) {
                        state.remember_loss(&known.key, Loss::Ended);
                    }
                }
            }
        });
    }

    /// Takes up a process of an earlier link. If we don't know whose it was, it is no use to anybody.
    fn adopt(&self, state: &mut State, process: ProcessId) {
        let earlier = &self.record.earlier;
        let known = earlier.instances.iter().find(|it| it.process == process);
        let Some(known) = known.filter(|known| !state.by_process.contains_key(&known.process))
        else {
            return self.send_stop(process, false);
        };
        let lists = state.lists.as_ref().filter(|_| known.is_open);
        let origin = Origin::Running {
            handshake: lists.map(|lists| lists.of(known.client.as_ref()).handshake.clone()),
            callers: match known.key == SHARED {
                true => earlier.callers.clone(),
                false => Callers::Nobody,
            },
        };
        let client = known.client.clone().map(Arc::new);
        let instance = self
            .entry(state, &known.key, client.as_ref())
            .instance
            .clone();
        self.attach(state, &instance, process, origin);
        let entry = self.entry(state, &known.key, None);
        entry.is_called = true;
        if let Life::Running { started_at, .. } = &mut entry.life {
            *started_at = known.started_at;
        }
    }

    /// The server can't be started any more. The device is stopping its processes.
    pub fn withdrawn(&self, error: Error) {
        self.change(|state| {
            if matches!(state.terms, Terms::Closed(_)) {
                return;
            }
            state.set_error(&error.to_string(), false);
            for instance in state.instances_where(|life| !matches!(life, Life::Resting)) {
                self.stop_with(state, &instance, Loss::Ended, error.clone());
            }
            state.terms = Terms::Withdrawn(error);
        });
    }

    pub fn started(&self, request: u64, process: ProcessId) {
        self.change(|state| match state.requester(request) {
            Some(instance) => self.attach(state, &instance, process, Origin::New),
            None if state.spare == Spare::Starting { request } => {
                state.spare = Spare::Running(process);
            }
            None => self.send_stop(process, false),
        });
    }

    pub fn is_starting(&self, request: u64) -> bool {
        self.state.lock().requester(request).is_some()
    }

    /// Room has been made for an instance that the device had none for.
    pub fn start_again(&self, request: u64) {
        self.change(|state| {
            if let Some(instance) = state.requester(request) {
                self.request_process(state, &instance);
            }
        });
    }

    pub fn not_started(&self, request: u64, kind: Option<FailureKind>, report: &str) {
        self.change(|state| {
            if state.spare == (Spare::Starting { request }) {
                state.spare = Spare::None;
            }
            let Some(instance) = state.requester(request) else {
                return;
            };
            let name = &self.server.name;
            let error = match kind {
                Some(FailureKind::TooManyInstances | FailureKind::TooManyProcesses) => {
                    let why = format!(
                        "Server {name} can't be started for this client: {report:.500}, and none is \
                         idle. Try again later, or close a client that uses one"
                    );
                    Error::new(code::OVER_LIMIT, why)
                }
                _ => {
                    state.doubt_lists(&instance);
                    let error = ServerFailure::of_spawn(kind, report).error(name, report);
                    // A colleague isn't shown the report, and is told to ask the owner.
                    if instance.colleague_id().is_some() {
                        state.set_error(&error.to_string(), true);
                    }
                    error
                }
            };
            state.rest(&instance, Loss::Unneeded, |upstream| upstream.down(error));
        });
    }

    pub fn stopping(&self, process: ProcessId) {
        self.change(|state| state.stopping(process));
    }

    pub fn expect_restart(&self) {
        self.change(|state| {
            for process in Vec::from_iter(state.by_process.keys().copied()) {
                state.stopping(process);
            }
        });
    }

    pub fn failed(&self, failure: &TunnelError) {
        let Some(process) = failure.process else {
            return;
        };
        if failure::is_death(failure) {
            self.change(|state| self.ended(state, process, &failure.message));
        } else if let Some(instance) = self.instance_with(process) {
            failure::fail_call(&instance.upstream, &self.server.name, failure);
        }
    }

    fn ended(&self, state: &mut State, process: ProcessId, report: &str) {
        if state.spare == Spare::Running(process) {
            state.spare = Spare::None;
        }
        let Some(instance) = state.by_process.get(&process).cloned() else {
            return;
        };
        let entry = self.entry(state, &instance.key, None);
        let name = &self.server.name;
        let error = ServerFailure::Stopped.error(name, report);
        let for_others = ServerFailure::Stopped.without_report(name);
        // A process that is being stopped may crash first, and the report then quotes its output.
        let may_tell_of_others =
            instance.client.is_none() && instance.upstream.memory().callers != Callers::Nobody;
        let stopped = if may_tell_of_others {
            &for_others
        } else {
            &error
        }
        .clone();
        let mut is_wanted_again = false;
        match entry.life {
            Life::Stopping {
                is_wanted_again: true,
                ..
            } => {
                state.rest(&instance, Loss::Ended, |upstream| {
                    upstream.end_calls(&stopped)
                });
                is_wanted_again = true;
            }
            Life::Stopping { .. } => state.rest(&instance, Loss::Ended, |it| it.down(stopped)),
            _ => {
                if !entry.is_open() {
                    state.doubt_lists(&instance);
                }
                let text = error.to_string();
                state.rest(&instance, Loss::Ended, |upstream| {
                    is_wanted_again = upstream.exited(error, for_others);
                });
                if !is_wanted_again && instance.key != LISTER {
                    // Even a handshake tells a process of its client.
                    state.set_error(&text, may_tell_of_others || instance.client.is_some());
                }
            }
        }
        if is_wanted_again {
            self.wake(state, &instance);
            let entry = self.entry(state, &instance.key, None);
            entry.is_called = entry.uses.calls > 0;
        }
    }

    pub fn denied(&self, process: Option<ProcessId>, standing: &[String], fresh: &[DenialAdvice]) {
        if let Some(instance) = process.and_then(|process| self.instance_with(process)) {
            for denial in fresh {
                instance.denials.happened(denial);
            }
        }
        let standing = standing.iter().take(MAX_STANDING);
        let standing: Vec<String> = standing
            .map(|advice| head(advice, MAX_ADVICE).into())
            .collect();
        if self.state.lock().status.denials != standing {
            self.change(|state| {
                state.status.denials = standing;
                state.is_status_touched = true;
            });
        }
    }
}

impl State {
    pub fn instances_where(&self, is_chosen: impl Fn(&Life) -> bool) -> Vec<Arc<Instance>> {
        let chosen = self.entries.values().filter(|it| is_chosen(&it.life));
        chosen.map(|entry| entry.instance.clone()).collect()
    }

    /// The instance for which this start was asked.
    fn requester(&self, number: u64) -> Option<Arc<Instance>> {
        let is_it = |life: &Life| matches!(life, Life::Starting { request } if *request == number);
        self.instances_where(is_it).pop()
    }

    fn stopping(&mut self, process: ProcessId) {
        if self.spare == Spare::Running(process) {
            self.spare = Spare::None;
        }
        let Some(instance) = self.by_process.get(&process).cloned() else {
            return;
        };
        if let Some(entry) = self.entry_of(&instance)
            && let Life::Running { is_open, .. } = entry.life
        {
            instance.upstream.expect_restart();
            entry.life = Life::Stopping {
                process,
                // Calls that wait for its handshake have not been sent, and can go to the next.
                is_wanted_again: !is_open && entry.uses.calls > 0,
            };
        }
    }
}
