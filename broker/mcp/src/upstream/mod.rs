//! One server, opened once in the revision that it speaks, and called by clients of any revision.
//!
//! [`Upstream`] is a shell of locks, timers and channels. What to do is decided by parts that have
//! no I/O and no clock of their own:
//!
//! | Part | Decides | Its shell |
//! |---|---|---|
//! | [`prober`] | How to open a process, and which era to try next time | [`opening`] |
//! | [`calls`] | Ids, time limits, and whose call a server's message is about | [`exchange`], [`inbound`] |
//! | [`callers`] | Whose business a shared process's messages are | |
//! | [`listeners`] | Which listens a notification goes to | [`listen`], [`subscriber`] |
//! | [`sharing`] | What differs between a server with many clients and a server with one | |
//!
//! [`translate`], [`parking`] and [`tasks`] sit on top, for a client and a server of different eras.

mod callers;
mod calls;
mod exchange;
mod handshake;
mod inbound;
mod listen;
mod listeners;
mod opening;
mod parking;
mod prober;
mod sharing;
mod silence;
mod subscriber;
mod tasks;
mod translate;

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};

pub use self::callers::Callers;
use self::calls::{CallTable, MAX_IN_FLIGHT};
pub use self::handshake::{Handshake, Memory};
use self::listeners::Listeners;
use self::opening::{Claims, Opening};
use self::parking::ParkedCalls;
use self::prober::Prober;
pub use self::sharing::Sharing;
use self::silence::Silence;
use crate::{
    Client, Era, Error, Filter, List, Message, Method, Object, Outcome, Peer, Request, Service,
    code,
};

/// How long a call waits for a server that is starting, which may mean downloading it.
const START_LIMIT: Duration = Duration::from_secs(300);
/// How long a person has to answer a server's request.
const ASK_LIMIT: Duration = Duration::from_secs(900);

/// The way to the server. What comes back is given to [`Upstream::receive`].
pub trait Wire: Send + Sync {
    /// Queues the message. It is called with the [`Upstream`] locked, so it must neither wait nor
    /// call back.
    fn send(&self, message: Message) -> Result<(), Error>;
}

/// How an [`Upstream`] treats its server.
#[derive(Clone)]
pub struct Options {
    pub sharing: Sharing,
    /// Whether a process is started only for a call. Listeners then don't wait for one.
    pub is_on_demand: bool,
    /// How long a call may go without its answer or progress.
    pub timeout: Duration,
}

/// Whether the server can be called.
#[derive(Clone)]
pub enum Phase {
    /// The handshake is yet to finish. Calls wait.
    Opening,
    Ready(Arc<Handshake>),
    /// It runs but refused the handshake, which the next call tries again.
    Refused(Error),
    /// There is no process, or no way to it. Calls fail.
    Down(Error),
}

/// What a process has been through before we meet it.
pub enum Origin {
    New,
    /// It was running already, and may have been opened before, with this handshake.
    Running {
        handshake: Option<Handshake>,
        callers: Callers,
    },
}

/// One server, through any number of its processes. It is called as a [`Service`].
pub struct Upstream {
    this: Weak<Self>,
    wire: Box<dyn Wire>,
    /// As in [`Options`], like the next two.
    sharing: Sharing,
    is_on_demand: bool,
    timeout: Duration,
    state: Mutex<State>,
    /// Reads `State::phase` without the lock.
    phase: watch::Receiver<Phase>,
    /// Marked when the listeners want something else, and when the server has answered for them.
    subscriptions_changed: watch::Sender<()>,
    /// Why it won't be used again, once it has been closed.
    closed: watch::Sender<Option<Error>>,
    parked: ParkedCalls,
    silence: Silence,
}

/// All that must change together when a process begins or ends.
struct State {
    phase: watch::Sender<Phase>,
    prober: Prober,
    calls: CallTable<oneshot::Sender<Outcome>, inbound::AskGuard>,
    listeners: Listeners,
    opening: Opening,
    /// The client in whose name the server is opened.
    opener: Arc<Client>,
    claims: Claims,
    /// What later calls get in place of the error in `Phase::Down`, which is not for every client.
    censored: Option<Error>,
    /// True for a server with one client, until that client's first call.
    awaits_first_call: bool,
}

/// The time as tokio has it, which a test can pause.
fn now() -> Instant {
    tokio::time::Instant::now().into_std()
}

impl Upstream {
    /// `first` is the era to try first, if there is a reason to prefer one.
    pub fn new(wire: impl Wire + 'static, options: Options, first: Option<Era>) -> Arc<Self> {
        let sharing = options.sharing;
        let (phase_sender, phase) = watch::channel(Phase::Opening);
        let state = State {
            phase: phase_sender,
            prober: Prober::new(first, sharing.wire_kind()),
            calls: CallTable::new(
                format!("{:.12}-", crate::nonce()),
                options.timeout,
                sharing == Sharing::Shared,
            ),
            listeners: Listeners::default(),
            opening: Opening::default(),
            opener: Arc::new(sharing::client_for_all()),
            claims: Claims::All,
            censored: None,
            awaits_first_call: sharing.is_opened_by_its_client(),
        };
        Arc::new_cyclic(|this| Self {
            this: this.clone(),
            wire: Box::new(wire),
            sharing,
            is_on_demand: options.is_on_demand,
            timeout: options.timeout,
            state: Mutex::new(state),
            phase,
            subscriptions_changed: watch::Sender::new(()),
            closed: watch::Sender::new(None),
            parked: ParkedCalls::default(),
            silence: Silence::default(),
        })
    }

