//! The calls in flight: their threads, deadlines and cancellation.
//!
//! Whoever takes a call's entry out of the table answers it, so each is answered at most once, and a
//! timeout is answered on time even when the work is stuck in the kernel.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use crate::call::Stop;

/// Further calls wait for a thread, with their clock running.
const MAX_THREADS: usize = 64;
/// Past this many waiting calls, stdin is not read.
const MAX_WAITING: usize = 1024;
const TICK: Duration = Duration::from_millis(100);

pub trait Pending: Send + 'static {
    type Outcome;
    fn finish(self, outcome: Self::Outcome);
    fn time_out(self, limit: Duration);
}

type Work<P> = Box<dyn FnOnce(Arc<Stop>) -> <P as Pending>::Outcome + Send>;

struct Entry<P> {
    pending: P,
    stop: Arc<Stop>,
    started: Instant,
    limit: Duration,
}

struct State<P: Pending> {
    entries: BTreeMap<u64, Entry<P>>,
    waiting: VecDeque<(u64, Work<P>)>,
    next: u64,
    threads: usize,
    busy: usize,
}

pub struct Running<P: Pending> {
    state: Mutex<State<P>>,
    work_came: Condvar,
    clock_needed: Condvar,
    progressed: Condvar,
    /// Held, shared, from taking an entry until its answer is written.
    answering: std::sync::RwLock<()>,
}

impl<P: Pending> Running<P> {
    pub fn new() -> Self {
        let state =
            State { entries: BTreeMap::new(), waiting: VecDeque::new(), next: 0, threads: 0, busy: 0 };
        Self {
            state: Mutex::new(state),
            work_came: Condvar::new(),
            clock_needed: Condvar::new(),
            progressed: Condvar::new(),
            answering: Default::default(),
        }
    }

    pub fn start(&'static self, pending: P, limit: Duration, work: Work<P>) {
        let mut state = wait(&self.progressed, self.lock(), |state| state.waiting.len() >= MAX_WAITING);
        let number = state.next;
        state.next += 1;
        state.entries.insert(number, Entry { pending, stop: Arc::default(), started: Instant::now(), limit });
        state.waiting.push_back((number, work));
        if state.threads < MAX_THREADS.min(state.busy + state.waiting.len()) {
            state.threads += 1;
            thread::spawn(|| self.work());
        }
        drop(state);
        self.work_came.notify_one();
        self.clock_needed.notify_one();
        if number == 0 {
            thread::spawn(|| self.watch_deadlines());
        }
    }

    /// Stops the matching calls. They get no answer.
    pub fn cancel(&self, matches: impl Fn(&P) -> bool) {
        drop(self.stop(|entry| matches(&entry.pending)));
    }

    /// Waits until every call is answered, and briefly for stopped ones to end their programs.
    pub fn drain(&self) {
        let state = wait(&self.progressed, self.lock(), |state| !state.entries.is_empty());
        drop(self.progressed.wait_timeout_while(state, Duration::from_secs(2), |state| state.busy > 0));
        drop(self.answering.write());
    }

    fn work(&self) {
        loop {
            let mut state = wait(&self.work_came, self.lock(), |state| state.waiting.is_empty());
            let (number, work) = state.waiting.pop_front().expect("the queue is not empty");
            if let Some(stop) = state.entries.get(&number).map(|entry| entry.stop.clone()) {
                state.busy += 1;
                drop(state);
                let outcome = work(stop);
                let _answering = self.answering.read();
                let entry = self.lock().entries.remove(&number);
                if let Some(entry) = entry {
                    entry.pending.finish(outcome);
                }
                self.lock().busy -= 1;
            }
            self.progressed.notify_all();
        }
    }

    fn watch_deadlines(&self) {
        loop {
            drop(wait(&self.clock_needed, self.lock(), |state| state.entries.is_empty()));
            thread::sleep(TICK);
            let _answering = self.answering.read();
            for entry in self.stop(|entry| entry.started.elapsed() >= entry.limit) {
                entry.pending.time_out(entry.limit);
            }
            self.progressed.notify_all();
        }
    }

    fn stop(&self, matches: impl Fn(&Entry<P>) -> bool) -> Vec<Entry<P>> {
        let mut state = self.lock();
        let taken = state.entries.extract_if(.., |_, entry| matches(entry));
        taken.map(|(_, entry)| entry).inspect(|entry| entry.stop.raise()).collect()
    }

    fn lock(&self) -> MutexGuard<'_, State<P>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn wait<'a, T>(
    on: &Condvar,
    guard: MutexGuard<'a, T>,
    while_: impl FnMut(&mut T) -> bool,
) -> MutexGuard<'a, T> {
    on.wait_while(guard, while_).unwrap_or_else(PoisonError::into_inner)
}
