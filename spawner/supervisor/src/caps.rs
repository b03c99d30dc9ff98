//! The caps on a server's processes and memory.
//!
//! An ordinary account can't count on having a cgroup, and resource limits measure the wrong things:
//! `RLIMIT_NPROC` counts the whole account, and `RLIMIT_AS` what is reserved and not what is used.
//! So forks are counted as they are asked for, and memory is looked at from time to time.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use broker_disk::{Denial, DenialKind, paths};
use broker_sandbox::{Caps, MemorySize};
use nix::unistd::Pid;
use rustix::io::Errno;

use crate::call::{Call, Outcome, Reply};
use crate::denials::Denials;
use crate::processes::{children, members};
use crate::status::field;

/// About as fast as one thread can touch new pages. The pause between two looks is the time that
/// it would take at this rate to use up what is left.
const BYTES_PER_MILLISECOND: u64 = 4 << 20;
const PAUSES_IN_MILLISECONDS: (u64, u64) = (10, 500);
/// How long a fork that we have admitted may take to show its child.
const FORK_LIMIT: Duration = Duration::from_millis(50);

/// Refuses the fork that would pass the cap.
pub struct Forks {
    cap: Option<NonZeroU32>,
    last: Option<AdmittedFork>,
    denials: Arc<Denials>,
}

struct AdmittedFork {
    thread: Pid,
    earlier_children: Vec<Pid>,
    at: Instant,
}

impl Forks {
    pub fn new(caps: Caps, denials: Arc<Denials>) -> Self {
        Self {
            cap: caps.processes,
            last: None,
            denials,
        }
    }

    pub fn admit(&mut self, call: &Call) -> Outcome {
        let cap = self.cap.map_or(u32::MAX, NonZeroU32::get);
        // A thread that asks again has finished its last fork.
        if let Some(last) = self.last.take().filter(|last| last.thread != call.thread) {
            last.wait_for_child();
        }
        if members().len() >= cap as usize {
            self.denials.report(Denial::new(DenialKind::Processes, cap));
            return Err(Errno::AGAIN);
        }
        self.last = Some(AdmittedFork {
            thread: call.thread,
            earlier_children: children(&thread_folder(call.thread)),
            at: Instant::now(),
        });
        Ok(Reply::Continue)
    }
}

impl AdmittedFork {
    /// Without this, many threads could fork at once and all be counted against the same tree.
    fn wait_for_child(&self) {
        let folder = thread_folder(self.thread);
        let is_new = |child: &Pid| !self.earlier_children.contains(child);
        while self.at.elapsed() < FORK_LIMIT
            && folder.exists()
            && !children(&folder).iter().any(is_new)
        {
            thread::sleep(Duration::from_micros(200));
        }
    }
}

fn thread_folder(thread: Pid) -> PathBuf {
    format!("/proc/{thread}/task/{thread}").into()
}

/// The cap that a server has passed, and must be ended for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Exceeded {
    Memory(MemorySize),
    /// Only forks that outlast [`FORK_LIMIT`] can lead to this.
    Processes(NonZeroU32),
}

pub struct CapWatch {
    caps: Caps,
    /// Absent if there is no cap.
    next_look: Option<Instant>,
}

impl CapWatch {
    pub fn new(caps: Caps) -> io::Result<Self> {
        let has_cap = caps != Caps::default();
        if has_cap && !thread_folder(Pid::this()).join("children").exists() {
            return Err(io::Error::other(
                "`memory` and `processes` need a kernel with CONFIG_PROC_CHILDREN",
            ));
        }
        Ok(Self {
            caps,
            next_look: has_cap.then(Instant::now),
        })
    }

    /// When [`check`](Self::check) has something to do.
    pub fn deadline(&self) -> Option<Instant> {
        self.next_look
    }

    pub fn check(&mut self) -> Result<(), Exceeded> {
        if self.next_look.is_none_or(|at| at > Instant::now()) {
            return Ok(());
        }
        let members = members();
        if let Some(cap) = self.caps.processes
            && members.len() > cap.get() as usize
        {
            return Err(Exceeded::Processes(cap));
        }
        let mut left = u64::MAX;
        if let Some(cap) = self.caps.memory {
            left = memory_left(cap, &members).ok_or(Exceeded::Memory(cap))?;
        }
        let (shortest, longest) = PAUSES_IN_MILLISECONDS;
        let pause = (left / BYTES_PER_MILLISECOND).clamp(shortest, longest);
        self.next_look = Some(Instant::now() + Duration::from_millis(pause));
        Ok(())
    }
}

/// Counts what the kernel can't simply drop: pages that no file on disk backs, also when swapped.
fn memory_left(cap: MemorySize, members: &[Pid]) -> Option<u64> {
    let in_files = memory_files(members);
    let left = |file, fields| {
        let mapped = members.iter().map(|&process| sum(process, file, fields));
        // A memory file that is mapped is in both figures, so only the larger of them counts.
        let (private, shared) =
            mapped.fold((0, 0), |total, one| (total.0 + one.0, total.1 + one.1));
        cap.bytes().checked_sub(private + in_files.max(shared))
    };
    // The first figures are quick to get, but count a page once for each process that shares it.
    left("status", ["RssAnon", "VmSwap", "RssShmem"])
        .or_else(|| left("smaps_rollup", ["Pss_Anon", "SwapPss", "Pss_Shmem"]))
}

/// The private and the shared bytes of a process, from these fields of one of its files in /proc.
fn sum(process: Pid, file: &str, fields: [&str; 3]) -> (u64, u64) {
    // A process whose first thread has exited shows its memory only under its other threads.
    let threads = paths::children(Path::new(&format!("/proc/{process}/task")));
    let read = |thread: &PathBuf| {
        let table = fs::read(thread.join(file)).ok()?;
        let [resident, swapped, shared] = fields.map(|name| field(&table, name, 10));
        Some(((resident? + swapped?) << 10, shared? << 10))
    };
    threads.iter().find_map(read).unwrap_or_default()
}

/// The bytes in files from `memfd_create`, which take memory without being mapped.
fn memory_files(members: &[Pid]) -> u64 {
    let mut sizes = BTreeMap::new();
    for process in members {
        for descriptor in paths::children(Path::new(&format!("/proc/{process}/fd"))) {
            let is_memory = fs::read_link(&descriptor)
                .is_ok_and(|file| file.to_string_lossy().starts_with("/memfd:"));
            if is_memory && let Ok(file) = fs::metadata(&descriptor) {
                sizes.insert(file.ino(), file.blocks() * 512);
            }
        }
    }
    sizes.values().sum()
}