    /// A reference for a task to own.
    fn arc(&self) -> Arc<Self> {
        self.this.upgrade().expect("it is borrowed from its Arc")
    }

    /// The phase, and its changes from here on.
    pub fn phase(&self) -> watch::Receiver<Phase> {
        self.state.lock().phase.subscribe()
    }

    /// What the server said of itself, if it is ready.
    pub fn handshake(&self) -> Option<Arc<Handshake>> {
        match &*self.phase.borrow() {
            Phase::Ready(handshake) => Some(handshake.clone()),
            _ => None,
        }
    }

    /// What to store, for [`Self::new`] and [`Self::resume`] when this server is met again.
    pub fn memory(&self) -> Memory {
        let state = self.state.lock();
        let current = self.handshake();
        Memory {
            first: state.prober.known_era(),
            handshake: current.as_deref().or(state.prober.earlier()).cloned(),
            callers: state.calls.callers().cloned().unwrap_or_default(),
        }
    }

    /// Its processes are opened in the name of `client` from now on.
    pub fn open_for(&self, client: &Client) {
        let mut state = self.state.lock();
        state.opener = Arc::new(sharing::opener(client));
        state.claims = Claims::OfClient;
    }

    /// The era to try first with its next process, if that is known.
    pub fn try_first(&self, era: Option<Era>) {
        if let Some(era) = era {
            self.state.lock().prober.learn(era);
        }
    }

    /// Whether any client's call is open at the server. A parked call counts, and a listing doesn't.
    pub fn has_calls(&self) -> bool {
        self.state.lock().calls.has_wanted_calls()
    }

    /// Whether all that the process says is surely no other credential's business.
    pub fn serves_only(&self, holder: &str) -> bool {
        self.state.lock().calls.serves_only(holder)
    }

    /// Counts the client of `request` among a shared process's callers before that is sent, and returns
    /// them. `None` for a request that gives the process nothing to work on.
    pub async fn note_caller(&self, request: &Request) -> Result<Option<Callers>, Error> {
        match &request.method {
            Method::Listen if Filter::of(&request.params)?.watches_items() => {}
            Method::Listen | Method::Discover | Method::RootsChanged => return Ok(None),
            method if List::of(method).is_some() => return Ok(None),
            _ => drop(self.ready_for(&request.client).await?),
        }
        let calls = &mut self.state.lock().calls;
        calls.add_caller(&request.client.holder);
        Ok(calls.callers().cloned())
    }

    /// There is a new process. Calls to the old one fail; listeners stay.
    pub fn started(&self) {
        self.change_process(Origin::New, || {});
    }

    /// The wire leads to another process from now on, once `switch_wire` has run. Nothing that was meant
    /// for the old process is sent after that.
    pub fn change_process(&self, origin: Origin, switch_wire: impl FnOnce()) {
        let mut state = self.state.lock();
        state.end_process(&Error::unavailable(
            "The server was restarted during the call, whose outcome is unknown",
        ));
        switch_wire();
        self.silence.heard();
        let (earlier, callers) = match origin {
            Origin::New => (None, Callers::Nobody),
            Origin::Running { handshake, callers } => {
                (Some(handshake.unwrap_or_else(Handshake::assumed)), callers)
            }
        };
        let state = &mut *state;
        state.calls.process_began(callers);
        for holder in state.listeners.subscribers() {
            state.calls.add_caller(holder);
        }
        self.open(state, earlier);
    }

    /// The process was running already: see [`Origin::Running`].
    pub fn resume(&self, handshake: Option<Handshake>, callers: Callers) {
        self.change_process(Origin::Running { handshake, callers }, || {});
    }

    /// The server has forgotten its handshake and subscriptions. Calls in flight are left for the
    /// wire to answer or fail.
    pub fn reopen(&self) {
        self.open(&mut self.state.lock(), None);
    }

    /// The process has ended. Returns true if the probe of its era may have ended it. Calls then go
    /// on waiting, so the caller must have the server started again. That process isn't probed.
    ///
    /// `report` may quote what the process printed. A client of a shared one gets `censored` instead,
    /// unless that can't be about another's call.
    pub fn exited(&self, report: Error, censored: Error) -> bool {
        let mut state = self.state.lock();
        let probe_is_suspected = state.prober.exited();
        state.opening.stop();
        for (reply, may_know) in state.calls.process_ended() {
            let error = if may_know { &report } else { &censored };
            let _ = reply.send(Err(error.clone()));
        }
        if !probe_is_suspected {
            let was_called = state
                .calls
                .callers()
                .is_some_and(|it| *it != Callers::Nobody);
            state.censored = was_called.then_some(censored);
            state.phase.send_replace(Phase::Down(report));
        }
        probe_is_suspected
    }

