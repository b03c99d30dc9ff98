//! Starting and stopping instances.
//!
//! | [`Life`] | Leaves it when | For |
//! |---|---|---|
//! | `Resting` | It is called | `Queued` |
//! | `Queued` | No other instance is starting cold | `Starting` |
//! | `Starting` | The device has started it | `Running` |
//! | | The device can't | `Resting` |
//! | `Running` | It dies, or we stop it | `Resting` |
//! | | The device stops it | `Stopping` |
//! | `Stopping` | It has ended | `Resting`, or `Queued` if it was called meanwhile |

use std::sync::Arc;
use std::sync::atomic::Ordering;

use broker_mcp::{Client, Error, List, Options, Origin, Sharing, Task, Upstream};
use broker_schema::{Control, Instances, ProcessId};
use tokio::time::{Instant, sleep};

use super::Pool;
use super::calls::Use;
use super::state::{Entry, Instance, LISTER, Life, Spare, State, Uses};
use crate::devices::backoff::Backoff;
use crate::devices::identity::SHARED;
use crate::{secret, store};

const MAX_LOSSES: usize = 256;

/// Why an instance has lost its process.
#[derive(Clone, Copy, PartialEq)]
pub enum Loss {
    Idle,
    MadeRoom,
    Stuck,
    ByOwner,
    /// It died, or the device stopped it.
    Ended,
    /// Nobody is left to miss it.
    Unneeded,
}

impl Loss {
    /// As the end of a sentence about the process.
    fn wording(self) -> Option<&'static str> {
        match self {
            Self::Idle => Some("was stopped for being idle"),
            Self::MadeRoom => Some("was idle, and was stopped to make room for another"),
            Self::Stuck => Some("had stopped answering"),
            Self::ByOwner => Some("was stopped by its owner"),
            Self::Ended => Some("had ended"),
            Self::Unneeded => None,
        }
    }
}

