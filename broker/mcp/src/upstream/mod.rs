//! One server, opened once in the revision that it speaks, and shared by clients of any revision.

mod exchange;
mod handshake;
mod inbound;
mod listen;
mod parking;
mod subscribe;
mod translate;

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use exchange::{MAX_IN_FLIGHT, Pending};
use futures_util::future::BoxFuture;
pub use handshake::{Handshake, Memory};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::{
    Client, Era, Error, Json, Message, Method, Object, Outcome, Peer, Request, Revision, Service,
    Task, code,
};

/// How long a call waits for a server that is starting, which may mean downloading it.
const START_LIMIT: Duration = Duration::from_secs(300);

/// The way to the server.
pub trait Wire: Send + Sync {
    /// Queues the message without waiting, and without calling back into the [`Upstream`].
    fn send(&self, message: Message) -> Result<(), Error>;
}

#[derive(Clone)]
pub struct Options {
    /// A shared server is opened by [`Upstream::started`], in this program's name and without roots or
    /// tasks. One that isn't is opened by the first call, in its client's name.
    pub shared: bool,
    /// How long a call may go without its answer or progress.
    pub timeout: Duration,
}

#[derive(Clone)]
pub enum Phase {
    /// Calls wait.
    Opening,
    Ready(Arc<Handshake>),
    /// It runs but refused the handshake, which the next call tries again.
    Refused(Error),
    Down(Error),
}

pub struct Upstream {
    this: Weak<Self>,
    wire: Box<dyn Wire>,
    options: Options,
    /// Changed only with `state` locked, so that the two agree.
    phase: watch::Sender<Phase>,
    /// Marked when what the listeners want may have changed, and when the server has answered for them.
    interest: watch::Sender<()>,
    /// Why it won't be used again.
    closed: watch::Sender<Option<Error>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// With `serial`, makes ids that no other run of this program will use.
    prefix: String,
    serial: u64,
    pending: HashMap<u64, Pending>,
    /// When each credential last gave up on a call, which the server may still be working on.
    abandoned: HashMap<String, tokio::time::Instant>,
    /// Opens the process and keeps its subscriptions.
    life: Option<Task>,
    /// In whose name it is opened.
    greeter: Option<Arc<Client>>,
    first: Option<Era>,
    /// What a resumed process is thought to have said, while that is being checked.
    earlier: Option<Handshake>,
    /// Whether a legacy server has been told to send every log.
    verbose: bool,
    /// The server's own requests, by [`crate::message::id_key`].
    asks: HashMap<String, Task>,
    listening: listen::Listening,
    parked: HashMap<String, parking::Parked>,
}

impl Upstream {
    /// `first` is the era to try first, if there is a reason to prefer one.
    pub fn new(wire: impl Wire + 'static, options: Options, first: Option<Era>) -> Arc<Self> {
        let greeter = options.shared.then(|| {
            let elicitation = Object::new()
                .with("form", Object::new())
                .with("url", Object::new());
            let capabilities = Object::new()
                .with("sampling", Object::new())
                .with("elicitation", elicitation);
            Arc::new(Client {
                capabilities: Json::from(capabilities).detached(),
                ..Client::own(Revision::LATEST_LEGACY)
            })
        });
        let state = State {
            prefix: format!("{:.12}-", crate::nonce()),
            greeter,
            first,
            ..State::default()
        };
        Arc::new_cyclic(|this| Self {
            this: this.clone(),
            wire: Box::new(wire),
            options,
            phase: watch::Sender::new(Phase::Opening),
            interest: watch::Sender::new(()),
            closed: watch::Sender::new(None),
            state: Mutex::new(state),
        })
    }

    fn arc(&self) -> Arc<Self> {
        self.this.upgrade().expect("it is borrowed from its Arc")
    }

    pub fn phase(&self) -> watch::Receiver<Phase> {
        self.phase.subscribe()
    }

    /// What to give [`Self::resume`] if this process is met again.
    pub fn memory(&self) -> Memory {
        let state = self.state.lock();
        let handshake = self
            .handshake()
            .map(|known| (*known).clone())
            .or_else(|| state.earlier.clone());
        Memory {
            first: state.first,
            handshake,
        }
    }

    pub fn handshake(&self) -> Option<Arc<Handshake>> {
        if let Phase::Ready(handshake) = &*self.phase.borrow() {
            Some(handshake.clone())
        } else {
            None
        }
    }

    /// There is a new process. Calls to the old one fail; listeners stay.
    pub fn started(&self) {
        let mut state = self.state.lock();
        state.end_life(&Error::unavailable(
            "The server was restarted during the call, whose outcome is unknown",
        ));
        self.open(&mut state, None);
    }

