//! Keeping the spawner's files up to date: `values.json`, `revisions.json`, `pending.json` and `state.json`.

use std::time::{Duration, Instant};

use broker_disk::files::{self, FileError};
use broker_disk::state::{ClaimError, DaemonState, Publisher};
use broker_disk::stored::{Pending, VersionedFile};
use broker_disk::{Places, log};

use super::throttle::WriteThrottle;
use crate::journal::Journal;
use crate::servers::Servers;
use crate::settings::Settings;

/// How often a log that can't be written is tried again.
const LOG_RETRY: Duration = Duration::from_secs(2);

pub struct Outputs {
    /// All of `state.json` but its servers.
    pub state: DaemonState,
    pub has_unsaved_values: bool,
    publisher: Publisher,
    /// As last written.
    pending: Option<Pending>,
    throttle: WriteThrottle,
    retry_logs_at: Option<Instant>,
}

impl Outputs {
    /// Fails if another daemon is using these files.
    pub fn claim(places: &Places) -> Result<Self, ClaimError> {
        Ok(Self {
            publisher: Publisher::claim(places)?,
            state: DaemonState {
                pid: std::process::id(),
                sandbox_gaps: broker_sandbox::gaps()
                    .into_iter()
                    .map(String::from)
                    .collect(),
                ..DaemonState::default()
            },
            has_unsaved_values: false,
            pending: None,
            throttle: WriteThrottle::default(),
            retry_logs_at: None,
        })
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.throttle
            .deadline()
            .into_iter()
            .chain(self.retry_logs_at)
            .min()
    }

    /// A log's fault must leave `state.json` when it is over, even if there is nothing to log.
    fn retry_logs_if_due(&mut self, now: Instant) {
        if self.retry_logs_at.take_if(|at| *at <= now).is_some() {
            log::retry();
        }
        if log::fault().is_some() {
            self.retry_logs_at.get_or_insert(now + LOG_RETRY);
        }
    }

    /// Returns whether it tried to save values, which is the one write that waits for the disk.
    pub fn write_if_due(
        &mut self,
        settings: &Settings,
        servers: &mut Servers,
        journal: &Journal,
    ) -> bool {
        let now = Instant::now();
        self.retry_logs_if_due(now);
        // Values are urgent, because they are the one thing here that a crash would lose.
        let is_urgent = self.has_unsaved_values;
        if !self.throttle.permits(now, is_urgent) {
            return false;
        }
        match self.write(settings, servers) {
            Ok(()) => self.throttle.wrote(now, servers.by_name.len()),
            Err(error) => {
                if !self.throttle.is_failing {
                    journal.say(format!("{error}; trying again until it works"));
                }
                self.throttle.failed(now);
            }
        }
        is_urgent
    }

    /// Writes those of the files that have changed.
    pub fn write(&mut self, settings: &Settings, servers: &mut Servers) -> Result<(), FileError> {
        let places = &settings.machine.places;
        if self.has_unsaved_values {
            files::replace(&places.values(), &settings.values.to_bytes(), 0o600)?;
            self.has_unsaved_values = false;
        }
        servers.revisions.save(places)?;
        let pending = servers.pending();
        if self.pending.as_ref() != Some(&pending) {
            files::replace_unsynced(&places.pending(), &pending.to_bytes(), 0o600)?;
            self.pending = Some(pending);
        }
        self.publisher.publish(DaemonState {
            servers: servers.states(&settings.policy),
            stopping: servers.stopping(&settings.policy),
            log_error: log::fault(),
            last_error: self
                .state
                .last_error
                .clone()
                .or(self.state.policy_error.clone()),
            ..self.state.clone()
        })
    }
}