impl Pool {
    /// The entry for `key`, which is made if it is missing.
    pub(super) fn entry<'a>(
        &self,
        state: &'a mut State,
        key: &str,
        client: Option<&Arc<Client>>,
    ) -> &'a mut Entry {
        if !state.entries.contains_key(key) {
            let instance = self.new_instance(key, client.filter(|_| key != SHARED));
            let lists = state.lists.as_ref();
            let entry = Entry {
                announced: lists.map(|lists| lists.of(instance.client.as_deref()).clone()),
                instance,
                life: Life::Resting,
                uses: Uses::default(),
                last_used: Instant::now(),
                is_called: false,
                tools: None,
            };
            state.entries.insert(key.into(), entry);
        }
        state.entries.get_mut(key).expect("it has just been added")
    }

    fn new_instance(&self, key: &str, client: Option<&Arc<Client>>) -> Arc<Instance> {
        let options = Options {
            sharing: match key {
                SHARED => Sharing::Shared,
                _ => Sharing::Own,
            },
            is_on_demand: true,
            timeout: self.context.call_timeout,
        };
        let wire = self
            .context
            .queue
            .wire_to_instance(&self.server.server_id, key);
        let upstream = Upstream::new(wire.clone(), options, None);
        // A modern client's description is a part of its request, which must not be kept whole.
        let client = client.map(|client| Arc::new(client.detached()));
        if let Some(client) = &client {
            upstream.open_for(client);
        }
        Arc::new(Instance {
            key: key.into(),
            client,
            upstream,
            wire,
            denials: Default::default(),
            is_listed: false.into(),
            is_recorded: false.into(),
        })
    }

    /// Sees to it that the instance gets a process. Its calls wait for that from now on.
    pub(super) fn wake(&self, state: &mut State, instance: &Arc<Instance>) {
        let Some(entry) = state.entry_of(instance) else {
            return;
        };
        match &mut entry.life {
            Life::Resting => {
                instance.upstream.expect_restart();
                entry.life = Life::Queued;
                state.queue.push_back(instance.key.clone());
            }
            Life::Stopping {
                is_wanted_again, ..
            } => *is_wanted_again = true,
            Life::Queued | Life::Starting { .. } | Life::Running { .. } => {}
        }
    }

    /// One user's instances share a home, where a launcher such as npx installs the server at its first
    /// start. Two that did so at once would damage each other's files. So until one in that home serves,
    /// they start one by one.
    pub(super) fn start_queued(&self, state: &mut State) {
        for key in std::mem::take(&mut state.queue) {
            let entry = state.entries.get(&key);
            let Some(entry) = entry.filter(|entry| matches!(entry.life, Life::Queued)) else {
                continue;
            };
            let instance = entry.instance.clone();
            let home = state.home_of(&instance);
            // The spare runs in the owner's home.
            let spare = if home.is_none() {
                state.spare
            } else {
                Spare::None
            };
            if state.is_cold(home) || matches!(spare, Spare::Starting { .. }) {
                state.queue.push_back(key);
            } else if let Spare::Running(process) = spare {
                state.spare = Spare::None;
                self.attach(state, &instance, process, Origin::New);
            } else {
                self.request_process(state, &instance);
            }
        }
    }

    pub(super) fn request_process(&self, state: &mut State, instance: &Arc<Instance>) {
        let mut client = instance.client_name();
        if let (Some(client), Some(colleague)) = (&mut client, instance.colleague_name()) {
            *client = format!("{colleague}: {client}");
        }
        match self.send_start(client, state.home_of(instance)) {
            Ok(request) => state.set_life(instance, Life::Starting { request }),
            Err(error) => state.rest(instance, Loss::Unneeded, |it| it.down(error)),
        }
    }

    fn send_start(&self, client: Option<String>, colleague: Option<&str>) -> Result<u64, Error> {
        // It is random, since an answer to an earlier link's request may still come.
        let request = u64::from_be_bytes(secret::random()) >> 11;
        let start = Control::InstanceStart {
            server_id: self.server.server_id.clone(),
            request,
            client,
            colleague: colleague.map(String::from),
        };
        self.context.queue.control(&start).map(|()| request)
    }

    pub(super) fn attach(
        &self,
        state: &mut State,
        instance: &Arc<Instance>,
        process: ProcessId,
        origin: Origin,
    ) {
        instance.upstream.try_first(state.era);
        instance.upstream.change_process(origin, || {
            instance.wire.lead_to(process);
            instance.is_listed.store(false, Ordering::SeqCst);
            instance.is_recorded.store(false, Ordering::SeqCst);
        });
        state.by_process.insert(process, instance.clone());
        let life = Life::Running {
            process,
            started_at: store::now(),
            is_open: false,
            _tending: Task::spawn(self.arc().tend(instance.clone(), process)),
        };
        state.set_life(instance, life);
    }

    pub(super) fn send_stop(&self, process: ProcessId, is_stuck: bool) {
        let _ = self.context.queue.control(&Control::InstanceStop {
            server_id: self.server.server_id.clone(),
            process,
            is_stuck,
        });
    }

    /// Its next call gets a new process. The device starts that only once this one is out of its way.
    pub(super) fn stop(&self, state: &mut State, instance: &Arc<Instance>, loss: Loss) {
        let name = &self.server.name;
        let why = format!("Server {name} was stopped during the call, whose outcome is unknown");
        self.stop_with(state, instance, loss, Error::unavailable(why));
    }

    /// `error` is what its calls get.
    pub(super) fn stop_with(
        &self,
        state: &mut State,
        instance: &Arc<Instance>,
        loss: Loss,
        error: Error,
    ) {
        if let Some(process) = state.entry_of(instance).and_then(|entry| entry.process()) {
            self.send_stop(process, loss == Loss::Stuck);
        }
        state.rest(instance, loss, |upstream| upstream.down(error));
    }

    /// Since when the instance that has been idle for longest has been so.
    pub fn longest_idle(&self) -> Option<Instant> {
        let (since, _) = self.state.lock().longest_idle()?;
        Some(since)
    }

    /// Returns false if none is idle.
    pub fn stop_longest_idle(&self) -> bool {
        self.change(|state| {
            let Some((_, instance)) = state.longest_idle() else {
                return false;
            };
            self.stop(state, &instance, Loss::MadeRoom);
            true
        })
    }

    pub fn holders(&self) -> Vec<String> {
        let state = self.state.lock();
        let mut holders = Vec::new();
        for instance in state.by_process.values() {
            holders.extend(instance.upstream.parked_holders());
            holders.extend(instance.client.as_ref().map(|it| it.holder.clone()));
        }
        holders
    }

    pub fn revoke(&self, holder: &str) {
        self.change(|state| {
            for instance in Vec::from_iter(state.by_process.values().cloned()) {
                instance.upstream.cancel_parked(holder);
                if instance
                    .client
                    .as_ref()
                    .is_some_and(|it| it.holder == holder)
                {
                    let why =
                        "The token was revoked, and the outcome of a call in flight is unknown";
                    self.stop_with(state, &instance, Loss::Unneeded, Error::unavailable(why));
                }
            }
        });
    }

    /// For a rule whose instances are never idle: has a process running before any client asks.
    pub(super) async fn keep_one_running(self: Arc<Self>) {
        let lacks_process = |state: &mut State| {
            let offer = state.offer().filter(|offer| offer.idle_seconds.is_none())?;
            let is_listed = state.lists.as_ref()?.revision == offer.revision;
            let mut entries = state.entries.values();
            let is_at_rest = entries.all(|entry| matches!(entry.life, Life::Resting));
            (is_listed && is_at_rest && state.spare == Spare::None).then_some(offer.instances)
        };
        let mut backoff = Backoff::default();
        loop {
            self.until(lacks_process).await;
            self.change(|state| match lacks_process(state) {
                Some(Instances::Shared) => {
                    let instance = self.entry(state, SHARED, None).instance.clone();
                    self.wake(state, &instance);
                }
                Some(_) => {
                    if let Ok(request) = self.send_start(Some("the next client".into()), None) {
                        state.spare = Spare::Starting { request };
                    }
                }
                None => {}
            });
            sleep(backoff.next_wait()).await;
        }
    }

    /// A client that watches resources has no reason to call, so its process is replaced unasked.
    /// Never returns.
    pub(super) async fn restart_for_subscriptions(&self, usage: &Use<'_>) {
        let lacks_process = |state: &mut State| {
            state.offer()?;
            let entry = state.entry_of(&usage.instance)?;
            (entry.uses.subscriptions > 0 && matches!(entry.life, Life::Resting)).then_some(())
        };
        let mut backoff = Backoff::default();
        loop {
            self.until(lacks_process).await;
            self.change(|state| {
                let instance = &usage.instance;
                let has_room = instance
                    .client
                    .as_ref()
                    .is_none_or(|client| self.make_room_for(state, client, &instance.key).is_ok());
                if has_room {
                    self.wake(state, instance);
                }
            });
            sleep(backoff.next_wait()).await;
        }
    }
}

