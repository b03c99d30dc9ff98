//! One call in progress: what its tool may consult, and how it learns that it must stop.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::runtime::Handle;
use tokio::sync::Notify;

use crate::Host;
use crate::output::Style;

/// Raised by a cancellation or a timeout.
#[derive(Default)]
pub struct Stop {
    raised: AtomicBool,
    wake: Notify,
}

impl Stop {
    pub fn raise(&self) {
        self.raised.store(true, Ordering::Relaxed);
        self.wake.notify_one();
    }
}

pub struct Call {
    pub host: &'static Host,
    pub style: Style,
    pub stop: Arc<Stop>,
}

impl Call {
    pub fn stopped(&self) -> bool {
        self.stop.raised.load(Ordering::Relaxed)
    }

    /// Every loop that can be long asks this on each turn.
    pub fn go_on(&self) -> Result<()> {
        if self.stopped() {
            Err(stopped())
        } else {
            Ok(())
        }
    }

    /// Runs `work` on this thread, and drops it, with its sockets and processes, if the call is stopped.
    pub fn wait<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.go_on()?;
        Handle::current().block_on(async {
            tokio::select! {
                biased;
                () = self.stop.wake.notified() => Err(stopped()),
                outcome = work => outcome,
            }
        })
    }

    pub fn sleep(&self, time: Duration) -> Result<()> {
        self.wait(async {
            tokio::time::sleep(time).await;
            Ok(())
        })
    }
}

/// How many threads one call may spread its work over.
pub fn threads() -> usize {
    static COUNT: LazyLock<usize> =
        LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    COUNT.min(8)
}

fn stopped() -> anyhow::Error {
    anyhow!("stopped by a cancellation or timeout")
}
