//! The metrics of quotas, pools and namespaces.
//!
//! They are kept as plain numbers and written out piece by piece: 5,000 quotas make 150,000 series, which as
//! `prometheus` collectors would take more memory than all the rest of the operator.

mod counters;

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use parking_lot::Mutex;
use sparkquota_footprint::{Amount, Limits, Resource};
use sparkquota_ledger::{HOUR, LevelReport, Millis, QuotaReport, QuotaRules, Totals};

use counters::Counters;
pub use counters::{COUNTED, WAIT_BUCKETS};

use crate::amounts::{all_shown, shown};
use crate::stored::{Kind, Target};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Quota,
    Pool,
    /// Spark that matches no quota.
    Unmatched,
}

impl Owner {
    pub fn prefix(self) -> &'static str {
        match self {
            Self::Quota => "sparkquota_",
            Self::Pool => "sparkquota_pool_",
            Self::Unmatched => "sparkquota_unmatched_",
        }
    }

    pub fn labels(self) -> &'static [&'static str] {
        match self {
            Self::Quota => &["namespace", "quota"],
            Self::Pool => &["pool"],
            Self::Unmatched => &["namespace"],
        }
    }
}

#[derive(Debug)]
pub struct Family {
    pub name: &'static str,
    pub owners: &'static [Owner],
    /// Beyond the owner's.
    pub labels: &'static [&'static str],
    pub help: &'static str,
}

impl Family {
    pub fn kind(&self) -> &'static str {
        if self.name.ends_with("_total") { "counter" } else { "gauge" }
    }
}

const QUOTAS: &[Owner] = &[Owner::Quota];
const LEVELS: &[Owner] = &[Owner::Quota, Owner::Pool];
const ALL: &[Owner] = &[Owner::Quota, Owner::Pool, Owner::Unmatched];

macro_rules! families {
    ($($variant:ident: $name:literal, $owners:ident, $labels:expr, $help:literal;)*) => {
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        enum Metric { $($variant),* }
        pub static FAMILIES: &[Family] = &[$(Family { name: $name, owners: $owners, labels: &$labels, help: $help }),*];
    };
}

families! {
    Hard: "hard", LEVELS, ["resource"], "The ceiling, in cores, bytes or pieces.";
    Usage: "usage", ALL, ["resource", "state"], "Requests by state: used, reserved, waiting or recurring.";
    Available: "available", LEVELS, ["resource"], "What still fits under every ceiling on the path.";
    Apps: "apps", ALL, ["state"], "Applications by state: running, waiting or unsizable.";
    Share: "share", LEVELS, ["resource", "kind"], "Entitlement in a pool, by kind: guaranteed, fair or steady.";
    Condition: "condition", LEVELS, ["condition"], "1 while the condition is true. Only a quota under Enforce has Enforcing.";
    Bypassed: "bypassed_pods", QUOTAS, [], "Running pods that started without passing the queue.";
    WaitingSince: "waiting_since_seconds", QUOTAS, [], "When the application that has waited longest was submitted, in seconds since 1970.";
    Stuck: "stuck_apps", QUOTAS, [], "Applications that were released and get nowhere. Absent while there are none.";
    StuckSince: "stuck_since_seconds", QUOTAS, [], "When the first of those was released, in seconds since 1970.";
    Consumed: "consumed_hours_total", QUOTAS, ["resource"], "Resource-hours used by quotas of this name, in all periods.";
    Budget: "budget_hours", QUOTAS, ["resource", "kind"], "Resource-hours in this budget period, by kind: allowed or consumed.";
    PeriodStart: "budget_period_start_seconds", QUOTAS, [], "When this budget period began, in seconds since 1970.";
    PeriodEnd: "budget_period_end_seconds", QUOTAS, [], "When this budget period ends, in seconds since 1970.";
}

/// The values of the label beside `resource`. One byte each, as there are so many samples.
#[derive(Clone, Copy)]
enum LabelValue {
    None,
    Used,
    Reserved,
    Waiting,
    Recurring,
    Running,
    Unsizable,
    Guaranteed,
    Fair,
    Steady,
    Allowed,
    Consumed,
    Condition(Kind),
}

impl LabelValue {
    fn text(self) -> &'static str {
        match self {
            Self::None => "",
            Self::Used => "used",
            Self::Reserved => "reserved",
            Self::Waiting => "waiting",
            Self::Recurring => "recurring",
            Self::Running => "running",
            Self::Unsizable => "unsizable",
            Self::Guaranteed => "guaranteed",
            Self::Fair => "fair",
            Self::Steady => "steady",
            Self::Allowed => "allowed",
            Self::Consumed => "consumed",
            Self::Condition(kind) => kind.name(),
        }
    }
}

