//! Where the relay reports each finished call. Reporting never waits: calls are written in batches.

mod allowance;

use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use self::allowance::Allowance;
use crate::auth::Principal;
use crate::ids::{DeviceId, HolderId, Slug, UserId};
use crate::metrics::{Metrics, Outcome};
use crate::store::{self, Store, Subject, Timing, User, caption};

/// How long a call waits for others to be written with.
const BATCHING: Duration = Duration::from_millis(500);
/// Within [`BATCHING`], alike calls past this many share an entry, so that a client in a loop can't
/// fill the disk.
const ONE_BY_ONE: usize = 20;
/// While the database is away, entries past this many are counted but not kept.
const MOST_WAITING: usize = 200_000;

/// An allowance that has gone unused for this long is full again, and is forgotten.
const ALLOWANCE_KEPT: Duration = Duration::from_mins(10);

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Call,
    /// The principal stands for the account that a stranger tried.
    FailedSignIn,
}

/// A server that its caller doesn't own, as its owner knows it.
pub struct SharedServer {
    pub owner: UserId,
    pub owner_name: String,
    pub slug: Slug,
}

/// A call, without its arguments or result.
pub struct Call {
    pub kind: Kind,
    pub principal: Arc<Principal>,
    /// The name that the client gave itself.
    pub client: String,
    pub device: DeviceId,
    pub server: Slug,
    /// Set for a call to another user's server. Both the owner and the caller see its entry, so that
    /// names no device.
    pub shared: Option<Arc<SharedServer>>,
    pub method: String,
    /// The tool or prompt, as its server names it. Empty for other methods.
    pub name: String,
    pub outcome: Outcome,
}

/// Calls are alike if their entries would differ only in time.
impl PartialEq for Call {
    fn eq(&self, other: &Self) -> bool {
        self.likeness() == other.likeness()
    }
}

impl Eq for Call {}

impl Hash for Call {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.likeness().hash(hasher);
    }
}

impl Call {
    /// What two calls must share to be written as one entry.
    fn likeness(&self) -> ([&str; 7], Outcome) {
        let Self {
            kind: _,
            shared: _,
            principal,
            client,
            device,
            server,
            method,
            name,
            outcome,
        } = self;
        (
            [
                &principal.holder,
                &principal.user_name,
                client,
                device,
                server,
                method,
                name,
            ],
            *outcome,
        )
    }

    fn subject(&self) -> Subject {
        let (kind, user) = match self.kind {
            Kind::Call => ("call", &*self.principal.user_name),
            Kind::FailedSignIn => ("admin", "(stranger)"),
        };
        let mut subject = Subject {
            colleague_id: String::new(),
            kind: kind.into(),
            user: user.into(),
            limits: String::new(),
            owner: self.principal.user_name.clone(),
            owner_id: self.principal.user.to_string(),
            token: self.principal.label.clone(),
            client: caption(&self.client),
            device: self.device.to_string(),
            server: caption(&self.server),
            action: caption(&self.method),
            name: caption(&self.name),
            outcome: Outcome::NAMES[self.outcome as usize].into(),
        };
        if let Some(shared) = &self.shared {
            subject.colleague_id = self.principal.user.to_string();
            subject.owner = shared.owner_name.clone();
            subject.owner_id = shared.owner.to_string();
            subject.server = shared.slug.to_string();
        }
        subject
    }
}

#[derive(Default)]
struct Waiting {
    calls: HashMap<Call, Vec<Timing>>,
    entries: usize,
    allowances: HashMap<HolderId, Allowance>,
}

impl Waiting {
    fn add(&mut self, mut call: Call, new: Timing) {
        let holder = &call.principal.holder;
        let allowance = match self.allowances.get_mut(holder) {
            Some(allowance) => allowance,
            None => self.allowances.entry(holder.clone()).or_default(),
        };
        allowance.last_used = new.at;
        let timings = match self.calls.get_mut(&call) {
            Some(timings) => timings,
            None => {
                allowance.fit(&mut call, new.at);
                self.calls.entry(call).or_default()
            }
        };
        let recent =
            |earlier: &Timing| (0..BATCHING.as_micros() as i64).contains(&(new.at - earlier.at));
        let crowded = timings.iter().nth_back(ONE_BY_ONE).is_some_and(recent)
            || !timings.is_empty() && !allowance.allows_repeat(new.at);
        match timings.last_mut().filter(|_| crowded) {
            Some(last) => {
                *last = Timing {
                    at: new.at,
                    micros: last.micros + new.micros,
                    count: last.count + 1,
                }
            }
            None => {
                timings.push(new);
                self.entries += 1;
            }
        }
    }

    fn take_batch(&mut self) -> impl Iterator<Item = (Call, Vec<Timing>)> + use<> {
        let unused_since = Timing::ended_now(Duration::ZERO).at - ALLOWANCE_KEPT.as_micros() as i64;
        self.allowances
            .retain(|_, allowance| allowance.last_used > unused_since);
        self.entries = 0;
        std::mem::take(&mut self.calls).into_iter()
    }
}

