//! Polling a connection again, in place, when it has woken itself.
//!
//! hyper passes a request's body to its handler through a channel, so a connection's task wakes
//! itself twice for each call. Tokio takes that for a yield, and wakes a sleeping thread to take
//! the task over. That doubles the gateway's thread wake-ups for a call.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use futures_util::task::AtomicWaker;

/// After this many polls in a row, other tasks get their turn.
const MOST_POLLS: usize = 4;

// The states of a connection's task. A wake-up during `POLLING` only sets `WOKEN`, and the loop
// below then polls again. A wake-up during `WAITING` goes on to tokio.
const WAITING: u8 = 0;
const POLLING: u8 = 1;
const WOKEN: u8 = 2;

#[derive(Default)]
struct WakeState {
    state: AtomicU8,
    task: AtomicWaker,
}

impl Wake for WakeState {
    fn wake(self: Arc<Self>) {
        if self.state.swap(WOKEN, Ordering::AcqRel) == WAITING {
            self.task.wake();
        }
    }
}

pub async fn in_place<T>(future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    let wake_state = Arc::new(WakeState::default());
    let waker = Waker::from(wake_state.clone());
    let poll = |task: &mut Context| {
        wake_state.task.register(task.waker());
        for _ in 0..MOST_POLLS {
            wake_state.state.swap(POLLING, Ordering::AcqRel);
            let poll = future.as_mut().poll(&mut Context::from_waker(&waker));
            let rest = || {
                wake_state.state.compare_exchange(
                    POLLING,
                    WAITING,
                    Ordering::AcqRel,
                    Ordering::Acquire,
                )
            };
            if poll.is_ready() || rest().is_ok() {
                return poll;
            }
        }
        task.waker().wake_by_ref();
        Poll::Pending
    };
    std::future::poll_fn(poll).await
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;

    use super::*;

    #[derive(Default)]
    struct Count(AtomicUsize);

    impl Wake for Count {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, Ordering::Relaxed);
        }
    }

    #[test]
    fn the_task_is_woken_from_outside_and_after_many_polls_but_not_by_a_few_of_its_own() {
        for (own_wakes, task_wakes) in [(0, 0), (MOST_POLLS - 1, 0), (MOST_POLLS, 1)] {
            let count = Arc::<Count>::default();
            let (sender, receiver) = tokio::sync::oneshot::channel();
            let mut left = own_wakes;
            let restless = std::future::poll_fn(|task| {
                let Some(fewer) = left.checked_sub(1) else {
                    return Poll::Ready(());
                };
                left = fewer;
                task.waker().wake_by_ref();
                Poll::Pending
            });
            let mut future = pin!(in_place(async { (restless.await, receiver.await).1 }));
            let mut poll = || {
                future
                    .as_mut()
                    .poll(&mut Context::from_waker(&count.clone().into()))
            };
            assert!(poll().is_pending() && count.0.swap(0, Ordering::Relaxed) == task_wakes);
            assert!(poll().is_pending());
            sender.send(7).unwrap();
            assert_eq!(
                (count.0.load(Ordering::Relaxed), poll()),
                (1, Poll::Ready(Ok(7)))
            );
        }
    }
}
