//! Waiting for descriptors, signals and time at once.

use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::Signal;

use crate::sys;

/// The signals that ask a process of ours to stop in good order.
pub const STOP: [Signal; 3] = [Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP];

/// A descriptor that is readable once one of its signals has arrived.
pub struct Signals(UnixStream);

impl Signals {
    pub fn catch(signals: &[Signal]) -> io::Result<Self> {
        let (ours, handlers) = UnixStream::pair()?;
        for &signal in signals {
            // Under `nohup`, closing the terminal must not stop us.
            if signal == Signal::SIGHUP && sys::is_ignored(signal) {
                continue;
            }
            signal_hook::low_level::pipe::register(signal as i32, handlers.try_clone()?)?;
        }
        ours.set_nonblocking(true)?;
        Ok(Self(ours))
    }

    /// Whether a signal has arrived since the last call.
    pub fn arrived(&self) -> bool {
        (&self.0).read(&mut [0; 256]).is_ok_and(|count| count > 0)
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub fn readable(descriptor: &impl AsFd) -> PollFd<'_> {
    PollFd::new(descriptor.as_fd(), PollFlags::POLLIN)
}

/// Sleeps until one of `descriptors` is ready, a signal arrives, or `deadline`.
pub fn wait(descriptors: &mut [PollFd], deadline: Option<Instant>) -> io::Result<()> {
    // Rounded up, or the last millisecond would be spent spinning.
    let left = deadline
        .map(|at| at.saturating_duration_since(Instant::now()) + Duration::from_micros(999));
    match poll(
        descriptors,
        left.map_or(PollTimeout::NONE, |left| {
            left.try_into().unwrap_or(PollTimeout::MAX)
        }),
    ) {
        Ok(_) | Err(Errno::EINTR) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}