    /// The process was running already, and may have been opened before, with this `handshake`.
    pub fn resume(&self, handshake: Option<Handshake>) {
        self.open(
            &mut self.state.lock(),
            Some(handshake.unwrap_or_else(Handshake::assumed)),
        );
    }

    /// The server has forgotten its handshake and subscriptions. Calls in flight are left to the wire.
    pub fn reopen(&self) {
        self.open(&mut self.state.lock(), None);
    }

    /// The process has ended. Returns true if the probe of its revision may have ended it: calls then go
    /// on waiting, and the next process isn't probed.
    pub fn exited(&self, error: Error) -> bool {
        let mut state = self.state.lock();
        let probing = state.first.is_none()
            && state.life.is_some()
            && matches!(*self.phase.borrow(), Phase::Opening);
        state.end_life(&error);
        if probing {
            state.first = Some(Era::Legacy);
        } else {
            self.phase.send_replace(Phase::Down(error));
        }
        probing
    }

    /// There is no process, or no way to it. Calls fail with `error` until it has [`Self::started`].
    pub fn down(&self, error: Error) {
        let mut state = self.state.lock();
        state.end_life(&error);
        self.phase.send_replace(Phase::Down(error));
    }

    /// It won't be used again: this also ends listens and parked calls.
    pub fn close(&self, error: Error) {
        self.down(error.clone());
        self.closed.send_replace(Some(error));
        let _dropped_unlocked = std::mem::take(&mut self.state.lock().parked);
        self.interest.send_replace(());
    }

    /// Waits until calls can be sent.
    pub async fn ready(&self) -> Result<Arc<Handshake>, Error> {
        if self.phase.receiver_count() >= MAX_IN_FLIGHT {
            return Err(Error::new(
                code::OVER_LIMIT,
                "Too many calls are waiting for the server to start",
            ));
        }
        let mut phase = self.phase();
        let settled = phase.wait_for(|phase| !matches!(phase, Phase::Opening));
        match tokio::time::timeout(START_LIMIT, settled)
            .await
            .ok()
            .and_then(Result::ok)
            .as_deref()
        {
            Some(Phase::Ready(handshake)) => Ok(handshake.clone()),
            Some(Phase::Refused(error) | Phase::Down(error)) => Err(error.clone()),
            _ => Err(Error::new(
                code::TIMED_OUT,
                "The server is still starting: try again later",
            )),
        }
    }

    async fn ready_for(&self, client: &Arc<Client>) -> Result<Arc<Handshake>, Error> {
        if let Some(handshake) = self.handshake() {
            return Ok(handshake);
        }
        {
            let mut state = self.state.lock();
            if state.greeter.is_none() || matches!(*self.phase.borrow(), Phase::Refused(_)) {
                if !self.options.shared {
                    state.greeter = Some(client.clone());
                }
                self.open(&mut state, None);
            }
        }
        self.ready().await
    }

    /// Whether clients of this era can use tasks: they belong to one client, and changed shape in 2026.
    fn has_tasks(&self, client: &Client, handshake: &Handshake) -> bool {
        !self.options.shared && client.era() == handshake.era()
    }
}

impl State {
    fn end_life(&mut self, error: &Error) {
        (self.life, self.earlier) = (None, None);
        self.asks.clear();
        self.abandoned.clear();
        self.pending
            .drain()
            .for_each(|(_, pending)| pending.finish(Err(error.clone())));
    }
}

impl Service for Upstream {
    fn call(&self, mut request: Request, peer: Arc<dyn Peer>) -> BoxFuture<'_, Outcome> {
        if request.method == Method::Listen {
            return Box::pin(self.listen(request, peer));
        }
        Box::pin(async move {
            let handshake = self.ready_for(&request.client).await?;
            let tasks = self.has_tasks(&request.client, &handshake);
            if !tasks {
                request.params.remove("task");
            }
            match (&request.method, request.client.era(), handshake.era()) {
                (Method::Discover, ..) => Ok(handshake.describe(tasks)),
                (method, ..) if !tasks && method.is_about_tasks() => {
                    Err(Error::method_not_found(method))
                }
                _ if request.one_way => self.pass_on(request).map(|()| Object::new()),
                (_, Era::Legacy, Era::Legacy) | (_, Era::Modern, Era::Modern) => {
                    self.exchange(request, peer).await
                }
                (_, Era::Legacy, Era::Modern) => {
                    Box::pin(self.answer_for_legacy_client(request, peer)).await
                }
                (_, Era::Modern, Era::Legacy) => {
                    self.answer_for_modern_client(request, peer, &handshake)
                        .await
                }
            }
        })
    }
}
