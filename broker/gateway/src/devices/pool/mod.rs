//! A server on a device with the `instances` extension: a process for each client, started on first use.
//!
//! | Module | Job |
//! |---|---|
//! | [`state`] | All that is known, under one lock |
//! | [`calls`] | Bringing a request to its client's instance, or answering it from the stored lists |
//! | [`colleagues`] | Keeping apart the users with whom the server is shared |
//! | [`life`] | Starting and stopping instances |
//! | [`news`] | What the device says |
//! | [`tending`] | The task beside each process: its handshake, its lists, and when it is idle |
//! | [`lists`] | The stored lists, and the task that keeps them current |
//!
//! An [`Upstream`](broker_mcp::Upstream) may be locked while the state is, and never the other way round.

mod calls;
mod colleagues;
mod life;
mod lists;
mod news;
mod state;
mod tending;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Weak};

use broker_mcp::{Error, Task};
use broker_schema::Server;
use parking_lot::Mutex;
use tokio::sync::watch;

use self::lists::StoredLists;
use self::state::{State, Terms};
use super::ServerStatus;
use super::context::Context;
use super::record::Record;

pub struct Pool {
    this: Weak<Self>,
    pub server: Server,
    context: Context,
    record: Record,
    state: Mutex<State>,
    /// Marked after each [`Self::change`].
    changed: watch::Sender<()>,
}

impl Pool {
    pub fn new(context: Context, server: Server, record: Record, lists: &str) -> Arc<Self> {
        let state = State::new(StoredLists::read(lists, &record), record.earlier.first);
        let pool = Arc::new_cyclic(|this| Self {
            this: this.clone(),
            server,
            context,
            record,
            state: Mutex::new(state),
            changed: watch::Sender::new(()),
        });
        let tasks = vec![
            Task::spawn(pool.clone().keep_lists()),
            Task::spawn(pool.clone().keep_record()),
            Task::spawn(pool.clone().keep_one_running()),
        ];
        pool.state.lock().tasks = tasks;
        pool
    }

    pub fn status(&self) -> ServerStatus {
        self.state.lock().status.clone()
    }

    /// Waits until the store knows whose each process is.
    pub async fn flush(&self) {
        if self.state.lock().has_adopted {
            self.record.flush(|| self.state.lock().remembered()).await;
        }
    }

    /// The processes are left running, since the next link may take them up.
    pub fn close(&self, error: Error) {
        let mut state = self.state.lock();
        state.tasks.clear();
        state.close_instances(&error);
        state.terms = Terms::Closed(error);
        self.changed.send_replace(());
    }

    /// A reference for a task to own.
    fn arc(&self) -> Arc<Self> {
        self.this.upgrade().expect("it is borrowed from its Arc")
    }

    /// The way to make any change that more than one call can notice.
    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let outcome = change(&mut state);
        if matches!(state.terms, Terms::Closed(_)) {
            return outcome;
        }
        self.start_queued(&mut state);
        state.forget_unused();
        let is_news = state.update_status();
        drop(state);
        self.changed.send_replace(());
        if is_news {
            self.context.announce();
        }
        outcome
    }

    /// Waits until `look` finds something.
    async fn until<T>(&self, mut look: impl FnMut(&mut State) -> Option<T>) -> T {
        let mut changes = self.changed.subscribe();
        loop {
            if let Some(found) = look(&mut self.state.lock()) {
                return found;
            }
            let _ = changes.changed().await;
        }
    }

    /// Keeps in the store whose each process is, so that a client keeps its instance when the gateway is
    /// restarted or the device moves to another replica.
    async fn keep_record(self: Arc<Self>) {
        // Until the first offer has named the processes that run, the store knows more than we do.
        self.until(|state| state.has_adopted.then_some(())).await;
        let mut changes = self.changed.subscribe();
        loop {
            let current = || self.state.lock().remembered();
            self.record.save_or_warn(current).await;
            let _ = changes.changed().await;
        }
    }
}
