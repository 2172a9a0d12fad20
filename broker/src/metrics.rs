//! What the broker counts, for Prometheus.

use std::time::{Duration, Instant};

use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::{counter, histogram};
use prometheus_client::registry::Registry;
use tokio::sync::Mutex;

const PREFIX: &str = "strongroom_broker";
const BUCKET_SECONDS: [f64; 8] = [0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1.0, 5.0];

pub(crate) struct Counter(counter::Counter);

impl Counter {
    fn new(registry: &mut Registry, name: &str, help: &str) -> Self {
        let counter = counter::Counter::default();
        registry.register(name, help, counter.clone());
        Self(counter)
    }

    pub(crate) fn add(&self, count: u64) {
        self.0.inc_by(count);
    }
}

/// Labels are names from our own code or the configuration, never a peer's text.
pub(crate) struct Labelled {
    key: &'static str,
    counters: Family<[(&'static str, String); 1], counter::Counter>,
}

impl Labelled {
    fn new(registry: &mut Registry, name: &str, key: &'static str, help: &str) -> Self {
        let this = Self { key, counters: Family::default() };
        registry.register(name, help, this.counters.clone());
        this
    }

    pub(crate) fn count(&self, label: &str) {
        self.add(label, 1);
    }

    pub(crate) fn add(&self, label: &str, count: u64) {
        let counter = self.counters.get_or_create(&[(self.key, label.into())]);
        // An enclave states some counts, and one that wrapped round would look like a restart.
        counter.inc_by(count.min(u64::MAX - counter.get()));
    }
}

pub(crate) struct Histogram(histogram::Histogram);

impl Histogram {
    fn new(registry: &mut Registry, name: &str, help: &str) -> Self {
        let histogram = histogram::Histogram::new(BUCKET_SECONDS);
        registry.register(name, help, histogram.clone());
        Self(histogram)
    }

    pub(crate) fn observe(&self, time: Duration) {
        self.0.observe(time.as_secs_f64());
    }
}

pub(crate) struct Metrics {
    pub(crate) leases: Labelled,
    pub(crate) refusals: Labelled,
    pub(crate) dropped: Labelled,
    pub(crate) owner_requests: Labelled,
    pub(crate) events: Labelled,
    pub(crate) refused_calls: Labelled,
    pub(crate) webhook_deliveries: Labelled,
    pub(crate) webhook_failures: Labelled,
    pub(crate) receipts: Counter,
    pub(crate) writes: Counter,
    pub(crate) admission_time: Histogram,
    /// When the waiting requests were last counted, and how many there were if the store could say.
    pub(crate) approvals_waiting: Mutex<Option<(Instant, Option<usize>)>>,
    registry: Registry,
}

impl Default for Metrics {
    /// The library adds `_total` to a counter's name, and a full stop to each description.
    fn default() -> Self {
        let mut registry = Registry::with_prefix(PREFIX);
        let mut labelled = |name, key, help| Labelled::new(&mut registry, name, key, help);
        Self {
            leases: labelled("leases", "kind", "Leases granted"),
            refusals: labelled("refusals", "check", "Attestations that got no lease"),
            dropped: labelled("dropped_connections", "reason", "Connections closed before a verdict"),
            owner_requests: labelled("owner_requests", "request", "Requests on the owner's listener"),
            events: labelled("events", "kind", "Events that enclaves reported"),
            refused_calls: labelled("refused_calls", "check", "Calls that a quota turned away"),
            webhook_deliveries: labelled("webhook_deliveries", "webhook", "Notices that a webhook took"),
            webhook_failures: labelled("webhook_failures", "webhook", "Tries to deliver a notice that failed"),
            writes: Counter::new(&mut registry, "writes", "Writes recorded"),
            receipts: Counter::new(&mut registry, "receipts", "Receipts stored"),
            admission_time: Histogram::new(&mut registry, "admission_seconds", "From evidence to verdict"),
            approvals_waiting: Mutex::default(),
            registry,
        }
    }
}

impl Metrics {
    /// `gauges` are names, descriptions and values.
    pub(crate) fn render(&self, gauges: &[(&str, &str, u64)]) -> String {
        let mut present = Registry::with_prefix(PREFIX);
        for &(name, help, value) in gauges {
            present.register(name, help, ConstGauge::new(i64::try_from(value).unwrap_or(i64::MAX)));
        }
        let mut text = String::new();
        for registry in [&self.registry, &present] {
            prometheus_text::encode(&mut text, registry).expect("a string takes any text");
        }
        text
    }
}
