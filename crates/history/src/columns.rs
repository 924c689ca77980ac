//! A run as users see it: in `history`, in CSV and JSON, and in the operator's log.

use jiff::Timestamp;
use serde::Serialize;
use sparkquota_footprint::{Amount, Resource, quantity};
use sparkquota_ledger::{HOUR, Millis};

use crate::Run;

/// The first eight are what `simulate` needs.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Columns {
    pub submitted: String,
    pub namespace: String,
    pub user: String,
    pub name: String,
    pub driver_cpu: f64,
    pub executor_cpu: f64,
    pub executors: u32,
    pub seconds: f64,
    pub quota: String,
    pub driver_memory: String,
    pub executor_memory: String,
    pub min_executors: Option<u32>,
    pub devices: String,
    pub labels: String,
    pub id: String,
    pub started: Option<String>,
    pub ended: Option<String>,
    pub outcome: String,
    pub wait_seconds: f64,
    pub cpu_hours: f64,
    pub memory_gib_hours: f64,
    pub evictions: u32,
    pub oom_kills: u32,
    pub cpu_used_percent: Option<f64>,
}

/// In UTC, to the second.
pub fn rfc3339(time: Millis) -> String {
    Timestamp::from_second(time.div_euclid(1000)).unwrap_or(Timestamp::MAX).to_string()
}

/// Amount × milliseconds as hours of a core, a GiB or a piece.
pub fn hours(resource: &Resource, metered: Amount) -> f64 {
    let unit = if resource.is_bytes() { 1 << 30 } else { resource.scale() };
    metered as f64 / (unit * HOUR) as f64
}

fn rounded(number: f64, per_unit: f64) -> f64 {
    (number * per_unit).round() / per_unit
}

fn cell(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

impl Columns {
    pub const NAMES: [&str; 24] = [
        "submitted",
        "namespace",
        "user",
        "name",
        "driver_cpu",
        "executor_cpu",
        "executors",
        "seconds",
        "quota",
        "driver_memory",
        "executor_memory",
        "min_executors",
        "devices",
        "labels",
        "id",
        "started",
        "ended",
        "outcome",
        "wait_seconds",
        "cpu_hours",
        "memory_gib_hours",
        "evictions",
        "oom_kills",
        "cpu_used_percent",
    ];

    /// In the order of [`Columns::NAMES`].
    pub fn into_cells(self) -> [String; 24] {
        [
            self.submitted,
            self.namespace,
            self.user,
            self.name,
            self.driver_cpu.to_string(),
            self.executor_cpu.to_string(),
            self.executors.to_string(),
            self.seconds.to_string(),
            self.quota,
            self.driver_memory,
            self.executor_memory,
            cell(self.min_executors),
            self.devices,
            self.labels,
            self.id,
            cell(self.started),
            cell(self.ended),
            self.outcome,
            self.wait_seconds.to_string(),
            self.cpu_hours.to_string(),
            self.memory_gib_hours.to_string(),
            self.evictions.to_string(),
            self.oom_kills.to_string(),
            cell(self.cpu_used_percent),
        ]
    }

    /// An open run is shown as it was at `as_of`.
    pub fn of(namespace: &str, run: &Run, as_of: Millis) -> Self {
        let (facts, size) = (&run.facts, &run.facts.size);
        let is_open = run.recorded == 0;
        let ended = facts.ended.filter(|_| !is_open);
        let devices = size.executor.iter().filter(|(resource, _)| resource.is_device());
        let devices: Vec<_> = devices.map(|(device, count)| format!("{device}={count}")).collect();
        let labels: Vec<_> = facts.about.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        Self {
            submitted: rfc3339(facts.submitted),
            namespace: namespace.to_owned(),
            user: facts.about.user.clone(),
            name: facts.about.name.clone(),
            driver_cpu: size.driver.cpu as f64 / 1000.0,
            executor_cpu: size.executor.cpu as f64 / 1000.0,
            executors: size.executors,
            seconds: run.run_time(as_of) as f64 / 1000.0,
            quota: facts.quota.to_string(),
            driver_memory: quantity::format(&Resource::Memory, size.driver.memory),
            executor_memory: quantity::format(&Resource::Memory, size.executor.memory),
            min_executors: size.min_executors,
            devices: devices.join(";"),
            labels: labels.join(";"),
            // A client may come back under the same application id.
            id: if facts.has_driver { run.id.clone() } else { format!("{}-{}", run.id, facts.submitted / 1000) },
            started: facts.started.map(rfc3339),
            ended: ended.map(rfc3339),
            outcome: match (is_open, facts.started) {
                (true, Some(_)) => "Running".to_owned(),
                (true, None) => "Waiting".to_owned(),
                (false, _) => facts.outcome.name().to_owned(),
            },
            wait_seconds: facts.wait(as_of) as f64 / 1000.0,
            cpu_hours: rounded(hours(&Resource::Cpu, run.hours.cpu), 1e6),
            memory_gib_hours: rounded(hours(&Resource::Memory, run.hours.memory), 1e6),
            evictions: run.counts.evictions,
            oom_kills: run.counts.oom_kills,
            cpu_used_percent: run.counts.cpu.percent().map(|percent| rounded(percent, 10.0)),
        }
    }
}
