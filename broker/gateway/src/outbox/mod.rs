//! Messages that wait for a client to read them, within bounds, and the last that it was sent.

mod backlog;
pub mod budget;
mod pace;

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use broker_mcp::{Message, Method, Outlet, headers};
use bytes::Bytes;
use http::StatusCode;
use tokio::sync::watch;

use self::backlog::{Part, Shed};
use self::budget::{Budget, FREE};

/// Past this many unread bytes, the oldest notifications are dropped.
const UNREAD: usize = 4 << 20;
/// This much of what was sent is kept for a client that resumes.
const HISTORY: usize = 1 << 20;
/// What an event is counted as beyond its text, so that many tiny ones are bounded too.
const OVERHEAD: usize = 256;
/// A reader takes about this much at a time. What it has taken can no longer be dropped.
const TAKEN_AT_ONCE: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Notification,
    Request,
    /// With the HTTP status that the modern revision gives it.
    Response(StatusCode),
}

#[derive(Clone)]
pub struct Event {
    /// From 1.
    pub number: u64,
    pub kind: Kind,
    pub pieces: Vec<Bytes>,
    pub size: usize,
    /// If `pieces` are charged to a budget, the same text without the charge.
    uncharged: Option<Vec<Bytes>>,
}

impl Event {
    fn is_response(&self) -> bool {
        matches!(self.kind, Kind::Response(_))
    }

    fn is_notification(&self) -> bool {
        self.kind == Kind::Notification
    }

    fn is_small_response(&self) -> bool {
        self.is_response() && self.uncharged.is_none()
    }

    fn weight(&self) -> usize {
        self.size + OVERHEAD
    }

    /// The copy that is kept for resuming. The client has had it, so it is no unread result.
    fn as_sent(&self) -> Self {
        Self {
            pieces: self.uncharged.as_ref().unwrap_or(&self.pieces).clone(),
            uncharged: None,
            ..*self
        }
    }
}

#[derive(Default)]
struct Events {
    list: VecDeque<Event>,
    weight: usize,
    /// The part of `weight` that is in notifications.
    notifications: usize,
}

impl Events {
    fn push(&mut self, event: Event) {
        self.weight += event.weight();
        if event.is_notification() {
            self.notifications += event.weight();
        }
        self.list.push_back(event);
    }

    fn remove(&mut self, index: usize) -> Option<Event> {
        let event = self.list.remove(index)?;
        self.weight -= event.weight();
        if event.is_notification() {
            self.notifications -= event.weight();
        }
        Some(event)
    }

    /// Drops the oldest of the events that `may` go, until the rest weigh at most `limit`.
    fn trim(&mut self, limit: usize, may: impl Fn(&Event) -> bool) {
        while self.weight > limit
            && let Some(index) = self.list.iter().position(&may)
        {
            self.remove(index);
        }
    }
}

#[derive(Default)]
struct State {
    unread: Events,
    sent: Events,
    count: u64,
    /// The number of the last event that was taken.
    taken: u64,
    finished: bool,
    /// The number of the newest reader. An older one sees that it differs, and ends.
    reader: u64,
    /// Whether the newest reader is still there.
    attended: bool,
    /// It has had to drop notifications while it had no reader. It takes no more logs until it has one.
    abandoned: bool,
    backlog: Part,
}

impl State {
    /// Whether it is complete, and its client has left without reading to the end.
    fn is_left_behind(&self) -> bool {
        self.finished && self.reader > 0 && !self.attended
    }

    fn backlog_weight(&self) -> usize {
        let mut weight = self.sent.weight + self.unread.notifications;
        if self.is_left_behind() {
            let results = self.unread.list.iter().filter(|it| it.is_small_response());
            weight += results.map(Event::weight).sum::<usize>();
        }
        weight
    }
}

#[derive(Default)]
pub struct Outbox {
    state: watch::Sender<State>,
    budget: Option<Arc<Budget>>,
    this: Weak<Self>,
}

impl Outlet for Outbox {
    fn send(&self, message: Message) {
        let kind = match &message {
            Message::Notification { method, .. } => {
                if *method == Method::Log && self.state.borrow().abandoned {
                    return;
                }
                Kind::Notification
            }
            Message::Request { .. } => Kind::Request,
            Message::Response { outcome, .. } => Kind::Response(
                outcome
                    .as_ref()
                    .map_or_else(headers::status, |_| StatusCode::OK),
            ),
        };
        let mut event = event(kind, &message);
        if !self.charge(&mut event) {
            let Message::Response { id, .. } = message else {
                return;
            };
            let error = budget::spent("The call ran, but its result was dropped");
            let kind = Kind::Response(headers::status(&error));
            let outcome = Err(error);
            event = self::event(kind, &Message::Response { id, outcome });
            // The error repeats the id, which can be as large as a result. The error is not charged to
            // the budget, so a large one is dropped too.
            if event.size > FREE {
                return;
            }
        }
        self.update(|state| {
            state.unread.trim(UNREAD, Event::is_notification);
            state.count += 1;
            event.number = state.count;
            state.unread.push(event);
            true
        });
        self.trim_backlog();
    }
}

