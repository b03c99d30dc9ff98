//! The requests that are open between us and one process, in both directions. No I/O: events go in
//! with the time, and what to send or to finish comes out.
//!
//! A *call* is a request to the server. It is sent under an id that we make, which is also its
//! progress token, so clients may use the same ids and tokens as one another. An *ask* is a request
//! from the server, which is put to the client whose call caused it.
//!
//! | A call is | Event | Action | Then it is |
//! |---|---|---|---|
//! | | [`begin`](CallTable::begin) | send the request | running |
//! | running | [`progressed`](CallTable::progressed) | tell the client | running, with its clock reset |
//! | either | [`ask_opened`](CallTable::ask_opened) | ask the client | paused |
//! | paused | its last ask is answered or withdrawn | | running, with its clock reset |
//! | running | no [`time_left`](CallTable::time_left) | fail it, and abandon it | |
//! | either | [`finish`](CallTable::finish) | give the client its outcome | gone |
//! | either | [`abandon`](CallTable::abandon) | send a cancellation | gone |
//! | either | [`process_ended`](CallTable::process_ended) | fail it | gone |
//!
//! Whatever the server says about a call that is gone is dropped.

#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::callers::{Callers, Elicitations};
use crate::message::IdKey;
use crate::revision::key;
use crate::{Client, Error, Json, List, Message, Method, Object, Peer, code};

/// Far above any honest load, and a bound on what a silent server makes us keep.
pub const MAX_IN_FLIGHT: usize = 16_384;
const MAX_ASKS: usize = 64;

/// One of our requests to the server. It is never reused, and a later one compares as greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CallId(u64);

/// One of the server's requests. It is never reused, as the server's own id may be.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AskId(u64);

/// The client that made a call, and the way to it.
#[derive(Clone)]
pub struct Caller {
    pub client: Arc<Client>,
    pub peer: Arc<dyn Peer>,
}

struct Call<Reply> {
    reply: Reply,
    /// `None` for a request of our own.
    caller: Option<Caller>,
    /// The progress token that the client chose.
    progress_token: Option<Json>,
    /// A listing is taken not to log or ask, so it never makes it unclear whose call did.
    is_listing: bool,
    /// The call times out when this is long enough ago, unless one of its asks is open.
    last_activity: Instant,
}

impl<Reply> Call<Reply> {
    /// The caller, if this call could be the cause of a server's log or ask.
    fn possible_cause(&self) -> Option<&Caller> {
        self.caller.as_ref().filter(|_| !self.is_listing)
    }
}

struct Ask<Guard> {
    id: AskId,
    servers_id: IdKey,
    /// The call that it belongs to, if that is clear.
    call: Option<CallId>,
    _guard: Guard,
}

/// The shell chooses the two types. A `Reply` is handed back when its call has an outcome. A `Guard`
/// is dropped when its ask ends, for whatever reason.
pub struct CallTable<Reply, Guard> {
    /// Begins each of our ids. A process can outlive us, and may still answer an earlier run's calls.
    id_prefix: String,
    last_serial: u64,
    timeout: Duration,
    calls: HashMap<CallId, Call<Reply>>,
    asks: Vec<Ask<Guard>>,
    /// Absent if the process is one client's alone.
    callers: Option<Callers>,
    pub elicitations: Elicitations,
}

impl<Reply, Guard> CallTable<Reply, Guard> {
    /// `id_prefix` must be one that the server has never seen. `timeout` is how long a call may go
    /// without activity.
    pub fn new(id_prefix: String, timeout: Duration, is_shared: bool) -> Self {
        Self {
            id_prefix,
            last_serial: 0,
            timeout,
            calls: HashMap::new(),
            asks: Vec::new(),
            callers: is_shared.then_some(Callers::Nobody),
            elicitations: Elicitations::default(),
        }
    }

    /// There is another process, which has had these `callers`.
    pub fn process_began(&mut self, callers: Callers) {
        self.callers = self.callers.as_ref().map(|_| callers);
        self.elicitations = Elicitations::default();
    }

