//! This process's counters, in Prometheus's text format. No label names a user, device or server.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::audit::Outcome;

/// The histogram's upper bounds, in seconds.
const BOUNDS: [f64; 10] = [
    0.001,
    0.005,
    0.025,
    0.1,
    0.25,
    1.0,
    5.0,
    30.0,
    120.0,
    f64::INFINITY,
];

#[derive(Default)]
pub struct Metrics {
    outcomes: [AtomicU64; Outcome::NAMES.len()],
    buckets: [AtomicU64; BOUNDS.len()],
    micros: AtomicU64,
    unaudited: AtomicU64,
    failed_sign_ins: AtomicU64,
}

impl Metrics {
    pub fn count_call(&self, outcome: Outcome, duration: Duration) {
        self.outcomes[outcome as usize].fetch_add(1, Relaxed);
        self.buckets[BOUNDS.partition_point(|&bound| bound < duration.as_secs_f64())]
            .fetch_add(1, Relaxed);
        self.micros.fetch_add(duration.as_micros() as u64, Relaxed);
    }

    pub fn count_unaudited(&self) {
        self.unaudited.fetch_add(1, Relaxed);
    }

    pub fn count_failed_sign_in(&self) {
        self.failed_sign_ins.fetch_add(1, Relaxed);
    }

    pub fn render(&self, devices: usize, ready: bool) -> String {
        let mut text = String::new();
        let mut family = |name: &str, kind: &str, help: &str, samples: Vec<String>| {
            text += &format!("# HELP broker_{name} {help}\n# TYPE broker_{name} {kind}\n");
            text.extend(
                samples
                    .iter()
                    .map(|sample| format!("broker_{name}{sample}\n")),
            );
        };
        let one = |value: u64| vec![format!(" {value}")];
        family(
            "ready",
            "gauge",
            "Whether /readyz succeeds.",
            one(ready.into()),
        );
        family(
            "devices_connected",
            "gauge",
            "Devices connected to this process.",
            one(devices as u64),
        );
        let outcomes = Outcome::NAMES.iter().zip(&self.outcomes);
        let outcomes =
            outcomes.map(|(name, count)| format!("{{outcome=\"{name}\"}} {}", count.load(Relaxed)));
        family(
            "calls_total",
            "counter",
            "Finished calls.",
            outcomes.collect(),
        );

        let (mut samples, mut count) = (Vec::new(), 0);
        for (bound, bucket) in BOUNDS.iter().zip(&self.buckets) {
            count += bucket.load(Relaxed);
            let bound = if bound.is_finite() {
                bound.to_string()
            } else {
                "+Inf".into()
            };
            samples.push(format!("_bucket{{le=\"{bound}\"}} {count}"));
        }
        samples.extend([
            format!("_sum {}", self.micros.load(Relaxed) as f64 / 1e6),
            format!("_count {count}"),
        ]);
        family(
            "call_duration_seconds",
            "histogram",
            "How long calls took.",
            samples,
        );

        let (unaudited, failed) = (
            self.unaudited.load(Relaxed),
            self.failed_sign_ins.load(Relaxed),
        );
        family(
            "audit_dropped_total",
            "counter",
            "Calls left out of the audit trail.",
            one(unaudited),
        );
        family(
            "sign_in_failures_total",
            "counter",
            "Wrong names or passwords.",
            one(failed),
        );
        text
    }
}
