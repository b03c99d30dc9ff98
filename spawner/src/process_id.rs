//! Making the ids of processes.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use broker_ipc::ProcessId;

/// A backend remembers ids for longer than a spawner runs, so each spawner counts from a random number.
/// `RandomState` has its keys from the system's generator. The 52 bits leave room to count on while
/// every id stays exact as a JSON number.
static NEXT: LazyLock<AtomicU64> =
    LazyLock::new(|| AtomicU64::new(RandomState::new().hash_one(()) >> 12));

pub fn next() -> ProcessId {
    ProcessId(NEXT.fetch_add(1, Ordering::Relaxed))
}
