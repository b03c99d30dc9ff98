//! One request and its response, under an id that the server has never seen.

use std::sync::Arc;

use tokio::sync::oneshot;
use tokio::time::Instant;

use super::{Phase, State, Upstream};
use crate::revision::key;
use crate::{
    Client, Era, Error, Json, List, Message, Method, Object, Outcome, Peer, Request, Revision, code,
};

/// Far above any honest load, and a bound on what a silent server makes us keep.
pub(super) const MAX_IN_FLIGHT: usize = 16_384;

/// How long a server is taken to go on with a call that was cancelled or timed out.
pub(super) const AFTERMATH: std::time::Duration = std::time::Duration::from_secs(30);

pub(super) struct Pending {
    reply: oneshot::Sender<Outcome>,
    pub caller: Option<Caller>,
    /// When the call last showed life, or later while its client is being asked something.
    pub alive: Instant,
}

#[derive(Clone)]
pub(super) struct Caller {
    pub client: Arc<Client>,
    pub peer: Arc<dyn Peer>,
    /// The client's own progress token. The server knows the call's id as that.
    pub progress: Option<Json>,
    /// Listings don't log or ask, so they needn't make it unclear whose call did.
    pub listing: bool,
}

impl Pending {
    pub fn finish(self, outcome: Outcome) {
        let _ = self.reply.send(outcome);
    }
}

/// A request that has been sent. Dropping it before its answer cancels it.
pub(super) struct Sent<'a> {
    upstream: &'a Upstream,
    pub serial: u64,
    reply: oneshot::Receiver<Outcome>,
    cancellable: bool,
}

impl Sent<'_> {
    pub async fn answer(&mut self) -> Outcome {
        (&mut self.reply)
            .await
            .unwrap_or_else(|_| Err(Error::unavailable("The server is gone")))
    }

    /// Gives up when the call has shown no life for the configured time.
    pub async fn answer_in_time(mut self) -> Outcome {
        let (upstream, serial, limit) = (self.upstream, self.serial, self.upstream.options.timeout);
        let mut wait = limit;
        loop {
            if let Ok(outcome) = tokio::time::timeout(wait, self.answer()).await {
                return outcome;
            }
            let alive = upstream
                .state
                .lock()
                .pending
                .get(&serial)
                .map_or_else(Instant::now, |call| call.alive);
            wait = limit.saturating_sub(alive.elapsed());
            if wait.is_zero() {
                let seconds = limit.as_secs();
                let why = format!(
                    "The server gave no answer or progress for {seconds} s, so the call was cancelled"
                );
                return Err(Error::new(code::TIMED_OUT, why));
            }
        }
    }
}

impl Drop for Sent<'_> {
    fn drop(&mut self) {
        let mut state = self.upstream.state.lock();
        let Some(pending) = state.pending.remove(&self.serial) else {
            return;
        };
        if let Some(caller) = pending.caller.as_ref().filter(|caller| !caller.listing) {
            state.abandoned.retain(|_, at| at.elapsed() < AFTERMATH);
            state
                .abandoned
                .insert(caller.client.holder.clone(), Instant::now());
        }
        if self.cancellable {
            let _ = self
                .upstream
                .wire
                .send(Message::cancellation(state.id(self.serial)));
        }
    }
}

impl State {
    pub(super) fn id(&self, serial: u64) -> Json {
        format!("{}{serial}", self.prefix).as_str().into()
    }

    pub(super) fn serial_of(&self, id: &Json) -> Option<u64> {
        id.as_str()?.strip_prefix(&self.prefix)?.parse().ok()
    }
}