struct Sample {
    metric: Metric,
    label_value: LabelValue,
    /// An index into its owner's resources.
    resource: u16,
    value: f64,
}

/// All the series of one quota, pool or namespace.
pub(crate) struct Series {
    owner: Owner,
    /// Kubernetes' names and well-named resources need no escaping.
    labels: String,
    resources: Vec<Resource>,
    samples: Vec<Sample>,
}

impl Series {
    fn new(owner: Owner, values: &[&str]) -> Self {
        let labels: Vec<_> =
            owner.labels().iter().zip(values).map(|(label, value)| format!("{label}=\"{value}\"")).collect();
        Self { owner, labels: labels.join(","), resources: Vec::new(), samples: Vec::new() }
    }

    fn put(&mut self, metric: Metric, label_value: LabelValue, value: f64) {
        self.samples.push(Sample { metric, label_value, resource: 0, value });
    }

    fn put_each<'a>(
        &mut self,
        metric: Metric,
        label_value: LabelValue,
        per: Amount,
        amounts: impl IntoIterator<Item = (&'a Resource, Amount)>,
    ) {
        for (resource, amount) in amounts {
            let at = self.resources.iter().position(|known| known == resource).unwrap_or_else(|| {
                self.resources.push(resource.clone());
                self.resources.len() - 1
            });
            let value = amount as f64 / (resource.scale() * per) as f64;
            self.samples.extend(u16::try_from(at).ok().map(|resource| Sample { metric, label_value, resource, value }));
        }
    }

    fn put_totals(&mut self, totals: &Totals, limited: &Limits, unsizable: Option<usize>) {
        let states = [
            (LabelValue::Used, &totals.used),
            (LabelValue::Reserved, &totals.reserved),
            (LabelValue::Waiting, &totals.waiting),
            (LabelValue::Recurring, &totals.recurring),
        ];
        states.into_iter().for_each(|(state, amounts)| self.put_each(Metric::Usage, state, 1, shown(amounts, limited)));
        self.put(Metric::Apps, LabelValue::Running, totals.running_apps as f64);
        self.put(Metric::Apps, LabelValue::Waiting, totals.waiting_apps as f64);
        unsizable.into_iter().for_each(|count| self.put(Metric::Apps, LabelValue::Unsizable, count as f64));
    }

