//! What each enforcing quota counts. Its series exist from the start, so that `increase` sees the first event.

use std::collections::BTreeMap;
use std::fmt::Write;

use parking_lot::Mutex;
use sparkquota_footprint::launcher::gateway::{GATEWAYS, Gateway};
use sparkquota_ledger::{Millis, QuotaKey};

use super::Family;

/// In seconds. From 2 on, each is at most 1.7 times the last, which bounds the error of a percentile.
pub const WAIT_BUCKETS: [u32; 32] = [
    1, 2, 3, 5, 7, 10, 15, 20, 30, 45, 60, 90, 120, 180, 300, 450, 600, 900, 1200, 1800, 2700, 3600, 5400, 7200, 10800,
    14400, 21600, 28800, 43200, 64800, 86400, 129_600,
];
const UNKNOWN_GATEWAY: &str = "unknown";

const fn family(name: &'static str, labels: &'static [&'static str], help: &'static str) -> Family {
    Family { name, owners: super::QUOTAS, labels, help }
}

const WAITS: Family = family(
    "start_wait_seconds",
    &[],
    "A histogram of how long applications waited to start, under Enforce. Creation times are whole seconds.",
);
const PREEMPTIONS: Family = family("preemptions_total", &[], "Executors evicted from a quota, under Enforce.");
const ABANDONED: Family = family(
    "abandoned_drivers_total",
    &["gateway"],
    "Drivers deleted while they were held, by the tool that submitted them, or unknown.",
);
pub static COUNTED: [Family; 3] = [WAITS, PREEMPTIONS, ABANDONED];

#[derive(Clone)]
struct Counts {
    /// Not cumulative. The last is for longer waits.
    waits: [u32; WAIT_BUCKETS.len() + 1],
    waited: Millis,
    preemptions: u32,
    /// The last is for an unknown gateway.
    abandoned: [u32; GATEWAYS.len() + 1],
}

impl Default for Counts {
    fn default() -> Self {
        Self { waits: [0; _], waited: 0, preemptions: 0, abandoned: [0; _] }
    }
}

#[derive(Default)]
pub(crate) struct Counters(Mutex<BTreeMap<QuotaKey, Counts>>);

impl Counters {
    fn edit(&self, quota: &QuotaKey, edit: impl FnOnce(&mut Counts)) {
        edit(self.0.lock().entry(quota.clone()).or_default());
    }

    pub fn start(&self, quota: &QuotaKey) {
        self.edit(quota, |_| {});
    }

    pub fn count_start(&self, quota: &QuotaKey, waited: Millis) {
        self.edit(quota, |counts| {
            counts.waits[WAIT_BUCKETS.partition_point(|seconds| Millis::from(*seconds) * 1000 < waited)] += 1;
            counts.waited += waited;
        });
    }

    pub fn count_preemption(&self, quota: &QuotaKey) {
        self.edit(quota, |counts| counts.preemptions += 1);
    }

    pub fn count_abandoned(&self, quota: &QuotaKey, gateway: Option<&Gateway>) {
        let known = gateway.and_then(|gateway| GATEWAYS.iter().position(|it| it.name == gateway.name));
        self.edit(quota, |counts| counts.abandoned[known.unwrap_or(GATEWAYS.len())] += 1);
    }

    pub fn forget(&self, quota: &QuotaKey) {
        self.0.lock().remove(quota);
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }

    /// Prometheus' text format, in pieces. No lock is held while they are made.
    pub fn text(&self) -> impl Iterator<Item = String> + use<> {
        const QUOTAS_PER_PIECE: usize = 64;
        type Writer = fn(&Counts, &str, &mut String) -> std::fmt::Result;
        let all: std::sync::Arc<[_]> = self.0.lock().iter().map(|(key, it)| (key.clone(), it.clone())).collect();
        let families: [(Family, &str, Writer); 3] = [
            (WAITS, "histogram", write_waits),
            (PREEMPTIONS, "counter", write_preemptions),
            (ABANDONED, "counter", write_abandoned),
        ];
        families.into_iter().flat_map(move |(Family { name, help, .. }, kind, write)| {
            let all = all.clone();
            (0..all.len()).step_by(QUOTAS_PER_PIECE).map(move |start| {
                let mut out = String::new();
                if start == 0 {
                    out = format!("# HELP sparkquota_{name} {help}\n# TYPE sparkquota_{name} {kind}\n");
                }
                for (key, counts) in all[start..].iter().take(QUOTAS_PER_PIECE) {
                    let _ = write(counts, &format!("namespace=\"{}\",quota=\"{}\"", key.namespace, key.name), &mut out);
                }
                out
            })
        })
    }
}

fn write_waits(counts: &Counts, labels: &str, out: &mut String) -> std::fmt::Result {
    let name = format!("sparkquota_{}", WAITS.name);
    let bucket = format!("{name}_bucket{{{labels},le=\"");
    let mut sum = 0;
    for (seconds, count) in WAIT_BUCKETS.iter().zip(counts.waits) {
        sum += count;
        writeln!(out, "{bucket}{seconds}\"}} {sum}")?;
    }
    sum += counts.waits[WAIT_BUCKETS.len()];
    writeln!(out, "{bucket}+Inf\"}} {sum}")?;
    writeln!(out, "{name}_sum{{{labels}}} {}", counts.waited as f64 / 1000.0)?;
    writeln!(out, "{name}_count{{{labels}}} {sum}")
}

fn write_preemptions(counts: &Counts, labels: &str, out: &mut String) -> std::fmt::Result {
    writeln!(out, "sparkquota_{}{{{labels}}} {}", PREEMPTIONS.name, counts.preemptions)
}

fn write_abandoned(counts: &Counts, labels: &str, out: &mut String) -> std::fmt::Result {
    let names = GATEWAYS.iter().map(|gateway| gateway.name).chain([UNKNOWN_GATEWAY]);
    for (gateway, count) in names.zip(counts.abandoned) {
        writeln!(out, "sparkquota_{}{{gateway=\"{gateway}\",{labels}}} {count}", ABANDONED.name)?;
    }
    Ok(())
}
