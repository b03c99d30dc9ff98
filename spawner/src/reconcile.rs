//! Bringing one server from what is running to what is wanted. No I/O: events go in, and steps come
//! out.
//!
//! | Phase | Leaves it on | For |
//! |---|---|---|
//! | `Down` | [`Step::Start`], when it is wanted, a start is due and a backend is online | `Starting` |
//! | `Starting` | [`Slot::started`] | `Running` |
//! | | [`Slot::refused`], or [`Slot::ended`], which sets a time to retry | `Down` |
//! | `Running` | [`Step::Stop`], when it is unwanted or to be replaced | `Stopping` |
//! | | [`Slot::ended`], which sets a time to retry | `Down` |
//! | `Stopping` | [`Slot::ended`] | `Down` |

use std::time::{Duration, Instant};

use broker_ipc::DesiredServer;

use crate::crash_loop::CrashLoop;

/// A process that lasted this long was not crashing at start.
const STEADY: Duration = Duration::from_secs(5);

/// How long to wait after this many failures in a row: 0.25 s, doubling to 30 s.
pub fn backoff(failures: u32) -> Duration {
    (Duration::from_millis(250) * 2u32.pow(failures.min(7))).min(Duration::from_secs(30))
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Phase {
    #[default]
    Down,
    Starting,
    Running {
        since: Instant,
    },
    Stopping,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    /// Answer with [`Slot::started`], [`Slot::ended`] or [`Slot::refused`].
    Start,
    /// Answer with [`Slot::ended`].
    Stop,
    /// Acknowledge one request, which has had its whole effect.
    Settle,
}

#[derive(Default)]
pub struct Slot {
    pub wanted: Option<DesiredServer>,
    pub phase: Phase,
    /// How many of its processes have run and ended.
    pub restarts: u32,
    /// A new process is due at once, in place of the running one if there is one.
    needs_new_process: bool,
    retry_at: Option<Instant>,
    /// Failed starts and early crashes in a row.
    failures: u32,
    crash_loop: CrashLoop,
    /// The number of tunneld's requests that have yet to get their [`Step::Settle`].
    pending_acks: u32,
}

impl Slot {
    /// Asking again for what is already running restarts nothing.
    pub fn want(&mut self, desired: DesiredServer) {
        self.needs_new_process |= self.wanted.as_ref() != Some(&desired)
            || matches!(self.phase, Phase::Down | Phase::Stopping);
        self.wanted = Some(desired);
    }

    pub fn unwant(&mut self) {
        self.wanted = None;
        self.retry_at = None;
    }

    pub fn restart(&mut self) {
        self.needs_new_process = true;
    }

    /// A request has come that must be acknowledged once the server is at rest, running or down.
    pub fn add_pending_ack(&mut self) {
        self.pending_acks = self.pending_acks.saturating_add(1);
    }

    /// The tunneld that made the requests is gone, and the next one expects no answers to them.
    pub fn clear_pending_acks(&mut self) {
        self.pending_acks = 0;
    }

    pub fn started(&mut self, now: Instant) {
        if self.phase == Phase::Starting {
            self.phase = Phase::Running { since: now };
        }
    }

    /// The policy refused it. That isn't retried, since only a change of the policy or of the request
    /// can help.
    pub fn refused(&mut self) {
        self.phase = Phase::Down;
    }

    /// The process is gone, or could not be started.
    pub fn ended(&mut self, now: Instant) {
        match self.phase {
            Phase::Running { since } => self.crash_loop.died(now - since),
            Phase::Starting => {}
            Phase::Down | Phase::Stopping => self.crash_loop.clear(),
        }
        if matches!(self.phase, Phase::Running { since } if now - since >= STEADY) {
            self.failures = 0;
        }
        if self.phase != Phase::Stopping && self.wanted.is_some() {
            self.retry_at = Some(now + backoff(self.failures));
            self.failures += 1;
        }
        self.restarts += u32::from(self.phase != Phase::Starting);
        self.phase = Phase::Down;
    }

    /// The next step that is due. Nothing starts unless `online`, because the backend must hear of
    /// each new process in order to initialize it.
    pub fn step(&mut self, now: Instant, online: bool) -> Option<Step> {
        if self.on_probation_until().is_some_and(|until| until <= now) {
            self.crash_loop.clear();
        }
        let due = self.needs_new_process || self.retry_at.is_some_and(|at| at <= now);
        match self.phase {
            Phase::Running { .. } if self.needs_new_process || self.wanted.is_none() => {
                self.phase = Phase::Stopping;
                Some(Step::Stop)
            }
            Phase::Down if due && online && self.wanted.is_some() => {
                self.phase = Phase::Starting;
                self.needs_new_process = false;
                self.retry_at = None;
                Some(Step::Start)
            }
            Phase::Down | Phase::Running { .. } if self.pending_acks > 0 => {
                self.pending_acks -= 1;
                Some(Step::Settle)
            }
            _ => None,
        }
    }

    pub fn is_failing(&self) -> bool {
        self.failures >= 2
    }

    pub fn on_probation_until(&self) -> Option<Instant> {
        let Phase::Running { since } = self.phase else {
            return None;
        };
        self.crash_loop.probation_until(since)
    }

    pub fn deadline(&self, online: bool) -> Option<Instant> {
        self.retry_at.filter(|_| online)
    }

    /// Whether nothing is left to remember of this server.
    pub fn is_vacant(&self) -> bool {
        self.wanted.is_none() && self.phase == Phase::Down && self.pending_acks == 0
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn desired(version: u8) -> DesiredServer {
        DesiredServer {
            command: version.to_string(),
            ..DesiredServer::default()
        }
    }

    #[test]
    fn a_repeat_restarts_nothing_and_crashes_back_off_to_a_limit() {
        let (mut slot, mut now) = (Slot::default(), Instant::now());
        slot.want(desired(1));
        let mut waits = Vec::new();
        for _ in 0..9 {
            assert_eq!(slot.step(now, true), Some(Step::Start));
            slot.started(now);
            slot.want(desired(1));
            assert_eq!(slot.step(now, true), None);
            slot.ended(now);
            assert_eq!(slot.step(now, true), None);
            waits.push((slot.deadline(true).unwrap() - now).as_millis());
            now = slot.deadline(true).unwrap();
        }
        assert_eq!(
            waits,
            [250, 500, 1000, 2000, 4000, 8000, 16000, 30000, 30000]
        );
        assert_eq!(slot.step(now, false), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { failure_persistence: None, ..Default::default() })]
        #[test]
        fn any_history_ends_with_what_is_wanted_running(history in prop::collection::vec((0u8..7, 0u8..2), 0..40)) {
            let (mut slot, mut now) = (Slot::default(), Instant::now());
            let (mut process, mut unsettled) = (None, 0);
            // Events 5 and 6 are the world answering; enough of them let everything come to rest.
            for (event, version) in history.into_iter().chain([(6, 0); 6]) {
                match (event, slot.phase) {
                    (0 | 1, _) => {
                        slot.want(desired(version));
                        slot.add_pending_ack();
                        unsettled += 1;
                    }
                    (2, _) => slot.unwant(),
                    (3, _) => slot.restart(),
                    (4, Phase::Starting | Phase::Running { .. }) | (5 | 6, Phase::Stopping) => {
                        slot.ended(now);
                        process = None;
                    }
                    (5 | 6, Phase::Starting) => slot.started(now),
                    _ => now += Duration::from_secs(60),
                }
                while let Some(step) = slot.step(now, true) {
                    match step {
                        Step::Start => prop_assert!(std::mem::replace(&mut process, slot.wanted.clone()).is_none()),
                        Step::Stop => prop_assert!(process.is_some()),
                        Step::Settle => {
                            prop_assert!(process.is_none() || process == slot.wanted);
                            unsettled -= 1;
                        }
                    }
                }
            }
            prop_assert!(process == slot.wanted && unsettled == 0);
        }
    }
}
