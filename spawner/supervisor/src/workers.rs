//! Threads for what may block: a connection, a DNS query, opening a FIFO. Their number is bounded,
//! since the server decides how many are wanted.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use rustix::io::Errno;

const MAX_WORKERS: usize = 1024;
const STACK_BYTES: usize = 256 << 10;

static RUNNING: AtomicUsize = AtomicUsize::new(0);

/// One worker's share of [`MAX_WORKERS`], which is given back when this is dropped.
struct Place;

impl Drop for Place {
    fn drop(&mut self) {
        RUNNING.fetch_sub(1, Ordering::Relaxed);
    }
}

pub fn spawn(work: impl FnOnce() + Send + 'static) -> Result<(), Errno> {
    let others = RUNNING.fetch_add(1, Ordering::Relaxed);
    let place = Place;
    if others >= MAX_WORKERS {
        return Err(Errno::NOBUFS);
    }
    let worker = thread::Builder::new()
        .stack_size(STACK_BYTES)
        .spawn(move || {
            work();
            drop(place);
        });
    worker.map(drop).map_err(|_| Errno::NOBUFS)
}
