//! Messages that wait for a client to read them, within bounds, and the last that it was sent.

pub mod budget;

use std::collections::VecDeque;
use std::sync::Arc;

use broker_mcp::{Message, Outlet, headers};
use bytes::Bytes;
use http::StatusCode;
use tokio::sync::watch;

use self::budget::Budgets;
use crate::ids::HolderId;

/// Past this many unread bytes, the oldest notifications are dropped.
const UNREAD: usize = 4 << 20;
/// This much of what was sent is kept for a client that resumes.
const HISTORY: usize = 1 << 20;
/// What an event is counted as beyond its text, so that many tiny ones are bounded too.
const OVERHEAD: usize = 256;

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
}

impl Event {
    fn is_response(&self) -> bool {
        matches!(self.kind, Kind::Response(_))
    }
}

#[derive(Default)]
struct Events {
    list: VecDeque<Event>,
    weight: usize,
}

impl Events {
    fn push(&mut self, event: Event) {
        self.weight += event.size + OVERHEAD;
        self.list.push_back(event);
    }

    /// Drops the oldest of the events that `may` go, until the rest weigh at most `limit`.
    fn trim(&mut self, limit: usize, may: impl Fn(&Event) -> bool) {
        while self.weight > limit
            && let Some(event) = self
                .list
                .iter()
                .position(&may)
                .and_then(|index| self.list.remove(index))
        {
            self.weight -= event.size + OVERHEAD;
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
}

#[derive(Default)]
pub struct Outbox {
    state: watch::Sender<State>,
    budget: Option<(Arc<Budgets>, HolderId)>,
}

impl Outlet for Outbox {
    fn send(&self, message: Message) {
        let kind = match &message {
            Message::Notification { .. } => Kind::Notification,
            Message::Request { .. } => Kind::Request,
            Message::Response { outcome, .. } => Kind::Response(
                outcome
                    .as_ref()
                    .map_or_else(headers::status, |_| StatusCode::OK),
            ),
        };
        let text = message.to_text();
        let size = text.size();
        let mut pieces = text.into_pieces();
        if let Some((budgets, holder)) = &self.budget {
            match (budgets.charge(holder, size), message) {
                (Some(charge), _) => {
                    for piece in &mut pieces {
                        *piece = charge.attach(std::mem::take(piece));
                    }
                }
                (None, Message::Response { id, .. }) if id.text().len() < budget::FREE / 2 => {
                    return self.send(Message::Response {
                        id,
                        outcome: Err(budget::spent("The call ran, but its result was dropped")),
                    });
                }
                (None, _) => return,
            }
        }
        self.state.send_modify(|state| {
            state
                .unread
                .trim(UNREAD, |event| event.kind == Kind::Notification);
            state.count += 1;
            state.unread.push(Event {
                number: state.count,
                kind,
                pieces,
                size,
            });
        });
    }
}

impl Outbox {
    pub fn new(budgets: &Arc<Budgets>, holder: &HolderId) -> Arc<Self> {
        Arc::new(Self {
            state: watch::Sender::default(),
            budget: Some((budgets.clone(), holder.clone())),
        })
    }

    /// Nothing more will be sent.
    pub fn finish(&self) {
        self.state.send_modify(|state| state.finished = true);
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
        self.state.send_modify(|state| {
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
        });
        Reader {
            outbox: self.clone(),
            changes: self.state.subscribe(),
            ticket,
            starts_after,
            lost_its_end: gap,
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
}

impl Reader {
    /// All that is unread, once there is some. `keep` saves it for a later reader. Safe to cancel.
    pub async fn next(&mut self, keep: bool) -> Option<VecDeque<Event>> {
        let ready = |state: &State| {
            state.finished || state.reader != self.ticket || !state.unread.list.is_empty()
        };
        self.changes.wait_for(ready).await.ok()?;
        let mut events = VecDeque::new();
        self.outbox.state.send_if_modified(|state| {
            if state.reader == self.ticket {
                events = std::mem::take(&mut state.unread).list;
                state.taken = events.back().map_or(state.taken, |event| event.number);
                if keep {
                    for event in &events {
                        state.sent.push(event.clone());
                    }
                }
                state.sent.trim(HISTORY, |_| true);
            }
            false
        });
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
        let events = outbox.read(None).next(false).await.unwrap();
        let numbers: Vec<_> = events.iter().map(|event| event.number).collect();
        assert_eq!(numbers, [1, 8, 9, 10, 11]);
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
