//! The shell around the [`Prober`](super::prober::Prober): it sends the prober's requests, brings it
//! their answers, and keeps its timer.
//!
//! All of that happens with the state locked, so no step of a handshake can reach a later process.
//! The one task that works on a process for longer does so through an [`OpenProcess`].

use std::sync::Arc;
use std::time::Instant;

use parking_lot::MutexGuard;
use tokio::sync::watch;

use super::calls::CallId;
use super::exchange::Sent;
use super::handshake::initialize_params;
use super::listeners::Subscriptions;
use super::prober::Action;
use super::sharing::client_for_all;
use super::{Handshake, Phase, State, Upstream, now, subscriber};
use crate::extension;
use crate::revision::key;
use crate::{Client, Era, Error, Filter, Message, Method, Object, Outcome, Revision, Task};

/// What holds from one handshake until the next. A new handshake begins with a new one.
#[derive(Default)]
pub struct Opening {
    /// Goes up whenever work on a process must stop.
    generation: u64,
    /// The prober's unanswered requests.
    probes: Vec<(CallId, Probe)>,
    /// The prober's timer, and after the handshake the task that keeps the subscriptions.
    task: Option<Task>,
    /// Whether a legacy server has been told to send its logs of every level.
    pub sends_all_logs: bool,
    pub subscriptions: Subscriptions,
}

/// The capabilities that a server is told of in its handshake.
#[derive(Clone, Copy, PartialEq)]
pub enum Claims {
    /// Those of the client in whose name it is opened.
    OfClient,
    /// Those of [`client_for_all`].
    All,
    /// No capabilities, because it has refused a handshake with `All`.
    None,
}

/// A request of the prober's.
#[derive(Clone, Copy)]
enum Probe {
    Greeting(Era),
    Check,
}

impl Opening {
    /// Ends the work on this process.
    pub fn stop(&mut self) {
        self.generation += 1;
        self.probes.clear();
        self.task = None;
    }
}

impl Upstream {
    /// Begins a handshake, in place of any other. `earlier` is as in `Prober::open`.
    pub(super) fn open(&self, state: &mut State, earlier: Option<Handshake>) {
        state.opening = Opening {
            generation: state.opening.generation + 1,
            ..Opening::default()
        };
        if state.claims == Claims::None {
            state.claims = Claims::All;
            state.opener = Arc::new(client_for_all());
        }
        state.phase.send_replace(Phase::Opening);
        let action = state.prober.open(earlier, now());
        self.drive_prober(state, Some(action));
    }

    /// Begins a handshake for a call of `client`, if the server has yet to get its first call or has
    /// refused the last handshake.
    pub(super) fn open_on_demand(&self, client: &Arc<Client>) {
        let mut state = self.state.lock();
        let was_refused = matches!(*self.phase.borrow(), Phase::Refused(_));
        if !state.awaits_first_call && !was_refused {
            return;
        }
        state.awaits_first_call = false;
        if self.sharing.is_opened_by_its_client() {
            state.opener = client.clone();
            state.claims = Claims::OfClient;
        }
        self.open(&mut state, None);
    }

    /// Gives the prober the outcome of `call`. Returns whether that was a request of its own.
    pub(super) fn probe_answered(&self, state: &mut State, call: CallId, outcome: Outcome) -> bool {
        let probes = &mut state.opening.probes;
        let Some(index) = probes.iter().position(|(id, _)| *id == call) else {
            return false;
        };
        let (_, probe) = probes.remove(index);
        let action = state.report_probe(probe, outcome);
        self.drive_prober(state, action);
        true
    }

    /// Carries out the prober's actions until it has to wait, and sets its timer.
    fn drive_prober(&self, state: &mut State, mut next: Option<Action>) {
        while let Some(action) = next {
            next = match action {
                Action::Greet(era) => {
                    let (method, params) = match era {
                        Era::Modern => (Method::Discover, self.own_params(state, Object::new())),
                        Era::Legacy => (Method::Initialize, initialize_params(&state.opener)),
                    };
                    self.send_probe(state, Probe::Greeting(era), method, params)
                }
                Action::Check(method) => {
                    self.send_probe(state, Probe::Check, method, Object::new())
                }
                Action::Open { handshake, confirm } => {
                    return self.finish_handshake(state, handshake, confirm);
                }
                // Older servers refuse a capability that they don't know, where newer ones ignore it.
                Action::Refuse(_) if state.claims == Claims::All => {
                    state.claims = Claims::None;
                    state.opener = Arc::new(Client::own(Revision::LATEST_LEGACY));
                    Some(state.prober.open(None, now()))
                }
                Action::Refuse(error) => return state.refuse(error),
            };
        }
        state.opening.task = state.prober.deadline().map(|due| self.tick_at(due));
    }

