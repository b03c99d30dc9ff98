//! Where the relay reports each finished call. Reporting never waits: calls are written in batches.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::auth::Principal;
use crate::ids::{DeviceId, Slug};
use crate::metrics::{Metrics, Outcome};
use crate::store::{self, Store, Subject, Timing, caption};

/// How long a call waits for others to be written with.
const BATCHING: Duration = Duration::from_millis(500);
/// Within [`BATCHING`], alike calls past this many share an entry, so that a client in a loop can't
/// fill the disk.
const ONE_BY_ONE: usize = 20;
/// While the database is away, entries past this many are counted but not kept.
const MOST_WAITING: usize = 200_000;

/// A call, without its arguments or result.
pub struct Call {
    pub principal: Arc<Principal>,
    /// The name that the client gave itself.
    pub client: String,
    pub device: DeviceId,
    pub server: Slug,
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
    fn likeness(&self) -> ([&str; 6], Outcome) {
        let Self {
            principal,
            client,
            device,
            server,
            method,
            name,
            outcome,
        } = self;
        (
            [&principal.holder, client, device, server, method, name],
            *outcome,
        )
    }

    fn subject(&self) -> Subject {
        Subject {
            kind: "call".into(),
            user: self.principal.user_name.clone(),
            owner: self.principal.user_name.clone(),
            owner_id: self.principal.user.to_string(),
            token: self.principal.label.clone(),
            client: caption(&self.client),
            device: self.device.to_string(),
            server: caption(&self.server),
            action: caption(&self.method),
            name: caption(&self.name),
            outcome: Outcome::NAMES[self.outcome as usize].into(),
        }
    }
}

#[derive(Default)]
struct Waiting {
    calls: HashMap<Call, Vec<Timing>>,
    entries: usize,
}

impl Waiting {
    fn add(&mut self, call: Call, new: Timing) {
        let timings = self.calls.entry(call).or_default();
        let recent =
            |earlier: &Timing| (0..BATCHING.as_micros() as i64).contains(&(new.at - earlier.at));
        let crowded = timings.iter().nth_back(ONE_BY_ONE).is_some_and(recent);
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
        let waiting = std::mem::take(&mut *self.waiting.lock());
        *batch = waiting
            .calls
            .into_iter()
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
