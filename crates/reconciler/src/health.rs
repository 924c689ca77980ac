//! The operator's own metrics, which every replica serves.

use prometheus::core::Collector;
use prometheus::{
    GaugeVec, Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, Opts, Registry,
};

use crate::api::Failure;
use crate::series::WAIT_BUCKETS;

/// The label `kind` of the counters of writes.
#[derive(Clone, Copy)]
pub(crate) enum WriteKind {
    Status,
    Release,
    Eviction,
    Event,
    Namespace,
    History,
    Mark,
    Termination,
    Quota,
}

impl WriteKind {
    const ALL: [Self; 9] = [
        Self::Status,
        Self::Release,
        Self::Eviction,
        Self::Event,
        Self::Namespace,
        Self::History,
        Self::Mark,
        Self::Termination,
        Self::Quota,
    ];

    fn label(self) -> &'static str {
        match self {
            Self::Status => "status",
            Self::Release => "release",
            Self::Eviction => "eviction",
            Self::Event => "event",
            Self::Namespace => "namespace",
            Self::History => "history",
            Self::Mark => "mark",
            Self::Termination => "termination",
            Self::Quota => "quota",
        }
    }
}

#[derive(Clone)]
pub struct Health {
    pub registry: Registry,
    pub(crate) leader: IntGauge,
    pub(crate) watch_stale: GaugeVec,
    pub(crate) writes: IntCounterVec,
    pub(crate) write_errors: IntCounterVec,
    pub(crate) status_lag: Histogram,
    pub(crate) wait: HistogramVec,
    history_bytes: IntGauge,
    history_failing: IntGauge,
    pub(crate) unreadable: IntCounter,
    pub(crate) dropped_events: IntCounter,
    pub webhook: Histogram,
}

impl Health {
    pub fn new() -> prometheus::Result<Self> {
        let buckets = |name, help, buckets: &[f64]| HistogramOpts::new(name, help).buckets(buckets.to_vec());
        let health = Self {
            registry: Registry::new(),
            leader: IntGauge::new("sparkquota_leader", "1 while this replica leads and has loaded the cluster.")?,
            watch_stale: GaugeVec::new(
                Opts::new(
                    "sparkquota_watch_stale_seconds",
                    "For how long a watch has been failing; 0 while it is current.",
                ),
                &["watch"],
            )?,
            writes: IntCounterVec::new(
                Opts::new("sparkquota_writes_total", "Writes sent to the API server, the lease aside."),
                &["kind"],
            )?,
            write_errors: IntCounterVec::new(
                Opts::new("sparkquota_write_errors_total", "Writes that failed or got no answer."),
                &["kind"],
            )?,
            status_lag: Histogram::with_opts(buckets(
                "sparkquota_status_lag_seconds",
                "From seeing a change to its status being stored, coalescing included.",
                &[0.01, 0.05, 0.25, 1.0, 2.5, 5.0, 15.0, 60.0],
            ))?,
            wait: HistogramVec::new(
                buckets(
                    "sparkquota_wait_seconds",
                    "From a pod's creation to its release. Creation times are whole seconds.",
                    &WAIT_BUCKETS.map(f64::from),
                ),
                &["role"],
            )?,
            history_bytes: IntGauge::new(
                "sparkquota_history_bytes",
                "The size of all stored history; 0 on a standby.",
            )?,
            history_failing: IntGauge::new(
                "sparkquota_history_failing_namespaces",
                "Namespaces whose history cannot be stored, or has a damaged object. The log names them.",
            )?,
            unreadable: IntCounter::new(
                "sparkquota_unreadable_pods_total",
                "Pod updates that could not be read. The log names them.",
            )?,
            dropped_events: IntCounter::new(
                "sparkquota_dropped_events_total",
                "Events not sent because a namespace had 1,000 queued.",
            )?,
            webhook: Histogram::with_opts(buckets(
                "sparkquota_webhook_seconds",
                "Time to answer an admission request.",
                &[0.0001, 0.00025, 0.0005, 0.001, 0.002, 0.01, 0.1],
            ))?,
        };
        health.collectors().into_iter().try_for_each(|collector| health.registry.register(collector))?;
        // Counters that exist from the start let `increase` see the first error.
        for kind in WriteKind::ALL.map(WriteKind::label) {
            health.writes.with_label_values(&[kind]);
            health.write_errors.with_label_values(&[kind]);
        }
        for role in ["driver", "executor"] {
            health.wait.with_label_values(&[role]);
        }
        Ok(health)
    }

    pub fn collectors(&self) -> [Box<dyn Collector>; 11] {
        let own = self.clone();
        [
            Box::new(own.leader),
            Box::new(own.watch_stale),
            Box::new(own.writes),
            Box::new(own.write_errors),
            Box::new(own.status_lag),
            Box::new(own.wait),
            Box::new(own.history_bytes),
            Box::new(own.history_failing),
            Box::new(own.unreadable),
            Box::new(own.dropped_events),
            Box::new(own.webhook),
        ]
    }

    pub(crate) fn set_history(&self, bytes: usize, failing_namespaces: usize) {
        self.history_bytes.set(bytes.try_into().unwrap_or(i64::MAX));
        self.history_failing.set(failing_namespaces.try_into().unwrap_or(i64::MAX));
    }

    pub(crate) fn count_write<T>(&self, kind: WriteKind, outcome: &Result<T, Failure>) {
        let kind = kind.label();
        self.writes.with_label_values(&[kind]).inc();
        // An object that is gone, or an event that exists, is no fault of ours.
        if outcome.as_ref().is_err_and(|failure| !failure.is_gone() && !failure.is(409)) {
            self.write_errors.with_label_values(&[kind]).inc();
        }
    }
}
