//! The heartbeat's timer, which is the only one that runs while a laptop idles.

#[cfg(target_os = "linux")]
pub use self::linux::sleep_until;

#[cfg(target_os = "macos")]
pub async fn sleep_until(at: std::time::Instant) -> std::io::Result<()> {
    tokio::time::sleep_until(at.into()).await;
    Ok(())
}

#[cfg(target_os = "linux")]
mod linux {
    use std::io;
    use std::os::fd::AsFd;
    use std::time::{Duration, Instant};

    use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
    use tokio::net::unix::pipe::Receiver;

    /// This returns early if the machine has slept meanwhile, so that a connection which has been lost
    /// is dialled again as soon as the machine is back. tokio's timer stands still during a suspend. It
    /// also wakes the process three times for each long wait, as the deadline moves down its wheel.
    pub async fn sleep_until(at: Instant) -> io::Result<()> {
        let timer = TimerFd::new(ClockId::CLOCK_BOOTTIME, TimerFlags::TFD_CLOEXEC)?;
        // A time of zero would turn the timer off.
        let left = at.saturating_duration_since(Instant::now());
        let expiration = Expiration::OneShot(left.max(Duration::from_nanos(1)).into());
        timer.set(expiration, TimerSetTimeFlags::empty())?;
        // tokio's pipe type can hold a timer's descriptor, since we only wait for it and never read.
        let expiry = Receiver::from_owned_fd_unchecked(timer.as_fd().try_clone_to_owned()?)?;
        expiry.readable().await
    }
}
