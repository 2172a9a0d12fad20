//! Counters, and their text in Prometheus's exposition format.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

const BUCKET_SECONDS: [f64; 8] = [0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1.0, 5.0];

#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    pub(crate) fn add(&self, count: u64) {
        self.0.fetch_add(count, Ordering::Relaxed);
    }

    fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

/// Labels are names from our own code, never a peer's text.
#[derive(Default)]
pub(crate) struct Labelled(Mutex<BTreeMap<String, u64>>);

impl Labelled {
    pub(crate) fn count(&self, label: &str) {
        self.add(label, 1);
    }

    pub(crate) fn add(&self, label: &str, count: u64) {
        let mut counts = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let total = counts.entry(label.into()).or_default();
        *total = total.saturating_add(count);
    }

    fn samples(&self, name: &str) -> Vec<(String, f64)> {
        let counts = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        counts.iter().map(|(label, count)| (format!("{{{name}=\"{label}\"}}"), *count as f64)).collect()
    }
}

#[derive(Default)]
pub(crate) struct Histogram {
    buckets: [Counter; BUCKET_SECONDS.len()],
    count: Counter,
    micros: Counter,
}

impl Histogram {
    pub(crate) fn observe(&self, time: Duration) {
        self.count.add(1);
        self.micros.add(time.as_micros() as u64);
        let within = BUCKET_SECONDS.iter().zip(&self.buckets).filter(|(bound, _)| time.as_secs_f64() <= **bound);
        within.for_each(|(_, bucket)| bucket.add(1));
    }

    fn samples(&self) -> Vec<(String, f64)> {
        let bounds = BUCKET_SECONDS.iter().map(f64::to_string).chain(["+Inf".into()]);
        let buckets = bounds.zip(self.buckets.iter().chain([&self.count]));
        let buckets = buckets.map(|(bound, bucket)| (format!("_bucket{{le=\"{bound}\"}}"), bucket.get() as f64));
        let totals = [("_sum".into(), self.micros.get() as f64 / 1e6), ("_count".into(), self.count.get() as f64)];
        buckets.chain(totals).collect()
    }
}

#[derive(Default)]
pub(crate) struct Metrics {
    pub(crate) leases: Labelled,
    pub(crate) refusals: Labelled,
    pub(crate) dropped: Labelled,
    pub(crate) owner_requests: Labelled,
    pub(crate) events: Labelled,
    pub(crate) refused_calls: Labelled,
    pub(crate) receipts: Counter,
    pub(crate) writes: Counter,
    pub(crate) admission_time: Histogram,
}

impl Metrics {
    /// `gauges` are names, descriptions and values.
    pub(crate) fn render(&self, gauges: &[(&str, &str, u64)]) -> String {
        let mut text = String::new();
        let mut family = |name: &str, kind: &str, help: &str, samples: Vec<(String, f64)>| {
            let name = format!("strongroom_broker_{name}");
            let _ = writeln!(text, "# HELP {name} {help}\n# TYPE {name} {kind}");
            for (ending, value) in samples {
                let _ = writeln!(text, "{name}{ending} {value}");
            }
        };
        let single = |value: u64| vec![(String::new(), value as f64)];
        for (name, help, samples) in [
            ("leases_total", "Leases granted.", self.leases.samples("kind")),
            ("refusals_total", "Attestations that got no lease.", self.refusals.samples("check")),
            ("dropped_connections_total", "Connections closed before a verdict.", self.dropped.samples("reason")),
            ("owner_requests_total", "Requests on the owner's listener.", self.owner_requests.samples("request")),
            ("events_total", "Events that enclaves reported.", self.events.samples("kind")),
            ("refused_calls_total", "Calls that a quota turned away.", self.refused_calls.samples("check")),
            ("writes_total", "Writes recorded.", single(self.writes.get())),
            ("receipts_total", "Receipts stored.", single(self.receipts.get())),
        ] {
            family(name, "counter", help, samples);
        }
        family("admission_seconds", "histogram", "From evidence to verdict.", self.admission_time.samples());
        for (name, help, value) in gauges {
            family(name, "gauge", help, single(*value));
        }
        text
    }
}