impl State {
    /// Whether a process is starting in this home, and none serves there yet.
    fn is_cold(&self, home: Option<&str>) -> bool {
        let mut is_under_way = false;
        for entry in self.entries.values() {
            if self.home_of(&entry.instance) != home {
                continue;
            }
            if entry.is_open() && entry.instance.key != LISTER {
                return false;
            }
            is_under_way |= matches!(entry.life, Life::Starting { .. } | Life::Running { .. });
        }
        is_under_way
    }

    pub fn set_life(&mut self, instance: &Arc<Instance>, life: Life) {
        if let Some(entry) = self.entry_of(instance) {
            entry.life = life;
        }
    }

    /// The instance has no process any more. `tell` says so to its upstream.
    pub fn rest(&mut self, instance: &Arc<Instance>, loss: Loss, tell: impl FnOnce(&Upstream)) {
        let Some(entry) = self.entry_of(instance) else {
            return;
        };
        tell(&instance.upstream);
        let process = entry.process();
        let was_called = std::mem::take(&mut entry.is_called);
        entry.life = Life::Resting;
        entry.tools = None;
        if let Some(process) = process {
            self.by_process.remove(&process);
        }
        if was_called && loss != Loss::Unneeded {
            // The client gets the stored lists again, which lack what its calls have added.
            instance.upstream.announce(&List::CHANGING);
            self.remember_loss(&instance.key, loss);
        }
    }

    /// So that the client is told at its next call.
    pub fn remember_loss(&mut self, key: &str, loss: Loss) {
        self.losses.retain(|(other, _)| other != key);
        if self.losses.len() == MAX_LOSSES {
            self.losses.pop_front();
        }
        let wording = loss.wording();
        self.losses
            .extend(wording.map(|wording| (key.into(), wording)));
    }

    fn longest_idle(&self) -> Option<(Instant, Arc<Instance>)> {
        let entries = self.entries.values();
        let idle = entries.filter_map(|entry| Some((entry.idle_since()?, entry.instance.clone())));
        idle.min_by_key(|(since, _)| *since)
    }
}