    fn put_level<'a>(
        &mut self,
        level: &LevelReport,
        unsizable: Option<usize>,
        conditions: impl Iterator<Item = &'a Condition>,
    ) {
        self.put_totals(&level.totals, &level.available, unsizable);
        self.put_each(Metric::Hard, LabelValue::None, 1, level.hard.iter());
        self.put_each(Metric::Available, LabelValue::None, 1, level.available.iter());
        self.put_each(Metric::Share, LabelValue::Guaranteed, 1, level.guarantee.iter());
        self.put_each(Metric::Share, LabelValue::Fair, 1, level.fair_share.iter());
        self.put_each(Metric::Share, LabelValue::Steady, 1, level.steady_fair_share.iter());
        for (kind, condition) in conditions.filter_map(|condition| Some((Kind::named(&condition.type_)?, condition))) {
            self.put(Metric::Condition, LabelValue::Condition(kind), f64::from(condition.status == "True"));
        }
    }

    pub fn of_pool(name: &str, level: &LevelReport, conditions: &[Condition]) -> Self {
        let mut series = Self::new(Owner::Pool, &[name]);
        series.put_level(level, None, conditions.iter());
        series
    }

    pub fn of_quota(names: [&str; 2], rules: &QuotaRules, report: &QuotaReport, conditions: &[Condition]) -> Self {
        let mut series = Self::new(Owner::Quota, &names);
        let applies = |condition: &&Condition| rules.enforce || condition.type_ != Kind::Enforcing.name();
        series.put_level(&report.level, Some(report.unsizable.0), conditions.iter().filter(applies));
        if rules.enforce {
            series.put(Metric::Bypassed, LabelValue::None, report.bypassed.0 as f64);
        }
        let seconds = |since: Millis| since as f64 / 1000.0;
        report
            .waiting_since
            .into_iter()
            .for_each(|since| series.put(Metric::WaitingSince, LabelValue::None, seconds(since)));
        if let Some((_, first)) = report.stuck.1.first() {
            series.put(Metric::Stuck, LabelValue::None, report.stuck.0 as f64);
            series.put(Metric::StuckSince, LabelValue::None, seconds(first.since));
        }
        let (meter, allowance) = (&report.meter, &rules.budget.allowance);
        series.put_each(Metric::Consumed, LabelValue::None, HOUR, all_shown(&meter.total, allowance));
        if !allowance.is_empty() {
            series.put(Metric::PeriodStart, LabelValue::None, seconds(meter.period.start));
            series.put(Metric::PeriodEnd, LabelValue::None, seconds(meter.period.end));
        }
        series.put_each(Metric::Budget, LabelValue::Allowed, HOUR, allowance.iter());
        series.put_each(
            Metric::Budget,
            LabelValue::Consumed,
            HOUR,
            allowance.map(|resource, _| meter.consumed.get(resource)).iter(),
        );
        series
    }

    pub fn of_unmatched(namespace: &str, totals: &Totals, unsizable: usize) -> Self {
        let mut series = Self::new(Owner::Unmatched, &[namespace]);
        series.put_totals(totals, &Limits::NONE, Some(unsizable));
        series
    }

    fn shrunk(mut self) -> Arc<Self> {
        self.samples.sort_by_key(|sample| sample.metric);
        self.samples.shrink_to_fit();
        Arc::new(self)
    }

    fn write(&self, index: usize, family: &Family, out: &mut String) {
        let first = self.samples.partition_point(|sample| (sample.metric as usize) < index);
        for sample in self.samples[first..].iter().take_while(|sample| sample.metric as usize == index) {
            out.extend([self.owner.prefix(), family.name, "{", &self.labels]);
            for label in family.labels {
                let value = if *label == "resource" {
                    self.resources[usize::from(sample.resource)].name()
                } else {
                    sample.label_value.text()
                };
                out.extend([",", label, "=\"", value, "\""]);
            }
            // Whole numbers are most of the values, and much quicker to format as integers.
            let whole = sample.value as i64;
            let _ = if whole as f64 == sample.value {
                writeln!(out, "}} {whole}")
            } else {
                writeln!(out, "}} {}", sample.value)
            };
        }
    }
}

/// The latest series. Empty on a standby.
#[derive(Default)]
pub struct SeriesRegistry {
    levels: Mutex<BTreeMap<Target, Arc<Series>>>,
    unmatched: Mutex<Vec<Arc<Series>>>,
    pub(crate) counters: Counters,
}

impl SeriesRegistry {
    pub(crate) fn set(&self, target: &Target, series: Option<Series>) {
        match series {
            Some(series) => self.levels.lock().insert(target.clone(), series.shrunk()),
            None => self.levels.lock().remove(target),
        };
    }

    pub(crate) fn set_unmatched(&self, all_series: impl Iterator<Item = Series>) {
        *self.unmatched.lock() = all_series.map(Series::shrunk).collect();
    }

    pub(crate) fn clear(&self) {
        self.levels.lock().clear();
        self.unmatched.lock().clear();
        self.counters.clear();
    }

    /// Prometheus' text format, in pieces. No lock is held while they are made.
    pub fn text(&self) -> impl Iterator<Item = String> + use<> {
        const OWNERS_PER_PIECE: usize = 256;
        let mut all: Vec<_> = self.levels.lock().values().cloned().collect();
        all.extend(self.unmatched.lock().iter().cloned());
        let all_series = ALL.iter().flat_map(move |owner| {
            let all_series: Arc<[Arc<Series>]> = all.iter().filter(|series| series.owner == *owner).cloned().collect();
            let families = FAMILIES.iter().enumerate().filter(|(_, family)| family.owners.contains(owner));
            families.flat_map(move |(index, family)| {
                let all_series = all_series.clone();
                (0..all_series.len()).step_by(OWNERS_PER_PIECE).map(move |start| {
                    let mut out = String::new();
                    if start == 0 {
                        let name = [owner.prefix(), family.name].concat();
                        out = format!("# HELP {name} {}\n# TYPE {name} {}\n", family.help, family.kind());
                    }
                    all_series[start..]
                        .iter()
                        .take(OWNERS_PER_PIECE)
                        .for_each(|series| series.write(index, family, &mut out));
                    out
                })
            })
        });
        all_series.chain(self.counters.text())
    }
}