/// It has no number yet.
fn event(kind: Kind, message: &Message) -> Event {
    let text = message.to_text();
    Event {
        number: 0,
        kind,
        size: text.size(),
        pieces: text.into_pieces(),
        uncharged: None,
    }
}

impl Drop for Outbox {
    fn drop(&mut self) {
        if let Some(budget) = &self.budget {
            self.state.send_if_modified(|state| {
                budget.set_part(&self.this, &mut state.backlog, 0);
                false
            });
        }
    }
}

impl Outbox {
    pub fn new(budget: Arc<Budget>) -> Arc<Self> {
        Arc::new_cyclic(|this| Self {
            state: watch::Sender::default(),
            budget: Some(budget),
            this: this.clone(),
        })
    }

    /// Returns false if the event has to be charged, and the budget has no room for it.
    fn charge(&self, event: &mut Event) -> bool {
        let Some(budget) = &self.budget else {
            return true;
        };
        // The many small responses to a batch add up to a large one.
        let piles_up = || {
            let unread = &self.state.borrow().unread;
            !event.is_notification() && unread.weight - unread.notifications > FREE
        };
        if event.size <= FREE && !piles_up() {
            return true;
        }
        let mut charge = budget.charge();
        if !charge.add_bytes(event.size) {
            // Fetching a result only to drop it costs as much as a refused body.
            if event.is_response() {
                budget.pace.count_refusal(event.size);
            }
            return false;
        }
        let charge = Arc::new(charge);
        let charged = event
            .pieces
            .iter()
            .map(|piece| charge.attach(piece.clone()));
        let charged = charged.collect();
        event.uncharged = Some(std::mem::replace(&mut event.pieces, charged));
        true
    }

    /// Every change of the state is made through this, which keeps the backlog's count true.
    /// `change` returns whether readers should wake.
    fn update(&self, change: impl FnOnce(&mut State) -> bool) {
        self.state.send_if_modified(|state| {
            let wake = change(state);
            if let Some(budget) = &self.budget {
                let weight = state.backlog_weight();
                budget.set_part(&self.this, &mut state.backlog, weight);
            }
            wake
        });
    }

    fn trim_backlog(&self) {
        if let Some(budget) = &self.budget {
            budget.trim_backlog();
        }
    }

    fn shed(&self, shed: Shed) {
        self.update(|state| {
            state.sent = Events::default();
            if !state.attended {
                state.abandoned |= state.unread.notifications > 0;
                state.unread.trim(0, Event::is_notification);
            }
            if shed == Shed::All {
                state.unread.trim(0, Event::is_notification);
                if state.is_left_behind() {
                    state.unread.trim(0, Event::is_small_response);
                    // A client that resumes is then told that its result is gone.
                    state.taken = state.count;
                }
            }
            state.unread.list.shrink_to_fit();
            false
        });
    }

    /// Nothing more will be sent.
    pub fn finish(&self) {
        self.update(|state| {
            state.finished = true;
            true
        });
    }

    pub fn is_finished(&self) -> bool {
        self.state.borrow().finished
    }

    pub fn has_reader(&self) -> bool {
        self.state.receiver_count() > 0
    }

    pub async fn has_more_than_responses(&self) {
        let _ = self
            .state
            .subscribe()
            .wait_for(|state| !state.unread.list.iter().all(Event::is_response))
            .await;
    }

    /// The responses. With `alone`, only if nothing else is unread.
    pub fn responses(&self, alone: bool) -> Option<Vec<Event>> {
        let unread = &self.state.borrow().unread.list;
        (!alone || unread.iter().all(Event::is_response)).then(|| {
            unread
                .iter()
                .filter(|event| event.is_response())
                .cloned()
                .collect()
        })
    }

    /// Ends any earlier reader. With `after`, what was sent after that event is sent again.
    pub fn read(self: &Arc<Self>, after: Option<u64>) -> Reader {
        let mut ticket = 0;
        let mut gap = false;
        let mut starts_after = 0;
        let mut missed = false;
        self.update(|state| {
            state.attended = true;
            state.abandoned = false;
            state.reader += 1;
            ticket = state.reader;
            starts_after = after.unwrap_or(state.taken);
            if let Some(after) = after {
                let events = std::mem::take(&mut state.sent)
                    .list
                    .into_iter()
                    .chain(std::mem::take(&mut state.unread).list);
                for event in events.filter(|event| event.number > after) {
                    state.unread.push(event);
                }
                gap = state.finished && after < state.taken && state.unread.list.is_empty();
            }
            missed = state.count.saturating_sub(starts_after) > state.unread.list.len() as u64;
            true
        });
        Reader {
            outbox: self.clone(),
            changes: self.state.subscribe(),
            ticket,
            starts_after,
            lost_its_end: gap,
            missed,
        }
    }
}

