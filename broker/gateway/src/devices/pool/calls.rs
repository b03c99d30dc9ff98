//! Bringing a request to its client's instance, or answering it from the stored lists.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use broker_mcp::{Client, Era, Error, Filter, List, Method, Object, Outcome, Peer, Request};
use broker_mcp::{Service, code};
use broker_schema::{Instances, Offer};
use tokio::time::{Instant, timeout};

use super::Pool;
use super::life::Loss;
use super::state::{Entry, Instance, Life, State, Uses};
use crate::devices::hosted::own_method;
use crate::devices::identity::{SHARED, instance_key};
use crate::devices::listing::fetch_tools;
use crate::devices::{Tool, denials};

/// How long a request waits for the device's offer, and then for a first listing, which may mean
/// downloading the server.
pub const START_LIMIT: Duration = Duration::from_secs(300);

/// Counts as a use of an instance until it is dropped.
pub struct Use<'a> {
    pool: &'a Pool,
    pub instance: Arc<Instance>,
    counted: Uses,
}

impl Uses {
    pub const CALL: Self = Self {
        calls: 1,
        listens: 0,
        streams: 0,
        subscriptions: 0,
    };

    fn apply(&mut self, other: Self, operation: fn(usize, usize) -> usize) {
        self.calls = operation(self.calls, other.calls);
        self.listens = operation(self.listens, other.listens);
        self.streams = operation(self.streams, other.streams);
        self.subscriptions = operation(self.subscriptions, other.subscriptions);
    }
}

impl Drop for Use<'_> {
    fn drop(&mut self) {
        let mut state = self.pool.state.lock();
        let Some(entry) = state.entry_of(&self.instance) else {
            return;
        };
        entry.uses.apply(self.counted, usize::saturating_sub);
        if self.counted.calls + self.counted.streams > 0 {
            entry.last_used = Instant::now();
        }
        if entry.uses == Uses::default() && matches!(entry.life, Life::Resting | Life::Queued) {
            state.entries.remove(&self.instance.key);
            state.queue.retain(|key| *key != self.instance.key);
        }
    }
}

impl Pool {
    pub async fn call(&self, request: Request, peer: Arc<dyn Peer>) -> Outcome {
        let (usage, offer) = match self.use_if_open(&request.client) {
            Some(found) => found,
            // Boxed, like the steps below, so that its state is not part of every call's future.
            None => match Box::pin(self.answer_or_start(&request, &*peer)).await? {
                Started::Instance(usage, offer) => (usage, offer),
                Started::Nothing(answer) => return Ok(answer),
            },
        };
        let instance = &usage.instance;
        let upstream = &instance.upstream;
        if offer.is_pinned && !instance.is_listed.load(Ordering::SeqCst) {
            Box::pin(self.list_now(instance)).await?;
        }
        if instance.client.is_none() {
            let current = || self.state.lock().remembered();
            Box::pin(self.record.note_caller(upstream, &request, current)).await?;
        } else if !instance.is_recorded.load(Ordering::SeqCst) {
            Box::pin(self.record_process(instance)).await?;
        }

        let client = request.client.clone();
        let does_work = matches!(
            request.method,
            Method::CallTool | Method::ReadResource | Method::GetPrompt
        );
        let denials_before = instance.denials.count();
        let outcome = upstream.call(request, peer).await;
        if !does_work || instance.denials.count() == denials_before {
            return outcome;
        }
        // A denial names paths and hosts on the owner's machine.
        let is_alone = client.colleague.is_none() && upstream.serves_only(&client.holder);
        let name = &self.server.name;
        match instance.denials.advice(denials_before, is_alone, name) {
            Some(advice) => denials::explain(outcome, &advice),
            None => outcome,
        }
    }

