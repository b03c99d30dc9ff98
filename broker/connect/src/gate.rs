//! One authorization flow at a time.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::{Mutex, OwnedMutexGuard};

use crate::error::{Error, Result};

/// Lets calls that were refused together share one flow, and so one browser tab.
///
/// A call takes a [`Ticket`] before it reads its credentials, and comes back only if it is refused.
/// So calls that are already authorized never wait here.
///
/// ```
/// # tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
/// use broker_connect::Gate;
///
/// let gate = Gate::default();
/// let first = gate.ticket();
/// let second = gate.ticket();
/// assert_eq!(gate.pass(first, async { Ok("logged in") }).await.unwrap(), Some("logged in"));
/// assert_eq!(gate.pass(second, async { Ok("logged in again") }).await.unwrap(), None);
/// # });
/// ```
#[derive(Clone, Default)]
pub struct Gate {
    /// How many flows have finished.
    finished: Arc<AtomicU64>,
    /// The error of the last flow, if it failed. The lock is held while a flow runs.
    last_failure: Arc<Mutex<Option<Error>>>,
}

/// How many flows had finished when a call read its credentials.
#[derive(Clone, Copy)]
pub struct Ticket(u64);

/// Keeps every flow out until it is dropped.
pub struct Turn(#[expect(dead_code, reason = "held for its drop")] OwnedMutexGuard<Option<Error>>);

impl Gate {
    pub fn ticket(&self) -> Ticket {
        Ticket(self.finished.load(Ordering::SeqCst))
    }

    /// Runs `flow`, unless another has finished since `ticket`: then its failure is shared, or its
    /// success is `None`, and the call should be tried again.
    ///
    /// The flow outlives a caller that gives up, since its user may be halfway through a login.
    pub async fn pass<T: Send + 'static>(
        &self,
        ticket: Ticket,
        flow: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<Option<T>> {
        let mut last_failure = self.last_failure.clone().lock_owned().await;
        if self.ticket().0 != ticket.0 {
            return match &*last_failure {
                Some(failure) => Err(failure.clone()),
                None => Ok(None),
            };
        }
        let finished = self.finished.clone();
        let task = tokio::spawn(async move {
            let outcome = flow.await.map_err(Error::in_flow);
            *last_failure = outcome.as_ref().err().cloned();
            finished.fetch_add(1, Ordering::SeqCst);
            outcome.map(Some)
        });
        task.await
            .map_err(|error| Error::Authorization(error.to_string()))?
    }

    /// Waits for a turn to use the browser for something that no other call can share.
    pub async fn turn(&self) -> Turn {
        Turn(self.last_failure.clone().lock_owned().await)
    }

    /// Whether a flow is running, or a [`Turn`] is held.
    pub fn is_busy(&self) -> bool {
        self.last_failure.try_lock().is_err()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::{sleep, timeout};

    use super::*;

    #[tokio::test]
    async fn a_refusal_is_shared_by_those_who_waited_but_not_by_later_calls() {
        let gate = Gate::default();
        let early = gate.ticket();
        let refuse = async { Err::<(), _>(Error::Invalid("denied".into())) };
        assert!(gate.pass(early, refuse).await.is_err());
        let shared = gate.pass(early, async { Ok(()) }).await.unwrap_err();
        assert_eq!(shared.to_string(), "authorization failed: denied");
        assert_eq!(
            gate.pass(gate.ticket(), async { Ok(1) }).await.unwrap(),
            Some(1)
        );
    }

    #[tokio::test(start_paused = true)]
    async fn a_flow_goes_on_when_its_caller_gives_up() {
        let gate = Gate::default();
        let login = async {
            sleep(Duration::from_secs(90)).await;
            Ok("first")
        };
        assert!(
            timeout(Duration::from_secs(60), gate.pass(gate.ticket(), login))
                .await
                .is_err()
        );
        assert!(gate.is_busy());
        assert_eq!(
            gate.pass(gate.ticket(), async { Ok("second") })
                .await
                .unwrap(),
            None
        );
    }
}
