//! Keeping the files that the spawner writes up to date: values, pending servers and `state.json`.

use std::time::{Duration, Instant};

use broker_disk::files;
use broker_disk::state::DaemonState;
use broker_disk::stored::VersionedFile;

use super::Daemon;
use crate::Result;
use crate::link::HEAVY;

/// A write takes longer the more servers there are, so the rest after it grows with them. Their share of our
/// time then stays the same.
const REST_PER_SERVER: Duration = Duration::from_millis(1);
/// How soon a write that failed, as on a full disk, is tried again. Not at once: an attempt touches a folder
/// that we watch, and so wakes us.
const RETRY: Duration = Duration::from_secs(2);

/// When the files may be written next.
#[derive(Default)]
pub struct Pace {
    rest_until: Option<Instant>,
    /// The files may lack something, so we must wake when the rest is over.
    behind: bool,
    failing: bool,
}

impl Pace {
    pub fn deadline(&self) -> Option<Instant> {
        self.rest_until.filter(|_| self.behind)
    }

    fn permits(&mut self, now: Instant, urgent: bool) -> bool {
        self.behind = self.rest_until.is_some_and(|end| now < end) && (self.failing || !urgent);
        !self.behind
    }

    fn wrote(&mut self, now: Instant, servers: usize) {
        *self = Self {
            rest_until: Some(now + REST_PER_SERVER * servers as u32),
            behind: false,
            failing: false,
        };
    }

    fn failed(&mut self, now: Instant) {
        *self = Self {
            rest_until: Some(now + RETRY),
            behind: true,
            failing: true,
        };
    }
}

impl Daemon {
    pub(super) fn write_when_due(&mut self, now: Instant) {
        // Values are the one thing here that a crash would lose.
        if !self.pace.permits(now, self.store_unsaved) {
            return;
        }
        match self.write() {
            Ok(()) => self.pace.wrote(now, self.fleet.servers.len()),
            Err(error) => {
                if !self.pace.failing {
                    self.journal
                        .say(format!("{error}; trying again until it works"));
                }
                self.pace.failed(now);
            }
        }
    }

    pub(super) fn write(&mut self) -> Result<()> {
        let places = &self.inputs.machine.places;
        if self.store_unsaved {
            self.link.charge(HEAVY);
            files::replace(&places.values(), &self.inputs.store.to_bytes(), 0o600)?;
            self.store_unsaved = false;
        }
        let pending = self.fleet.pending();
        if self.pending.as_ref() != Some(&pending) {
            files::replace_unsynced(&places.pending(), &pending.to_bytes(), 0o600)?;
            self.pending = Some(pending);
        }
        let last_error = self
            .state
            .last_error
            .clone()
            .or(self.state.policy_error.clone());
        Ok(self.publisher.publish(DaemonState {
            servers: self.fleet.states(),
            last_error,
            ..self.state.clone()
        })?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_during_a_rest_is_written_at_its_end_and_values_at_once() {
        let (mut pace, now) = (Pace::default(), Instant::now());
        pace.wrote(now, 200);
        assert_eq!(pace.deadline(), None);
        assert!(!pace.permits(now, false));
        let end = now + Duration::from_millis(200);
        assert_eq!(pace.deadline(), Some(end));
        assert!(pace.permits(now, true) && pace.permits(end, false));

        pace.failed(end);
        assert!(!pace.permits(end, true));
        assert_eq!(pace.deadline(), Some(end + RETRY));
    }
}
