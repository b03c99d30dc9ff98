//! The supervisor: it answers the system calls of one server that Landlock can't judge.
//!
//! seccomp stops the calling thread and tells us the call's number and arguments. An argument that
//! is a pointer or a descriptor can be changed by another of the server's threads at any moment, so
//! two rules hold throughout this crate:
//!
//! - What we allow, we do ourselves, from our own copy of the arguments. See [`call::Reply`].
//! - We let a call go on in the kernel only if it would be harmless with any other arguments too,
//!   because the server's own Landlock layer judges it, or if all its arguments are plain numbers.
//!
//! It runs as the server's account, in a Landlock layer that has only the grant's folders, and can
//! start no process. It is for Linux only: on macOS, Seatbelt judges these calls in the kernel.
#![cfg(target_os = "linux")]

mod call;
mod caps;
mod denials;
mod dispatch;
mod files;
mod network;
mod processes;
mod status;
mod sys;
mod workers;

use std::fs::File;
use std::io;
use std::os::fd::{OwnedFd, RawFd};
use std::sync::Arc;

use broker_disk::Denial;
use broker_sandbox::{Caps, Grant};
use nix::sys::signal::{SigSet, SigmaskHow};
use nix::unistd::Pid;

pub use self::caps::{CapWatch, Exceeded};
use self::denials::Denials;
use self::dispatch::Dispatcher;
use self::files::Turns;

/// The descriptor on which a server's calls arrive.
pub struct Listener(OwnedFd);

impl Listener {
    /// Takes descriptor `number` from `server`, our child, which must not have run its program yet.
    /// Fails on a system that doesn't let us reach into a child as a supervisor has to.
    pub fn take_from(server: Pid, number: RawFd) -> io::Result<Self> {
        // A trial read shows whether we may read the child's memory. The child is still a copy of us,
        // so this byte lies at the same address there.
        static SAMPLE: u8 = 0;
        call::read_memory(server, (&raw const SAMPLE) as u64, &mut [0])?;
        let listener = call::copy_descriptor(server, number)?;
        sys::prefer_switching_directly(&listener);
        Ok(Self(listener))
    }

    /// Answers calls from now on, in a thread of its own. `report` is told of each denial, and
    /// whether runtimes cause it as a matter of course. The denied call waits for it to return.
    /// `lock` is the file through which all supervisors take turns.
    pub fn serve(
        self,
        grant: &Grant,
        caps: Caps,
        lock: File,
        report: impl Fn(Denial, bool) + Send + Sync + 'static,
    ) -> io::Result<()> {
        let denials = Arc::new(Denials::new(grant, report));
        let dispatcher = Dispatcher::new(grant, caps, Turns::new(lock, grant), denials);
        // The new thread inherits this mask. A signal that interrupted it while it was handing over
        // a descriptor would leave the server with a wrong answer.
        let usual = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
        let started = std::thread::Builder::new().spawn(move || dispatcher.run(self.0));
        usual.thread_set_mask()?;
        started.map(drop)
    }
}
