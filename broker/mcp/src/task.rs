//! A task that ends with its handle.

use tokio::task::AbortHandle;

/// A spawned future that is aborted when this is dropped. If it is being polled at that moment, it runs
/// on until its next `await`.
pub struct Task(AbortHandle);

impl Task {
    pub fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(tokio::spawn(work).abort_handle())
    }

    pub(crate) fn is_running(&self) -> bool {
        !self.0.is_finished()
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}
