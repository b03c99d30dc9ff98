//! Telling a slow tunnel from a dead one, at both of its ends.
//!
//! Pings alone can't do that: on a slow link a ping waits behind a large frame, and so does its
//! answer. So each end watches the bytes that move on its socket ([`Traffic`]), and pings only serve
//! to keep some moving. What each end concludes from them is a state machine without I/O:
//!
//! | End | Type | Pings | Gives up |
//! |---|---|---|---|
//! | Device | [`Heartbeat`] | Every 15 s | After 25 s without life, or when the machine has slept |
//! | Gateway | [`Watchdog`] | After 8 s in which it received and sent nothing back, or 24 s of quiet | After 48 to 56 s without life |
//!
//! This crate never looks at what the bytes say, and sends nothing itself.
#![forbid(unsafe_code)]

mod heartbeat;
mod traffic;
mod watchdog;

pub use heartbeat::{Beat, Heartbeat, Lost};
pub use traffic::{Traffic, Watched};
pub use watchdog::{Verdict, Watchdog};

// A healthy device that has nothing to say pings before the gateway gives it up.
const _: () = assert!(
    heartbeat::PING_INTERVAL.as_secs()
        < Watchdog::INTERVAL.as_secs() * watchdog::SILENT_CHECKS as u64
);
// A device that is uploading hears from the gateway before it gives up. The gateway's last write
// may have come just after a check, so its ping can take two intervals.
const _: () = assert!(2 * Watchdog::INTERVAL.as_secs() < heartbeat::SILENCE_LIMIT.as_secs());
