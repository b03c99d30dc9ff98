//! What has gone wrong with one server: for the logs, `state.json` and `pending.json`.

use broker_disk::stored::PendingServer;
use broker_disk::{Values, audit};
use broker_ipc::{DesiredServer, Failure};
use broker_policy::{Refusal, remote_env};
use serde_json::json;

use crate::journal::Journal;
use crate::process::ExitReport;
use crate::settings::Settings;
use crate::start::StartError;

pub const NO_LONGER_ALLOWED: &str = "the device's policy no longer allows it";

#[derive(Default)]
pub struct Record {
    /// What the owner would have to approve, while the policy refuses it.
    pub pending: Option<PendingServer>,
    last_error: Option<LastError>,
}

/// One line, for `state.json`.
#[derive(PartialEq)]
enum LastError {
    /// Forgotten once the server can start.
    NotStarted(String),
    /// Still shown beside the process that took its place.
    Died(String),
}

impl Record {
    pub fn not_started(
        &mut self,
        desired: &DesiredServer,
        error: StartError,
        settings: &Settings,
        journal: &Journal,
    ) -> Failure {
        self.pending = match &error {
            StartError::Refused(refusal) => {
                pending(desired, &settings.values.get(&desired.id), refusal)
            }
            _ => None,
        };
        // A failure that repeats at every retry is logged once.
        if !self.has_failed_with(&error) {
            journal.say(format!("{} was not started: {error}", desired.id));
            audit::event(
                &settings.machine.places,
                "refusal",
                &desired.id,
                json!({"reason": error.to_string()}),
            );
            self.last_error = Some(LastError::NotStarted(error.to_string()));
        }
        Failure::new(error.kind(), error)
    }

    pub fn has_failed_with(&self, error: &StartError) -> bool {
        self.last_error == Some(LastError::NotStarted(error.to_string()))
    }

    pub fn can_start(&mut self) {
        self.pending = None;
        self.last_error.take_if(|error| error.is_failed_start());
    }

    pub fn cannot_start(&self) -> bool {
        self.last_error
            .as_ref()
            .is_some_and(LastError::is_failed_start)
    }

    /// A process has ended by itself.
    pub fn died(&mut self, report: &ExitReport, journal: &Journal) {
        journal.say(&report.headline);
        let headline = report.headline.clone();
        self.last_error = Some(if report.had_started {
            LastError::Died(headline)
        } else {
            LastError::NotStarted(headline)
        });
    }

    pub fn last_error(&self) -> Option<String> {
        let (LastError::NotStarted(why) | LastError::Died(why)) = self.last_error.as_ref()?;
        Some(why.clone())
    }
}

impl LastError {
    fn is_failed_start(&self) -> bool {
        matches!(self, Self::NotStarted(_))
    }
}

/// Logs that we have stopped a process. Returns what to tell the backend, unless it asked for that.
pub fn stopped(name: &str, reason: Option<&str>, journal: &Journal) -> Option<String> {
    let why = reason.map(|reason| format!("{name} was stopped: {reason}."));
    journal.say(why.clone().unwrap_or_else(|| format!("{name} was stopped")));
    why
}

/// Only a server that lacks a matching rule is one that the owner can approve.
fn pending(desired: &DesiredServer, values: &Values, refusal: &Refusal) -> Option<PendingServer> {
    let Refusal::Unapproved { difference, .. } = refusal else {
        return None;
    };
    Some(PendingServer {
        command: desired.command.clone(),
        args: desired.args.clone(),
        working_dir: desired.working_dir.clone(),
        variables: remote_env(desired, values).keys().cloned().collect(),
        placeholders: values.args.keys().cloned().collect(),
        reason: difference.clone(),
    })
}
