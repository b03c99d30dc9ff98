//! Keeping a processor free for callers who have used little.
//!
//! A task can't be interrupted, so on one set of threads a small call would wait for every burst of work
//! that others cause. There are two sets instead. A user's connections and devices run in the light lane
//! until together they take more than their share of a processor. They then move to the heavy lane, which
//! has a thread for each processor but one, until they have calmed down. All strangers count as one user.

mod ledger;

use std::cell::Cell;
use std::io;
use std::sync::OnceLock;
use std::task::Poll;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
pub use ledger::Account;
use ledger::{Lane, Ledger};
use nix::time::ClockId;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::task::JoinHandle;

/// After this much work, a thread of the heavy lane offers its processor to any thread that waits for it.
/// Linux would otherwise keep that thread waiting until its next timer tick, which is often 4 ms away.
const HEAVY_TURN: Duration = Duration::from_micros(300);

/// Unset where the gateway has one thread and one user, as under `broker up`.
static LANES: OnceLock<Lanes> = OnceLock::new();

struct Lanes {
    light: Handle,
    heavy: Handle,
    ledger: Ledger,
}

/// Makes `light` the light lane of this process, and returns the heavy lane's threads.
pub fn start(light: &Runtime) -> io::Result<Runtime> {
    let heavy = Builder::new_multi_thread()
        .worker_threads((light.metrics().num_workers() - 1).max(1))
        .thread_name("heavy-lane")
        .build()?;
    LANES.get_or_init(|| Lanes {
        light: light.handle().clone(),
        heavy: heavy.handle().clone(),
        ledger: Ledger::new(Instant::now()),
    });
    Ok(heavy)
}

/// Runs `task` in the lane of whichever account `payer` names at the time. All other tasks are in the
/// light lane.
pub fn spawn(
    task: impl Future<Output = ()> + Send + 'static,
    payer: impl Fn() -> Account + Send + Sync + 'static,
) {
    let task = Box::pin(task);
    match LANES.get() {
        Some(lanes) => lanes.spawn(task, Box::new(payer)),
        None => drop(tokio::spawn(task)),
    }
}

/// Runs work that takes many milliseconds and can't pause.
pub fn spawn_lengthy<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> JoinHandle<T> {
    match LANES.get() {
        // A further thread would take the processor that is kept free.
        Some(lanes) => lanes.heavy.spawn(async { work() }),
        None => tokio::task::spawn_blocking(work),
    }
}

impl Lanes {
    fn spawn(
        &'static self,
        mut task: BoxFuture<'static, ()>,
        payer: Box<dyn Fn() -> Account + Send + Sync>,
    ) {
        let lane = self.ledger.add(payer(), Duration::ZERO, Instant::now());
        let threads = match lane {
            Lane::Light => &self.light,
            Lane::Heavy => &self.heavy,
        };
        threads.spawn(async move {
            let must_move = std::future::poll_fn(|context| {
                // Sockets, timers and further tasks belong to the runtime in which they are made. In the
                // heavy lane's they would wait for its work even after this task has left.
                let _runtime = self.light.enter();
                let before = thread_time();
                let is_over = task.as_mut().poll(context).is_ready();
                let after = thread_time();
                let next = self.ledger.add(payer(), after - before, Instant::now());
                if lane == Lane::Heavy {
                    give_way(after);
                }
                if is_over || next != lane {
                    Poll::Ready(!is_over)
                } else {
                    Poll::Pending
                }
            });
            // The new task polls it at once, which replaces each waker that it has handed out.
            if must_move.await {
                self.spawn(task, payer);
            }
        });
    }
}

/// The processor time that this thread has used. The wall clock would also charge a user for the time that
/// the kernel has given to other threads.
fn thread_time() -> Duration {
    let time = ClockId::CLOCK_THREAD_CPUTIME_ID.now();
    time.expect("Linux and macOS have this clock").into()
}

fn give_way(thread_time: Duration) {
    thread_local!(static LAST_TIME: Cell<Duration> = const { Cell::new(Duration::ZERO) });
    if thread_time > LAST_TIME.get() + HEAVY_TURN {
        LAST_TIME.set(thread_time);
        std::thread::yield_now();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use parking_lot::Mutex;
    use tokio::sync::mpsc::unbounded_channel;

    use super::*;

    #[test]
    fn a_task_follows_its_payer_from_lane_to_lane_and_its_timers_are_the_light_lanes() {
        let threads = |name| {
            let mut builder = Builder::new_multi_thread();
            builder.worker_threads(1).thread_name(name);
            builder
        };
        let light = threads("light").enable_time().build().unwrap();
        let heavy = threads("heavy").build().unwrap();
        let lanes: &Lanes = Box::leak(Box::new(Lanes {
            light: light.handle().clone(),
            heavy: heavy.handle().clone(),
            ledger: Ledger::new(Instant::now()),
        }));
        let (user, strangers) = (Account::of(&"user".into()), Account::STRANGERS);
        let payer = Arc::new(Mutex::new(user));
        let (ask, mut asked) = unbounded_channel();
        let (tell, told) = std::sync::mpsc::channel();
        let task = async move {
            while asked.recv().await == Some(()) {
                tokio::time::sleep(Duration::from_millis(1)).await;
                let thread = std::thread::current();
                tell.send(thread.name().map(String::from)).unwrap();
            }
        };
        let tasks_payer = payer.clone();
        lanes.spawn(Box::pin(task), Box::new(move || *tasks_payer.lock()));
        for (account, thread) in [(strangers, "heavy"), (user, "light"), (strangers, "heavy")] {
            *payer.lock() = account;
            let has_moved = (0..1000).any(|_| {
                for (account, seconds) in [(user, 0), (strangers, 1)] {
                    let work = Duration::from_secs(seconds);
                    lanes.ledger.add(account, work, Instant::now());
                }
                ask.send(()).unwrap();
                told.recv().unwrap().as_deref() == Some(thread)
            });
            assert!(has_moved, "{thread}");
        }
    }
}
