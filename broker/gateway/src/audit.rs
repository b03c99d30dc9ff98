//! Where the relay reports each finished call. Reporting never waits: calls are written in batches.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::auth::Principal;
use crate::metrics::Metrics;
use crate::store::{self, Store, Subject, Timing, caption};

/// How long a call waits for others to be written with.
const BATCHING: Duration = Duration::from_millis(500);
/// While the database is away, calls past this many are counted but not kept.
const MOST_WAITING: usize = 200_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    Ok,
    /// The tool ran and reported a failure.
    ToolError,
    /// The server or its device answered with a JSON-RPC error.
    Error,
    /// The token's limits forbid it.
    Denied,
    /// The device or server was down, went down, or ran out of time.
    Unavailable,
    Cancelled,
}

impl Outcome {
    /// In the order of the variants.
    pub const NAMES: [&str; 6] = ["ok", "tool_error", "error", "denied", "unavailable", "cancelled"];
}

/// A call, without its arguments or result.
pub struct Call {
    pub principal: Arc<Principal>,
    /// The name that the client gave itself.
    pub client: String,
    pub device: String,
    /// The server's slug.
    pub server: String,
    pub method: String,
    /// The tool or prompt, as its server names it. Empty for other methods.
    pub name: String,
    pub outcome: Outcome,
    pub duration: Duration,
}

impl Call {
    fn subject(&self) -> Subject {
        Subject {
            kind: "call".into(),
            user: self.principal.user_name.clone(),
            owner: self.principal.user_name.clone(),
            owner_id: self.principal.user.clone(),
            token: self.principal.label.clone(),
            client: caption(&self.client),
            device: self.device.clone(),
            server: caption(&self.server),
            action: caption(&self.method),
            name: caption(&self.name),
            outcome: Outcome::NAMES[self.outcome as usize].into(),
        }
    }
}

#[derive(Default)]
pub struct Audit {
    pub metrics: Metrics,
    waiting: Mutex<Vec<(Call, Timing)>>,
    wake: Notify,
    /// The batch being written, which stays here until that has succeeded.
    batch: tokio::sync::Mutex<Vec<(Subject, Vec<Timing>)>>,
}

impl Audit {
    pub fn record(&self, mut call: Call) {
        self.metrics.count_call(call.outcome, call.duration);
        // A client chooses these, and may make them as long as a frame.
        for text in [&mut call.client, &mut call.server, &mut call.method, &mut call.name] {
            if text.len() > 512 {
                *text = caption(text);
            }
        }
        let timing = Timing::ended_now(call.duration);
        let mut waiting = self.waiting.lock();
        match waiting.len() {
            MOST_WAITING.. => return self.metrics.count_unaudited(),
            0 => self.wake.notify_one(),
            _ => {}
        }
        waiting.push((call, timing));
    }

    pub async fn keep_writing(&self, store: &Store) {
        loop {
            self.wake.notified().await;
            tokio::time::sleep(BATCHING).await;
            while let Err(error) = self.flush(store).await {
                tracing::warn!("the audit trail will be written later: {error}");
                tokio::time::sleep(10 * BATCHING).await;
            }
        }
    }

    /// Writes every call that has been recorded so far.
    pub async fn flush(&self, store: &Store) -> store::Result<()> {
        let mut batch = self.batch.lock().await;
        if !batch.is_empty() {
            store.write_audit(&batch).await?;
        }
        let calls = std::mem::take(&mut *self.waiting.lock());
        *batch = by_subject(calls);
        if !batch.is_empty() {
            store.write_audit(&batch).await?;
        }
        batch.clear();
        Ok(())
    }
}

fn by_subject(calls: Vec<(Call, Timing)>) -> Vec<(Subject, Vec<Timing>)> {
    let mut groups = HashMap::<_, (_, Vec<_>)>::new();
    for (call, timing) in &calls {
        let Call { principal, client, device, server, method, name, outcome, .. } = call;
        let key = (&principal.holder, &principal.user, client, device, server, method, name, outcome);
        groups.entry(key).or_insert_with(|| (call.subject(), Vec::new())).1.push(*timing);
    }
    groups.into_values().collect()
}
