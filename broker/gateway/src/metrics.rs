//! This process's counters, in Prometheus's text format. No label names a user, device or server.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use prometheus_client::encoding::{EncodeMetric, MetricEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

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

/// How a call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    Ok,
    /// The tool ran and reported a failure.
    ToolError,
    /// The server or its device answered with a JSON-RPC error.
    Error,
    /// The token's limits forbid it.
    Denied,
    /// The device or server was down, went down, or ran out of time.
    Unavailable,
    Cancelled,
}

impl Outcome {
    /// In the order of the variants.
    pub const NAMES: [&str; 6] = [
        "ok",
        "tool_error",
        "error",
        "denied",
        "unavailable",
        "cancelled",
    ];
}

/// A histogram of atomic counters. The library's own takes a lock, which every call would share.
#[derive(Clone, Debug, Default)]
struct Durations {
    buckets: Arc<[AtomicU64; BOUNDS.len()]>,
    micros: Arc<AtomicU64>,
}

impl EncodeMetric for Durations {
    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        let counts = self.buckets.iter().map(|bucket| bucket.load(Relaxed));
        let buckets: Vec<_> = BOUNDS.into_iter().zip(counts).collect();
        let count = buckets.iter().map(|(_, count)| count).sum();
        let seconds = self.micros.load(Relaxed) as f64 / 1e6;
        encoder.encode_histogram::<NoLabelSet>(seconds, count, &buckets, None)
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Histogram
    }
}

pub struct Metrics {
    registry: Registry,
    ready: Gauge,
    devices: Gauge,
    /// By [`Outcome`]. They are taken from their family once, because each look-up there locks it.
    calls: [Counter; Outcome::NAMES.len()],
    durations: Durations,
    pub unaudited_calls: Counter,
    pub failed_sign_ins: Counter,
}

impl Default for Metrics {
    fn default() -> Self {
        let calls = Family::<[(&str, &str); 1], Counter>::default();
        let mut metrics = Self {
            registry: Registry::with_prefix("broker"),
            ready: Gauge::default(),
            devices: Gauge::default(),
            calls: Outcome::NAMES.map(|name| calls.get_or_create(&[("outcome", name)]).clone()),
            durations: Durations::default(),
            unaudited_calls: Counter::default(),
            failed_sign_ins: Counter::default(),
        };
        let registry = &mut metrics.registry;
        registry.register("ready", "Whether /readyz succeeds", metrics.ready.clone());
        registry.register(
            "devices_connected",
            "Devices connected to this process",
            metrics.devices.clone(),
        );
        registry.register("calls", "Finished calls", calls);
        registry.register(
            "call_duration_seconds",
            "How long calls took",
            metrics.durations.clone(),
        );
        registry.register(
            "audit_dropped",
            "Calls left out of the audit trail",
            metrics.unaudited_calls.clone(),
        );
        registry.register(
            "sign_in_failures",
            "Wrong names or passwords",
            metrics.failed_sign_ins.clone(),
        );
        metrics
    }
}

impl Metrics {
    pub fn count_call(&self, outcome: Outcome, duration: Duration) {
        let bucket = BOUNDS.partition_point(|&bound| bound < duration.as_secs_f64());
        self.calls[outcome as usize].inc();
        self.durations.buckets[bucket].fetch_add(1, Relaxed);
        self.durations
            .micros
            .fetch_add(duration.as_micros() as u64, Relaxed);
    }

    pub fn render(&self, devices: usize, ready: bool) -> String {
        self.ready.set(ready.into());
        self.devices.set(devices as i64);
        let mut text = String::new();
        prometheus_text::encode(&mut text, &self.registry).expect("writing to a String can't fail");
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_documented_series_keep_their_names() {
        let metrics = Metrics::default();
        metrics.count_call(Outcome::Denied, Duration::from_millis(500));
        let text = metrics.render(3, true);
        for line in [
            "broker_ready 1",
            "broker_devices_connected 3",
            "# TYPE broker_calls_total counter",
            r#"broker_calls_total{outcome="denied"} 1"#,
            r#"broker_calls_total{outcome="ok"} 0"#,
            r#"broker_call_duration_seconds_bucket{le="0.25"} 0"#,
            r#"broker_call_duration_seconds_bucket{le="1"} 1"#,
            r#"broker_call_duration_seconds_bucket{le="+Inf"} 1"#,
            "broker_call_duration_seconds_sum 0.5",
            "broker_call_duration_seconds_count 1",
            "broker_audit_dropped_total 0",
            "broker_sign_in_failures_total 0",
        ] {
            assert!(text.lines().any(|it| it == line), "no {line} in:\n{text}");
        }
    }
}