    /// Whether the error in [`Phase::Down`] is one that clients don't get.
    pub fn hides_why_it_is_down(&self) -> bool {
        self.state.lock().censored.is_some()
    }

    /// The process that was to be replaced has ended. Its calls fail, and the others go on waiting.
    pub fn end_calls(&self, error: &Error) {
        self.state.lock().end_process(error);
    }

    /// The process is about to be replaced. It may still answer its calls, and new ones wait for the next.
    pub fn expect_restart(&self) {
        let mut state = self.state.lock();
        state.prober.stop();
        state.opening.stop();
        state.phase.send_replace(Phase::Opening);
    }

    /// There is no process, or no way to it. Calls fail with `error` until it has [`Self::started`].
    pub fn down(&self, error: Error) {
        let mut state = self.state.lock();
        state.end_process(&error);
        state.censored = None;
        state.phase.send_replace(Phase::Down(error));
    }

    /// It won't be used again. Beyond [`Self::down`], this ends listens and parked calls.
    pub fn close(&self, error: Error) {
        self.down(error.clone());
        self.closed.send_replace(Some(error));
        self.parked.cancel_all();
        self.subscriptions_changed.send_replace(());
    }

    /// Waits until calls can be sent.
    pub async fn ready(&self) -> Result<Arc<Handshake>, Error> {
        let mut phase = self.wait_in_line()?;
        let opened = phase.wait_for(|phase| !matches!(phase, Phase::Opening));
        let opened = tokio::time::timeout(START_LIMIT, opened).await;
        let phase = opened.ok().and_then(Result::ok).map(|phase| phase.clone());
        match phase {
            Some(Phase::Ready(handshake)) => Ok(handshake),
            Some(Phase::Refused(error)) => Err(error),
            Some(Phase::Down(error)) => Err(self.state.lock().censored.clone().unwrap_or(error)),
            Some(Phase::Opening) | None => Err(Error::new(
                code::TIMED_OUT,
                "The server is still starting: try again later",
            )),
        }
    }

    /// As [`Self::phase`], with a bound on the number of calls that wait.
    fn wait_in_line(&self) -> Result<watch::Receiver<Phase>, Error> {
        let state = self.state.lock();
        // One of the receivers is `self.phase`.
        let waiting = state.phase.receiver_count() - 1;
        if waiting >= MAX_IN_FLIGHT {
            return Err(Error::new(
                code::OVER_LIMIT,
                "Too many calls are waiting for the server to start",
            ));
        }
        Ok(state.phase.subscribe())
    }

    /// As [`Self::ready`], but first begins a handshake if one is waiting for a call.
    async fn ready_for(&self, client: &Arc<Client>) -> Result<Arc<Handshake>, Error> {
        if let Some(handshake) = self.handshake() {
            return Ok(handshake);
        }
        self.open_on_demand(client);
        self.ready().await
    }

    async fn answer(&self, mut request: Request, peer: Arc<dyn Peer>) -> Outcome {
        let handshake = self.ready_for(&request.client).await?;
        let client_era = request.client.era();
        let server_era = handshake.era();
        let has_tasks = self.sharing.offers_tasks(client_era, server_era);
        if request.method == Method::Discover {
            return Ok(handshake.describe(has_tasks));
        }
        if !has_tasks {
            if request.method.is_about_tasks() {
                return Err(Error::method_not_found(request.method.as_str()));
            }
            request.params.remove("task");
        }
        if request.one_way {
            return self.forward(request, server_era).map(|()| Object::new());
        }
        let hides_task_tools = !has_tasks && request.method == Method::ListTools;
        let outcome = match (client_era, server_era) {
            (Era::Legacy, Era::Legacy) | (Era::Modern, Era::Modern) => {
                self.exchange(request, peer).await
            }
            // Boxed, since this future is large and would otherwise be part of every call's.
            (Era::Legacy, Era::Modern) => {
                Box::pin(self.answer_for_legacy_client(request, peer)).await
            }
            (Era::Modern, Era::Legacy) => {
                self.answer_for_modern_client(request, peer, &handshake)
                    .await
            }
        };
        if hides_task_tools {
            return Ok(tasks::list_without_tasks(outcome?, server_era));
        }
        outcome
    }
}

impl State {
    /// Stops all work on the process, and fails its calls with `error`.
    fn end_process(&mut self, error: &Error) {
        self.prober.stop();
        self.opening.stop();
        for (reply, _) in self.calls.process_ended() {
            let _ = reply.send(Err(error.clone()));
        }
    }
}

impl Service for Upstream {
    fn call(&self, request: Request, peer: Arc<dyn Peer>) -> BoxFuture<'_, Outcome> {
        match request.method {
            Method::Listen => Box::pin(self.listen(request, peer)),
            _ => Box::pin(self.answer(request, peer)),
        }
    }
}