pub struct Reader {
    outbox: Arc<Outbox>,
    changes: watch::Receiver<State>,
    ticket: u64,
    /// The number of the last event that this reader won't get.
    pub starts_after: u64,
    /// The last event was sent before, and too large to keep.
    pub lost_its_end: bool,
    /// Some of the events after `starts_after` have been dropped.
    pub missed: bool,
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.outbox.update(|state| {
            state.attended &= state.reader != self.ticket;
            false
        });
    }
}

impl Reader {
    /// The next unread events, once there are some. `keep` saves them for a later reader. Safe to
    /// cancel.
    pub async fn next(&mut self, keep: bool) -> Option<VecDeque<Event>> {
        let ready = |state: &State| {
            state.finished || state.reader != self.ticket || !state.unread.list.is_empty()
        };
        self.changes.wait_for(ready).await.ok()?;
        let mut events = VecDeque::new();
        self.outbox.update(|state| {
            let mut weight = 0;
            while state.reader == self.ticket
                && weight < TAKEN_AT_ONCE
                && let Some(event) = state.unread.remove(0)
            {
                weight += event.weight();
                state.taken = event.number;
                if keep {
                    state.sent.push(event.as_sent());
                }
                events.push_back(event);
            }
            state.sent.trim(HISTORY, |_| true);
            false
        });
        self.outbox.trim_backlog();
        (!events.is_empty()).then_some(events)
    }
}

#[cfg(test)]
mod tests {
    use broker_mcp::{Json, Object};

    use super::*;

    fn mebibyte() -> Object {
        Object::new().with("text", &*"x".repeat(1 << 20))
    }

    #[tokio::test]
    async fn a_client_that_reads_nothing_loses_old_notifications_but_no_response() {
        let outbox = Arc::new(Outbox::default());
        outbox.send(Message::Response {
            id: Json::of(&1),
            outcome: Ok(Object::new()),
        });
        for _ in 0..10 {
            outbox.send(Message::notification("log", mebibyte()));
        }
        outbox.finish();
        assert_eq!(numbers(outbox.read(None)).await, [1, 8, 9, 10, 11]);
    }

    async fn numbers(mut reader: Reader) -> Vec<u64> {
        let mut numbers = Vec::new();
        while let Some(events) = reader.next(true).await {
            numbers.extend(events.iter().map(|event| event.number));
        }
        numbers
    }

    fn budget() -> Arc<Budget> {
        budget::Budgets::default().of(&"alice".into(), &"token".into())
    }

    #[tokio::test]
    async fn clients_that_have_left_lose_their_logs_before_one_that_reads_slowly() {
        let budget = budget();
        let slow = Outbox::new(budget.clone());
        let reader = slow.read(None);
        let departed: Vec<_> = (0..100).map(|_| Outbox::new(budget.clone())).collect();
        for _ in 0..3 {
            for outbox in [&slow].into_iter().chain(&departed) {
                outbox.send(Message::notification(Method::Log, mebibyte()));
            }
        }
        let kept = departed.iter().map(|it| it.state.borrow().unread.weight);
        assert!(kept.sum::<usize>() < 32 << 20);
        assert!(departed[0].read(None).missed);
        slow.finish();
        assert_eq!(numbers(reader).await, [1, 2, 3]);
    }

    #[tokio::test]
    async fn a_result_that_was_read_is_no_longer_charged_and_the_newest_can_be_read_again() {
        let budget = budget();
        let result = Object::new().with("text", &*"x".repeat(900_000));
        let mut streams = Vec::new();
        for _ in 0..50 {
            let outbox = Outbox::new(budget.clone());
            outbox.send(Message::Response {
                id: Json::of(&1),
                outcome: Ok(result.clone()),
            });
            outbox.finish();
            assert_eq!(numbers(outbox.read(None)).await, [1]);
            streams.push(outbox);
        }
        assert!(budget.charge().add_bytes(512 << 20));
        assert!(streams[0].read(Some(0)).lost_its_end);
        assert_eq!(numbers(streams[49].read(Some(0))).await, [1]);
    }

    #[tokio::test]
    async fn a_new_reader_ends_the_old_one_and_learns_if_the_response_was_too_large_to_keep() {
        let outbox = Arc::new(Outbox::default());
        let mut old = outbox.read(None);
        let mut new = outbox.read(None);
        outbox.send(Message::Response {
            id: Json::of(&1),
            outcome: Ok(mebibyte()),
        });
        outbox.finish();
        assert!(old.next(true).await.is_none());
        assert_eq!(new.next(true).await.unwrap().len(), 1);
        assert!(outbox.read(Some(0)).lost_its_end);
        assert!(!outbox.read(Some(1)).lost_its_end);
    }
}