pub struct Audit {
    store: Store,
    metrics: Arc<Metrics>,
    waiting: Mutex<Waiting>,
    wake: Notify,
    /// The batch being written, which stays here until that has succeeded.
    batch: tokio::sync::Mutex<Vec<(Subject, Vec<Timing>)>>,
}

impl Audit {
    pub fn new(store: Store, metrics: Arc<Metrics>) -> Self {
        Self {
            store,
            metrics,
            waiting: Mutex::default(),
            wake: Notify::new(),
            batch: Default::default(),
        }
    }

    pub fn record(&self, call: Call, duration: Duration) {
        self.metrics.count_call(call.outcome, duration);
        self.add(call, duration);
    }

    /// `account` is the user whose name was given, if there is one. Any other name is left out,
    /// since people type their password there by mistake. All strangers share one allowance.
    pub fn record_failed_sign_in(&self, account: Option<User>, from: IpAddr) {
        self.metrics.failed_sign_ins.inc();
        let principal = account.map(|user| Principal {
            user: user.id,
            user_name: user.name,
            ..Principal::default()
        });
        let attempt = Call {
            shared: None,
            kind: Kind::FailedSignIn,
            principal: principal.unwrap_or_default().into(),
            client: String::new(),
            device: DeviceId::default(),
            server: Slug::default(),
            method: "user.sign_in".into(),
            name: from.to_string(),
            outcome: Outcome::Denied,
        };
        self.add(attempt, Duration::ZERO);
    }

    fn add(&self, call: Call, duration: Duration) {
        let mut waiting = self.waiting.lock();
        match waiting.entries {
            MOST_WAITING.. => {
                self.metrics.unaudited_calls.inc();
                return;
            }
            0 => self.wake.notify_one(),
            _ => {}
        }
        waiting.add(call, Timing::ended_now(duration));
    }

    pub async fn keep_writing(self: Arc<Self>) {
        loop {
            self.wake.notified().await;
            tokio::time::sleep(BATCHING).await;
            while let Err(error) = self.flush().await {
                tracing::warn!("the audit trail will be written later: {error}");
                tokio::time::sleep(10 * BATCHING).await;
            }
        }
    }

    /// Writes every call that has been recorded so far.
    pub async fn flush(&self) -> store::Result<()> {
        let mut batch = self.batch.lock().await;
        if !batch.is_empty() {
            self.store.write_audit(&batch).await?;
        }
        let waiting = self.waiting.lock().take_batch();
        *batch = waiting
            .map(|(call, timings)| (call.subject(), timings))
            .collect();
        if !batch.is_empty() {
            self.store.write_audit(&batch).await?;
        }
        batch.clear();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn call(name: &str) -> Call {
        Call {
            shared: None,
            kind: Kind::Call,
            principal: Arc::default(),
            client: String::new(),
            device: DeviceId::default(),
            server: Slug::default(),
            method: String::new(),
            name: name.into(),
            outcome: Outcome::Ok,
        }
    }

    #[test]
    fn calls_that_all_differ_are_counted_whole_and_hide_neither_a_success_nor_another_token() {
        let mut waiting = Waiting::default();
        let at = |at| Timing {
            at,
            micros: 0,
            count: 1,
        };
        for number in 0..100_000 {
            let mut denied = call(&number.to_string());
            denied.client = number.to_string();
            denied.method = number.to_string();
            denied.outcome = Outcome::Denied;
            waiting.add(denied, at(number));
        }
        let counted: i64 = waiting.calls.values().flatten().map(|it| it.count).sum();
        assert_eq!(counted, 100_000);
        assert!(waiting.entries < 700, "{}", waiting.entries);

        let mut anothers = call("theirs");
        anothers.outcome = Outcome::Denied;
        anothers.principal = Arc::new(Principal {
            holder: "another".into(),
            ..Principal::default()
        });
        for call in [call("ran"), anothers] {
            let name = call.name.clone();
            waiting.add(call, at(100_000));
            assert!(waiting.calls.keys().any(|call| call.name == name));
        }
    }

    #[test]
    fn a_flood_is_counted_whole_in_few_entries_and_hides_no_other_call() {
        let mut waiting = Waiting::default();
        for at in (0..1_000_000).step_by(100) {
            waiting.add(
                call("flood"),
                Timing {
                    at,
                    micros: 7,
                    count: 1,
                },
            );
            if at % 25_000 == 0 {
                waiting.add(
                    call("steady"),
                    Timing {
                        at,
                        micros: 7,
                        count: 1,
                    },
                );
            }
        }
        let sums = |name| {
            let timings = &waiting.calls[&call(name)];
            let sum = |of: fn(&Timing) -> i64| timings.iter().map(of).sum::<i64>();
            (
                timings.len(),
                sum(|timing| timing.count),
                sum(|timing| timing.micros),
            )
        };
        assert_eq!(
            (sums("flood"), sums("steady")),
            ((42, 10_000, 70_000), (40, 40, 280))
        );
        assert_eq!(waiting.entries, 82);
    }
}