impl Upstream {
    /// Sends a client's request to a server that is ready.
    pub(super) async fn exchange(&self, request: Request, peer: Arc<dyn Peer>) -> Outcome {
        let Request {
            method,
            mut params,
            client,
            ..
        } = request;
        let sent = loop {
            {
                let mut state = self.state.lock();
                if let Phase::Ready(handshake) = &*self.phase.borrow() {
                    if handshake.era() == Era::Modern {
                        self.introduce(&mut params, &client);
                    } else if client.log_level.is_some()
                        && !state.verbose
                        && handshake.has(&["logging"])
                    {
                        // The level is one for the process, so it sends all and each client's are filtered.
                        state.verbose = true;
                        let (id, params) = (state.id(0), Object::new().with("level", "debug"));
                        self.wire.send(Message::Request {
                            id,
                            method: Method::SetLogLevel,
                            params,
                        })?;
                    }
                    let caller = Caller {
                        client,
                        peer,
                        progress: None,
                        listing: List::of(&method).is_some(),
                    };
                    break self.send(&mut state, method, params, Some(caller))?;
                }
            }
            self.ready().await?;
        };
        sent.answer_in_time().await
    }

    /// Sends a request for the task that opens the process, whatever the phase.
    pub(super) fn send_own(
        &self,
        era: Era,
        method: Method,
        mut params: Object,
    ) -> Result<Sent<'_>, Error> {
        let mut state = self.living()?;
        if let (Era::Modern, Some(greeter)) = (era, &state.greeter) {
            self.introduce(
                &mut params,
                &Client {
                    version: Revision::MODERN,
                    log_level: None,
                    ..(**greeter).clone()
                },
            );
        }
        self.send(&mut state, method, params, None)
    }

    fn send(
        &self,
        state: &mut State,
        method: Method,
        mut params: Object,
        mut caller: Option<Caller>,
    ) -> Result<Sent<'_>, Error> {
        if state.pending.len() >= MAX_IN_FLIGHT {
            return Err(Error::new(
                code::OVER_LIMIT,
                format!("The server has {MAX_IN_FLIGHT} calls unanswered"),
            ));
        }
        state.serial += 1;
        let (serial, id) = (state.serial, state.id(state.serial));
        if let Some(caller) = &mut caller {
            params.meta(|meta| {
                caller.progress = meta.remove(key::PROGRESS).map(|token| token.detached());
                if caller.progress.is_some() {
                    meta.fill(key::PROGRESS, id.clone());
                }
            });
        }
        let cancellable = !matches!(&method, Method::Initialize | Method::Discover);
        self.wire.send(Message::Request { id, method, params })?;
        let (reply, receiver) = oneshot::channel();
        state.pending.insert(
            serial,
            Pending {
                reply,
                caller,
                alive: Instant::now(),
            },
        );
        Ok(Sent {
            upstream: self,
            serial,
            reply: receiver,
            cancellable,
        })
    }

    /// Says who is calling, as a modern server expects in every request.
    fn introduce(&self, params: &mut Object, client: &Client) {
        let mut capabilities = client.capabilities.object().unwrap_or_default();
        if self.options.shared || client.era() == Era::Legacy {
            super::handshake::remove_tasks(&mut capabilities);
        }
        if self.options.shared && client.era() == Era::Legacy {
            capabilities.remove("roots");
        }
        params.meta(|meta| {
            meta.set(key::VERSION, Revision::MODERN);
            meta.set(key::CAPABILITIES, capabilities);
            client
                .info
                .iter()
                .for_each(|info| meta.set(key::CLIENT_INFO, info.clone()));
            client
                .least_level()
                .iter()
                .for_each(|level| meta.set(key::LOG_LEVEL, Json::of(level)));
        });
    }

    /// Sends a client's notification, unless it is about something that the server never heard of.
    pub(super) fn pass_on(&self, Request { method, params, .. }: Request) -> Result<(), Error> {
        let modern = self
            .handshake()
            .is_some_and(|handshake| handshake.era() == Era::Modern);
        if method == Method::RootsChanged && (self.options.shared || modern) {
            return Ok(());
        }
        self.wire.send(Message::Notification { method, params })
    }

    /// Ends the call that has this id, for a failure on the way. Returns whether there was one.
    pub fn fail(&self, id: &Json, error: Error) -> bool {
        self.finish(id, Err(error))
    }

    pub(super) fn finish(&self, id: &Json, outcome: Outcome) -> bool {
        let mut state = self.state.lock();
        let pending = state
            .serial_of(id)
            .and_then(|serial| state.pending.remove(&serial));
        drop(state);
        pending.map(|pending| pending.finish(outcome)).is_some()
    }
}