    /// The process is about to be sent something by `holder`.
    pub fn add_caller(&mut self, holder: &str) {
        if let Some(callers) = &mut self.callers {
            callers.add(holder);
        }
    }

    /// `None` if the process is one client's alone.
    pub fn callers(&self) -> Option<&Callers> {
        self.callers.as_ref()
    }

    /// Whether all that the process says is surely no other credential's business.
    pub fn serves_only(&self, holder: &str) -> bool {
        self.callers().is_none_or(|callers| callers.is_only(holder))
    }

    pub fn caller_of(&self, call: CallId) -> Option<&Caller> {
        self.calls.get(&call)?.caller.as_ref()
    }

    /// Any open call of this very session.
    pub fn call_by(&self, client: &Client) -> Option<&Caller> {
        let mut callers = self.calls.values().filter_map(Call::possible_cause);
        callers.find(|it| it.client.id == client.id && it.client.holder == client.holder)
    }

    /// An unused id, and its form on the wire. Alone, it is for a request that the table doesn't keep.
    pub fn new_id(&mut self) -> (CallId, Json) {
        self.last_serial += 1;
        let call = CallId(self.last_serial);
        (call, self.wire_id(call))
    }

    fn wire_id(&self, CallId(serial): CallId) -> Json {
        format!("{}{serial}", self.id_prefix).as_str().into()
    }

    /// Reads an id or a token that the server quotes. `None` if this table didn't make it.
    pub fn parse_id(&self, id: &Json) -> Option<CallId> {
        let serial = id.as_str()?.strip_prefix(&self.id_prefix)?.parse().ok()?;
        Some(CallId(serial))
    }

    pub fn is_open(&self, call: CallId) -> bool {
        self.calls.contains_key(&call)
    }

    /// Whether a client waits for any call but a listing, which a server answers at once.
    pub fn has_wanted_calls(&self) -> bool {
        self.calls
            .values()
            .any(|call| call.possible_cause().is_some())
    }

    /// Enters a call, and returns the request to send. If that fails, [`Self::finish`] the call.
    pub fn begin(
        &mut self,
        method: Method,
        mut params: Object,
        caller: Option<Caller>,
        reply: Reply,
        now: Instant,
    ) -> Result<(CallId, Message), Error> {
        if self.calls.len() >= MAX_IN_FLIGHT {
            return Err(Error::new(
                code::OVER_LIMIT,
                format!("The server has {MAX_IN_FLIGHT} calls unanswered"),
            ));
        }
        let (call, id) = self.new_id();
        let progress_token = params.meta(|meta| {
            let token = meta.remove(key::PROGRESS)?;
            meta.fill(key::PROGRESS, id.clone());
            Some(token.detached())
        });
        let entry = Call {
            reply,
            caller,
            progress_token,
            is_listing: List::of(&method).is_some(),
            last_activity: now,
        };
        if let Some(caller) = entry.possible_cause() {
            self.add_caller(&caller.client.holder);
        }
        self.calls.insert(call, entry);
        Ok((call, Message::Request { id, method, params }))
    }

    /// The call was answered, or failed on its way. Returns where its outcome goes.
    pub fn finish(&mut self, call: CallId) -> Option<Reply> {
        self.calls.remove(&call).map(|entry| entry.reply)
    }

    /// Nobody waits for the call any more. Returns the cancellation to send, if it was still open.
    pub fn abandon(&mut self, call: CallId) -> Option<Message> {
        self.calls.remove(&call)?;
        Some(Message::cancellation(self.wire_id(call)))
    }

    /// The server reported progress under `token`. Returns whom to tell, and that client's own token.
    pub fn progressed(&mut self, token: &Json, now: Instant) -> Option<(Arc<dyn Peer>, Json)> {
        let call = self.parse_id(token)?;
        let entry = self.calls.get_mut(&call)?;
        entry.last_activity = now;
        let token = entry.progress_token.clone()?;
        Some((entry.caller.as_ref()?.peer.clone(), token))
    }