    /// Stores whose the instance's process is, before its first call. If this gateway were killed, the next
    /// would stop a process that the store doesn't know, and the client would lose what its calls set up.
    ///
    /// A failed write doesn't fail the call, so that a full disk leaves the servers usable.
    async fn record_process(&self, instance: &Arc<Instance>) -> Result<(), Error> {
        instance.upstream.ready().await?;
        // The task that tends the process notes the handshake, and the record must have that too.
        let is_handshake_noted = |state: &mut State| match state.entry_of(instance) {
            Some(Entry {
                life: Life::Running { is_open: false, .. },
                ..
            }) => None,
            _ => Some(()),
        };
        self.until(is_handshake_noted).await;
        let current = || self.state.lock().remembered();
        self.record.save_or_warn(current).await;
        instance.is_recorded.store(true, Ordering::SeqCst);
        Ok(())
    }

    /// The usual case: the client's instance is running.
    fn use_if_open(&self, client: &Client) -> Option<(Use<'_>, Offer)> {
        let offer = self.state.lock().answer_for(client)?.ok()?;
        let own = instance_key(client, offer.instances);
        let mut state = self.state.lock();
        let key = state.key_for(client, &own);
        let entry = state.entries.get_mut(key).filter(|it| it.is_open())?;
        entry.is_called = true;
        Some((self.count_use(entry, Uses::CALL), offer))
    }

