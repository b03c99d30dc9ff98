//! One call in progress: what its tool may consult, and how it learns that it must stop.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::runtime::Handle;
use tokio::sync::Notify;

use crate::access::{Access, Target};
use crate::output::Style;
use crate::settings::Settings;

/// Tells a call's thread that the call was cancelled or has timed out.
#[derive(Default)]
pub struct StopSignal {
    raised: AtomicBool,
    wake: Notify,
}

impl StopSignal {
    pub fn raise(&self) {
        self.raised.store(true, Ordering::Relaxed);
        self.wake.notify_one();
    }
}

/// What a tool is given besides its own arguments. It runs on a thread of its own, and may block.
pub struct Call {
    pub settings: &'static Settings,
    pub style: Style,
    pub stop: Arc<StopSignal>,
}

impl Call {
    /// Checks that the call may use `path` in this way.
    pub fn target(&self, path: &str, access: Access) -> Result<Target> {
        self.settings.files.target(path, access)
    }

    pub fn is_stopped(&self) -> bool {
        self.stop.raised.load(Ordering::Relaxed)
    }

    /// Fails once the call is stopped. A thread can't be interrupted, so every loop that can be long
    /// calls this in each iteration.
    pub fn check_stopped(&self) -> Result<()> {
        if self.is_stopped() {
            Err(stopped_error())
        } else {
            Ok(())
        }
    }

    /// Runs `work` on this thread, and drops it, with its sockets and processes, if the call is stopped.
    pub fn wait<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.check_stopped()?;
        Handle::current().block_on(async {
            tokio::select! {
                biased;
                () = self.stop.wake.notified() => Err(stopped_error()),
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
pub fn max_threads() -> usize {
    static COUNT: LazyLock<usize> =
        LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    COUNT.min(8)
}

fn stopped_error() -> anyhow::Error {
    anyhow!("stopped by a cancellation or timeout")
}