    /// How long to wait before asking this again. Zero means that the call has timed out.
    pub fn time_left(&self, call: CallId, now: Instant) -> Duration {
        let is_paused = self.asks.iter().any(|ask| ask.call == Some(call));
        match self.calls.get(&call) {
            Some(_) if is_paused => self.timeout,
            Some(entry) => self.timeout.saturating_sub(now - entry.last_activity),
            // Its outcome is on the way to its caller.
            None => self.timeout,
        }
    }

    /// The call that a server's log or ask belongs to, if that is certain.
    ///
    /// Over HTTP it is `related`, the call on whose response stream the message came. stdio doesn't
    /// say, so there it is the newest call. In a shared process a wrong guess would show one client
    /// another's business, so all open calls must be one session's, and all that it ever had one holder's.
    pub fn cause(&self, related: Option<&Json>) -> Option<(CallId, &Caller)> {
        if let Some(call) = related.and_then(|id| self.parse_id(id)) {
            return Some((call, self.calls.get(&call)?.caller.as_ref()?));
        }
        let candidates = || {
            let calls = self.calls.iter();
            calls.filter_map(|(call, entry)| Some((*call, entry.possible_cause()?)))
        };
        let (call, newest) = candidates().max_by_key(|(call, _)| *call)?;
        let has_other_session = || candidates().any(|(_, it)| it.client.id != newest.client.id);
        let is_certain = self.callers.is_none()
            || (self.serves_only(&newest.client.holder) && !has_other_session());
        is_certain.then_some((call, newest))
    }

    /// The server sent a request, which replaces any other that has this `id`. Returns the client to
    /// put it to, if its [`Self::cause`] is certain.
    pub fn ask_opened(
        &mut self,
        id: &Json,
        related: Option<&Json>,
        guard: Guard,
        now: Instant,
    ) -> Result<(AskId, Option<Caller>), Error> {
        if self.asks.len() >= MAX_ASKS {
            return Err(Error::new(
                code::OVER_LIMIT,
                "Too many requests are waiting for clients",
            ));
        }
        self.ask_withdrawn(id, now);
        let cause = self.cause(related);
        let (call, caller) = cause.map(|(call, caller)| (call, caller.clone())).unzip();
        self.last_serial += 1;
        let ask = AskId(self.last_serial);
        self.asks.push(Ask {
            id: ask,
            servers_id: IdKey::of(id),
            call,
            _guard: guard,
        });
        Ok((ask, caller))
    }

    /// The client answered, or took too long. Returns whether the server still waits to hear that.
    pub fn ask_answered(&mut self, ask: AskId, now: Instant) -> bool {
        self.close_ask(|open| open.id == ask, now)
    }

    /// The server cancelled its request `id`. Returns whether it had one open.
    pub fn ask_withdrawn(&mut self, id: &Json, now: Instant) -> bool {
        let servers_id = IdKey::of(id);
        self.close_ask(|open| open.servers_id == servers_id, now)
    }

    fn close_ask(&mut self, is_it: impl Fn(&Ask<Guard>) -> bool, now: Instant) -> bool {
        let Some(index) = self.asks.iter().position(is_it) else {
            return false;
        };
        let ask = self.asks.swap_remove(index);
        if let Some(entry) = ask.call.and_then(|call| self.calls.get_mut(&call)) {
            entry.last_activity = now;
        }
        true
    }

    /// Ends every ask, and returns the calls to fail, each with whether its caller may learn what the
    /// process last printed.
    pub fn process_ended(&mut self) -> Vec<(Reply, bool)> {
        self.asks.clear();
        let is_uncalled = self.callers == Some(Callers::Nobody);
        let ended = std::mem::take(&mut self.calls).into_values().map(|entry| {
            let is_own = |caller: Caller| self.serves_only(&caller.client.holder);
            (entry.reply, is_uncalled || entry.caller.is_some_and(is_own))
        });
        ended.collect()
    }
}
