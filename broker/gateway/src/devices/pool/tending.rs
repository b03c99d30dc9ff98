//! The task beside each process. It ends when its instance leaves [`Life::Running`].

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use broker_mcp::{Client, Error, List};
use broker_schema::ProcessId;
use tokio::time::{Instant, sleep, sleep_until};

use super::Pool;
use super::life::Loss;
use super::state::{Instance, LISTER, Life, State};
use crate::devices::Tool;
use crate::devices::listing::{Changes, LIST_PAUSE, Listing, fetch_tools};

impl Pool {
    pub(super) async fn tend(self: Arc<Self>, instance: Arc<Instance>, process: ProcessId) {
        let serve = async {
            if self.open(&instance, process).await && instance.key != LISTER {
                self.follow_lists(&instance, process).await;
            }
            pending().await
        };
        let stuck = async {
            let upstream = &instance.upstream;
            upstream.stuck(|| self.context.is_reachable()).await;
            tracing::warn!(
                server = self.server.name,
                "a server has stopped answering, and is being stopped"
            );
            self.change_if_running(process, |state| self.stop(state, &instance, Loss::Stuck));
        };
        tokio::select! {
            () = serve => {}
            () = stuck => {}
            () = self.stop_when_idle(&instance, process) => {}
        }
    }

    /// An aborted task runs on until its next `await`, by when its instance may have another process.
    fn change_if_running(&self, process: ProcessId, change: impl FnOnce(&mut State)) {
        self.change(|state| {
            let instance = state.by_process.get(&process).cloned();
            let entry = instance.and_then(|instance| state.entries.get(&instance.key));
            if entry.is_some_and(|entry| matches!(entry.life, Life::Running { .. })) {
                change(state);
            }
        });
    }

    /// Returns whether the handshake succeeded. A process that has refused it is of no use.
    async fn open(&self, instance: &Arc<Instance>, process: ProcessId) -> bool {
        let opened = instance.upstream.ready().await;
        self.change_if_running(process, |state| match &opened {
            Ok(_) => {
                state.retry_lists(instance);
                state.era = instance.upstream.memory().first.or(state.era);
                if let Life::Running { is_open, .. } =
                    &mut self.entry(state, &instance.key, None).life
                {
                    *is_open = true;
                }
            }
            Err(error) => {
                state.doubt_lists(instance);
                self.stop_with(state, instance, Loss::Unneeded, error.clone());
            }
        });
        opened.is_ok()
    }

    async fn stop_when_idle(&self, instance: &Arc<Instance>, process: ProcessId) {
        let idle_seconds = |state: &mut State| state.offer()?.idle_seconds;
        loop {
            let seconds = self.until(idle_seconds).await;
            // The number is the device's. With 0, this loop would spin for as long as a call lasts.
            let limit = Duration::from_secs(seconds.max(1).into());
            let due = |state: &mut State| Some(state.entry_of(instance)?.idle_since()? + limit);
            let next_look = due(&mut self.state.lock()).unwrap_or(Instant::now() + limit);
            tokio::select! {
                () = sleep_until(next_look) => {}
                () = self.until(|state| (idle_seconds(state) != Some(seconds)).then_some(())) => continue,
            }
            self.change_if_running(process, |state| {
                if due(state).is_some_and(|due| due <= Instant::now()) {
                    self.stop(state, instance, Loss::Idle);
                }
            });
        }
    }

    /// Keeps up with what the process lists. The pause before the first look leaves a new process to the
    /// call that it was started for.
    async fn follow_lists(&self, instance: &Arc<Instance>, process: ProcessId) {
        let changes = Arc::<Changes>::default();
        let follow = async {
            let mut is_first = true;
            loop {
                sleep(LIST_PAUSE).await;
                changes.forget();
                // Boxed, so that an idle instance's task doesn't keep room for the listing.
                let _ = Box::pin(self.look_at_lists(instance, process, is_first)).await;
                is_first = false;
                changes.next().await;
            }
        };
        tokio::select! {
            () = changes.listen(&instance.upstream) => {}
            () = follow => {}
        }
    }

    async fn look_at_lists(
        &self,
        instance: &Arc<Instance>,
        process: ProcessId,
        is_first: bool,
    ) -> Result<(), Error> {
        let Some(client) = &instance.client else {
            return self.list_shared(instance).await.map(drop);
        };
        let upstream = &instance.upstream;
        if !is_first {
            let listed = fetch_tools(upstream, &instance.lister()).await?;
            let tools = Tool::sorted(listed.into_definitions());
            self.change_if_running(process, |state| {
                state.show_tools(instance, tools);
            });
            return Ok(());
        }
        let stored = self.state.lock().stored_listing(client);
        let may_lack_resources = stored.as_ref().is_some_and(|it| it.has_no_resources);
        let own = Listing::fetch(upstream, &instance.lister(), may_lack_resources).await?;
        instance.is_listed.store(true, Ordering::SeqCst);
        self.change_if_running(process, |state| {
            state.show_tools(instance, own.sorted_tools().clone());
            if !stored.is_some_and(|stored| stored.lists_the_same_as(&own)) {
                upstream.announce(&List::CHANGING);
                state.refresh.want_for(client, own);
            }
        });
        Ok(())
    }
}

impl Instance {
    /// The client in whose name its lists are read.
    pub fn lister(&self) -> Arc<Client> {
        match &self.client {
            Some(client) => client.as_lister(),
            None => Client::lister(),
        }
    }
}

impl State {
    /// From now on the instance's client is shown these tools. Returns whether they are news to it.
    pub fn show_tools(&mut self, instance: &Arc<Instance>, tools: Arc<Vec<Tool>>) -> bool {
        let stored = instance
            .client
            .as_ref()
            .and_then(|it| self.stored_listing(it));
        let Some(entry) = self.entry_of(instance).filter(|it| it.process().is_some()) else {
            return false;
        };
        let before = entry.tools.replace(tools.clone());
        before.or(stored.map(|stored| stored.sorted_tools().clone())) != Some(tools)
    }
}