    pub(super) fn count_use(&self, entry: &mut Entry, counted: Uses) -> Use<'_> {
        entry.uses.apply(counted, usize::saturating_add);
        Use {
            pool: self,
            instance: entry.instance.clone(),
            counted,
        }
    }

    async fn answer_or_start(
        &self,
        request: &Request,
        peer: &dyn Peer,
    ) -> Result<Started<'_>, Error> {
        self.await_offer(&request.client).await?;
        // A process that has not started has nothing that a notification could be about.
        if request.one_way {
            return Ok(Started::Nothing(Object::new()));
        }
        if let Some(answer) = self.stored_answer(request).await? {
            return Ok(Started::Nothing(answer));
        }
        let (usage, offer) = self.begin_use(&request.client, Uses::CALL)?;
        let mut state = self.state.lock();
        let lost = state
            .losses
            .iter()
            .position(|(key, _)| *key == usage.instance.key);
        let loss = lost.and_then(|index| state.losses.remove(index));
        drop(state);
        if let Some((_, how)) = loss {
            self.tell_of_loss(how, &request.client, peer);
        }
        Ok(Started::Instance(usage, offer))
    }

    fn tell_of_loss(&self, how: &str, client: &Client, peer: &dyn Peer) {
        let name = &self.server.name;
        let text = format!(
            "Server {name} is starting anew, without what earlier calls set up in its memory. Its last \
             process {how}."
        );
        let params = Object::new()
            .with("level", "warning")
            .with("logger", crate::devices::OWN_LOGGER)
            .with("data", &*text);
        if client.wants_log(&params) {
            peer.notify(Method::Log, params);
        }
    }

    async fn await_offer(&self, client: &Client) -> Result<Offer, Error> {
        let answer = timeout(START_LIMIT, self.until(|state| state.answer_for(client))).await;
        answer.map_err(|_| still_starting())?
    }

    /// Starts the client's instance, unless it is only listened to.
    fn begin_use(&self, client: &Arc<Client>, uses: Uses) -> Result<(Use<'_>, Offer), Error> {
        let needs_process = uses.calls + uses.subscriptions > 0;
        let begin = |state: &mut State| {
            let offer = state.answer_for(client).ok_or_else(still_starting)??;
            let own = instance_key(client, offer.instances);
            let key = state.key_for(client, &own);
            if needs_process {
                self.make_room_for(state, client, key)?;
            }
            let entry = self.entry(state, key, Some(client));
            Ok((self.count_use(entry, uses), offer))
        };
        if !needs_process {
            return begin(&mut self.state.lock());
        }
        self.change(|state| {
            let (usage, offer) = begin(state)?;
            self.wake(state, &usage.instance);
            self.entry(state, &usage.instance.key, None).is_called = true;
            Ok((usage, offer))
        })
    }

    /// `None` if only a running server can answer.
    async fn stored_answer(&self, request: &Request) -> Result<Option<Object>, Error> {
        let list = List::of(&request.method);
        let has_cursor = request
            .params
            .str("cursor")
            .is_some_and(|it| !it.is_empty());
        if has_cursor || (list.is_none() && request.method != Method::Discover) {
            return Ok(None);
        }
        let client = &request.client;
        let Some((listing, ttl_ms)) = self.listing_for(client, list.is_some()).await? else {
            return Ok(None);
        };
        let handshake = &listing.handshake;
        let Some(list) = list else {
            return Ok(Some(handshake.describe_to(client)));
        };
        let items = listing.items(list);
        Ok(items.map(|items| handshake.page_for(client, list, items, ttl_ms)))
    }

    pub async fn listen(&self, request: Request, peer: Arc<dyn Peer>) -> Outcome {
        let filter = Filter::of(&request.params)?;
        // A legacy session's listens outlast its stream, so that it can come back to what it has missed.
        let has_stream = filter.has_stream || request.client.era() == Era::Modern;
        let uses = Uses {
            calls: 0,
            listens: 1,
            streams: has_stream.into(),
            subscriptions: filter.watches_items().into(),
        };
        self.await_offer(&request.client).await?;
        let (usage, _) = self.begin_use(&request.client, uses)?;
        let upstream = &usage.instance.upstream;
        if usage.instance.client.is_none() {
            let current = || self.state.lock().remembered();
            self.record.note_caller(upstream, &request, current).await?;
        } else if filter.watches_items() {
            upstream.ready().await?;
        }
        tokio::select! {
            outcome = upstream.call(request, peer) => outcome,
            () = self.restart_for_subscriptions(&usage), if has_stream => unreachable!("it never returns"),
        }
    }

    /// Returns whether the tools differ from those that the client was last shown.
    async fn list_now(&self, instance: &Arc<Instance>) -> Result<bool, Error> {
        let is_changed = if instance.key == SHARED {
            self.list_shared(instance).await?
        } else {
            let listed = fetch_tools(&instance.upstream, &instance.lister()).await?;
            let tools = Tool::sorted(listed.into_definitions());
            self.change(|state| state.show_tools(instance, tools))
        };
        instance.is_listed.store(true, Ordering::SeqCst);
        Ok(is_changed)
    }

    /// For the requests in [`own_method`].
    pub async fn answer_own(&self, request: Request) -> Outcome {
        let offer = self.await_offer(&request.client).await?;
        let client = &request.client;
        let (key, loss) = match request.method.as_str() {
            own_method::RELIST => {
                let (usage, _) = self.begin_use(client, Uses::CALL)?;
                let is_changed = self.list_now(&usage.instance).await?;
                return Ok(Object::new().with("changed", is_changed));
            }
            own_method::REFRESH => {
                match self.use_if_open(client) {
                    Some((usage, _)) => drop(self.list_now(&usage.instance).await?),
                    None => drop(self.listing_for(client, true).await?),
                }
                return Ok(Object::new());
            }
            own_method::STOP_INSTANCE => (client.instance.clone(), Loss::ByOwner),
            own_method::END_SESSION if offer.instances == Instances::Session => {
                let key = instance_key(client, offer.instances);
                let is_its_own = key != instance_key(client, Instances::Client);
                (is_its_own.then_some(key), Loss::Unneeded)
            }
            other => return Err(Error::method_not_found(other)),
        };
        self.change(|state| {
            if let Some(entry) = key.and_then(|key| state.entries.get(&key)) {
                let instance = entry.instance.clone();
                self.stop(state, &instance, loss);
            }
        });
        Ok(Object::new())
    }
}

/// What a request has started.
enum Started<'a> {
    Instance(Use<'a>, Offer),
    /// It has this answer without one.
    Nothing(Object),
}

impl State {
    /// `own`, unless the request is about a task of another instance that still runs.
    fn key_for<'a>(&self, client: &'a Client, own: &'a str) -> &'a str {
        let is_open = |key: &&str| self.entries.get(*key).is_some_and(|it| it.is_open());
        client.instance.as_deref().filter(is_open).unwrap_or(own)
    }
}

pub fn still_starting() -> Error {
    Error::new(
        code::TIMED_OUT,
        "The server is still starting: try again later",
    )
}
