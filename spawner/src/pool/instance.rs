//! One process of a [`Pool`](super::Pool), and what the backend has been told of it.

use std::time::Instant;

use broker_disk::log;
use broker_disk::state::InstanceState;
use broker_ipc::{Event, InstanceNews, ProcessId};
use broker_text::name::ColleagueId;

use crate::process::Process;
use crate::turn::Turn;

/// The backend's request for a process, once its texts have been checked.
pub struct Start {
    /// The answer quotes it.
    pub number: u64,
    /// Only to be shown. Absent if the process is no one client's.
    pub client: Option<String>,
    /// Absent for the owner.
    pub colleague: Option<ColleagueId>,
}

pub struct Instance {
    pub process: Process,
    pub request: Start,
    pub phase: Phase,
    started_at: Option<String>,
}

#[derive(Clone, Copy)]
pub enum Phase {
    Starting,
    /// It was stopped while it started, so the backend never hears of it.
    Cancelled {
        is_still_wanted: bool,
    },
    Running {
        since: Instant,
    },
    Stopping {
        /// Absent if the backend asked for it.
        reason: Option<&'static str>,
        is_announced: bool,
    },
}

impl Instance {
    pub fn new(process: Process, request: Start) -> Self {
        Self {
            process,
            request,
            phase: Phase::Starting,
            started_at: None,
        }
    }

    pub fn is_running(&self) -> bool {
        matches!(self.phase, Phase::Running { .. })
    }

    pub fn is_stopping(&self) -> bool {
        matches!(self.phase, Phase::Cancelled { .. } | Phase::Stopping { .. })
    }

    /// Its keeper has reported the start.
    pub fn started(&mut self, server: &str, turn: &mut Turn) {
        if self.is_stopping() {
            return;
        }
        turn.journal.say(match &self.request.client {
            Some(client) => format!("{server} started for {client}"),
            None => format!("{server} started"),
        });
        self.phase = Phase::Running { since: turn.now };
        self.started_at = Some(log::now());
        let event = Event::Instance {
            server: server.into(),
            news: InstanceNews::Started {
                request: self.request.number,
                process: self.process.id,
                logs_errors: self.request.client.is_none()
                    && !self.process.launch.secrets.is_empty(),
            },
        };
        turn.outbox.push((event, self.process.take_first_copies()));
    }

    pub fn stop(&mut self, reason: Option<&'static str>) {
        self.phase = match self.phase {
            Phase::Starting => Phase::Cancelled {
                is_still_wanted: reason.is_some(),
            },
            Phase::Running { .. } => Phase::Stopping {
                reason,
                is_announced: false,
            },
            Phase::Cancelled { .. } | Phase::Stopping { .. } => return,
        };
        self.process.stop();
    }

    /// tunneld has to be told once that it is being stopped, to close its copy of the input.
    pub fn take_unannounced_stop(&mut self) -> Option<ProcessId> {
        let Phase::Stopping { is_announced, .. } = &mut self.phase else {
            return None;
        };
        let was_announced = std::mem::replace(is_announced, true);
        (!was_announced).then_some(self.process.id)
    }

    pub fn state(&self) -> Option<InstanceState> {
        Some(InstanceState {
            id: self.process.id.0,
            pid: self.process.pid?.as_raw(),
            started_at: self.started_at.clone()?,
            client: self.request.client.clone(),
        })
    }
}