    /// A request that can't be sent is reported to the prober at once, whose next action is returned.
    fn send_probe(
        &self,
        state: &mut State,
        probe: Probe,
        method: Method,
        params: Object,
    ) -> Option<Action> {
        let (call, id) = state.calls.new_id();
        if let Err(error) = self.wire.send(Message::Request { id, method, params }) {
            return state.report_probe(probe, Err(error));
        }
        state.opening.probes.push((call, probe));
        None
    }

    /// A timer that fires as it is being replaced does no harm: the prober checks its own deadline.
    fn tick_at(&self, due: Instant) -> Task {
        let this = self.arc();
        Task::spawn(async move {
            tokio::time::sleep_until(due.into()).await;
            let mut state = this.state.lock();
            if let Some(action) = state.prober.tick(now()) {
                this.drive_prober(&mut state, Some(action));
            }
        })
    }

    /// Hands the process to the subscriber, which makes it ready once its subscriptions are restored.
    fn finish_handshake(&self, state: &mut State, handshake: Handshake, confirm: bool) {
        let confirmation = Message::notification(Method::Initialized, Object::new());
        if confirm && let Err(error) = self.wire.send(confirmation) {
            return state.refuse(error);
        }
        state.opening.stop();
        let process = OpenProcess {
            upstream: self.arc(),
            generation: state.opening.generation,
            handshake: Arc::new(handshake),
        };
        state.opening.task = Some(Task::spawn(subscriber::run(process)));
    }

    /// `params`, as a modern server expects them in a request that no client made.
    fn own_params(&self, state: &State, mut params: Object) -> Object {
        let client = Client {
            version: Revision::MODERN,
            log_level: None,
            ..(*state.opener).clone()
        };
        self.sharing.introduce(&client, &mut params);
        params
    }
}

impl State {
    fn report_probe(&mut self, probe: Probe, outcome: Outcome) -> Option<Action> {
        let Probe::Greeting(era) = probe else {
            return self.prober.checked(outcome.is_ok(), now());
        };
        let answer = outcome.and_then(|result| match era {
            Era::Modern => Handshake::from_discover(&result),
            Era::Legacy => Ok(Handshake::from_initialize(&result, &self.opener)),
        });
        self.prober.greeted(era, answer, now())
    }

    fn refuse(&mut self, error: Error) {
        self.opening.stop();
        self.phase.send_replace(Phase::Refused(error));
    }
}

/// A task's only way to a process that has had its handshake.
///
/// A task that is aborted still runs until its next `await`, by when there may be another process.
/// So every use of this fails from the moment that its own process has ended or been opened again.
pub struct OpenProcess {
    upstream: Arc<Upstream>,
    generation: u64,
    pub handshake: Arc<Handshake>,
}

impl OpenProcess {
    pub fn lock(&self) -> Result<MutexGuard<'_, State>, Error> {
        let state = self.upstream.state.lock();
        if state.opening.generation != self.generation {
            return Err(Error::unavailable("The server was restarted"));
        }
        Ok(state)
    }

    /// Sends a request of our own, whatever the phase.
    pub fn send(&self, method: Method, mut params: Object) -> Result<Sent<'_>, Error> {
        let mut state = self.lock()?;
        if self.handshake.era() == Era::Modern {
            params = self.upstream.own_params(&state, params);
        }
        if params.child("notifications").get("taskIds").is_some() {
            // A server refuses a listen for tasks from a client that has not declared them.
            params.meta(|meta| {
                let declared = meta.child(key::CAPABILITIES);
                let with_tasks = extension::declare(declared, extension::TASKS, Object::new());
                meta.set(key::CAPABILITIES, with_tasks);
            });
        }
        self.upstream.send(&mut state, method, params, None)
    }

    /// Lets calls through, and tells listeners that each of the server's lists may have changed.
    /// A new process that was started on demand is not announced here: whoever started it compares its
    /// lists with the stored ones, and announces only a difference.
    pub fn announce_ready(&self) -> Result<(), Error> {
        let ready = Phase::Ready(self.handshake.clone());
        let before = self.lock()?.phase.send_replace(ready);
        if self.upstream.is_on_demand && !matches!(before, Phase::Ready(_)) {
            return Ok(());
        }
        let lists = Filter {
            tools: self.handshake.has(&["tools"]),
            prompts: self.handshake.has(&["prompts"]),
            resources: self.handshake.has(&["resources"]),
            ..Filter::default()
        };
        for change in lists.changes() {
            self.upstream.broadcast(change, Object::new());
        }
        Ok(())
    }

    /// The signal between the listeners and the subscriber. Waking either in vain does no harm.
    pub fn subscriptions_changed(&self) -> &watch::Sender<()> {
        &self.upstream.subscriptions_changed
    }
}
