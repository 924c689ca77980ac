//! Turns a SparkQuota or a SparkQuotaPool into the ledger's rules. What is wrong is named; the rest still applies.

mod controls;
mod template;

use std::sync::Arc;

use jiff::tz::TimeZone;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_path_to_error::Segment;
use sparkquota_crd as crd;
use sparkquota_footprint::launcher::Object;
use sparkquota_footprint::{BadValue, Limits, Operator, Requirement, Selector};
use sparkquota_ledger::{
    Budget, Calendar, HOUR, Millis, Ordering, PerUser, Period, Policy, PoolRules, PreemptionRules, QuotaRules, Sharing,
    Unseen, UserOverride, WEIGHT_ONE,
};

pub(crate) use controls::store_pause;
pub use template::TemplateObject;
pub(crate) use template::Templated;

use crate::amounts;
use crate::stored::Record;

#[derive(Clone, Debug)]
pub struct QuotaObject {
    /// Shared with the ledger.
    pub rules: Arc<QuotaRules>,
    pub warn_at_percent: u32,
    pub(crate) templated: Option<Box<Templated>>,
    pub problems: Vec<BadValue>,
    pub source: RulesFrom,
    pub record: Record,
}

#[derive(Clone, Debug)]
pub struct PoolObject {
    /// Before any capacity from nodes.
    pub rules: PoolRules,
    pub nodes: Option<Selector>,
    pub problems: Vec<BadValue>,
    pub source: RulesFrom,
    pub record: Record,
}

/// A spec that cannot be decoded, as after a rollback, must not lose its limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RulesFrom {
    WholeSpec,
    ReadableFields,
    /// The last that this process could read.
    EarlierSpec,
}

/// The schema refuses negative numbers.
fn count(number: i32) -> u32 {
    number.max(0).unsigned_abs()
}

fn millis(seconds: i32) -> Millis {
    Millis::from(seconds) * 1000
}

/// A weight above 0 stays above 0, however small.
fn weight(weight: f64) -> u64 {
    ((weight.min(crd::LARGEST_WEIGHT.into()) * WEIGHT_ONE as f64).round() as u64).max(u64::from(weight > 0.0))
}

/// The spec without what cannot be decoded, and the top-level fields that have lost something.
fn decode<T: DeserializeOwned + Default>(object: &Object, problems: &mut Vec<BadValue>) -> (T, Vec<String>) {
    const MOST_UNREADABLE: usize = 20;
    match object.spec() {
        Ok(spec) => return (spec, Vec::new()),
        Err(problem) => problems.push(problem),
    }
    let (mut spec, mut lost): (Value, _) = (object.spec().unwrap_or_default(), Vec::new());
    for _ in 0..MOST_UNREADABLE {
        let error = match serde_path_to_error::deserialize(&spec) {
            Ok(spec) => return (spec, lost),
            Err(error) => error,
        };
        // A list is dropped whole.
        let keys = error.path().iter().map_while(|segment| match segment {
            Segment::Map { key } => Some(key.as_str()),
            _ => None,
        });
        let keys: Vec<_> = keys.collect();
        let Some((field, parents)) = keys.split_last() else { break };
        let parent = parents.iter().try_fold(&mut spec, |value, key| value.get_mut(key));
        parent.and_then(Value::as_object_mut).map(|fields| fields.remove(*field));
        lost.push(keys[0].to_owned());
    }
    (T::default(), vec!["mode".to_owned(), "hard".to_owned()])
}

/// The fields that the specs of a quota and of a pool have in common.
struct SharingSpec {
    parent: Option<String>,
    hard: crd::Amounts,
    guaranteed: crd::Amounts,
    weight: f64,
    max_running_apps: Option<i32>,
    windows: Vec<crd::Window>,
    pause: Option<crd::Pause>,
}

impl SharingSpec {
    fn read(self, lost: &[String], problems: &mut Vec<BadValue>) -> Sharing {
        const CEILINGS: [&str; 4] = ["hard", "pool", "parent", "capacityFrom"];
        Sharing {
            parent: self.parent,
            hard: amounts::read("spec.hard", &self.hard, 1, problems),
            guaranteed: amounts::read("spec.guaranteed", &self.guaranteed, 1, problems),
            weight: weight(self.weight),
            max_running_apps: self.max_running_apps.map(count),
            is_capacity_unknown: lost.iter().any(|field| CEILINGS.contains(&field.as_str())),
            nodes: None,
            windows: controls::windows(self.windows, problems),
            pause: self.pause.map(controls::pause),
        }
    }
}

fn source(lost: &[String]) -> RulesFrom {
    if lost.is_empty() { RulesFrom::WholeSpec } else { RulesFrom::ReadableFields }
}

impl QuotaObject {
    /// Whether it is a template's, and an edit has changed more than the template leaves alone.
    pub fn departs_from_template(&self, old: &Self) -> bool {
        self.templated.as_ref().zip(old.templated.as_ref()).is_some_and(|(new, old)| new.checksum != old.checksum)
    }

    pub fn of(object: &Object) -> Self {
        let mut found = Vec::new();
        let problems = &mut found;
        let (spec, lost) = decode::<crd::SparkQuotaSpec>(object, problems);
        let record = Record::of(object);
        let templated = Templated::of(object).map(Box::new);
        let budget = spec.budget.unwrap_or_default();
        let zone = TimeZone::get(&budget.time_zone).unwrap_or_else(|_| {
            let problem = "is not a time zone such as Europe/Berlin; UTC is used";
            problems.push(BadValue::new("spec.budget.timeZone", &budget.time_zone, problem));
            TimeZone::UTC
        });
        let period = match budget.period {
            crd::Period::Daily => Period::Daily,
            crd::Period::Weekly => Period::Weekly,
            crd::Period::Monthly => Period::Monthly,
        };
        let sharing = SharingSpec {
            parent: spec.pool,
            hard: spec.hard,
            guaranteed: spec.guaranteed,
            weight: spec.weight,
            max_running_apps: spec.max_running_apps,
            windows: spec.windows,
            pause: spec.pause,
        };
        let rules = QuotaRules {
            created: record.created,
            sharing: sharing.read(&lost, problems),
            enforce: spec.mode == crd::Mode::Enforce || (record.was_enforcing && lost.iter().any(|it| it == "mode")),
            selector: spec.selector.map(|labels| selector("spec.selector", labels, problems)),
            count_other_pods: spec.count_other_pods,
            reject_when_full: spec.when_full == crd::WhenFull::Reject,
            ordering: match spec.ordering {
                crd::Ordering::Fair => Ordering::Fair,
                crd::Ordering::Fifo => Ordering::Fifo,
            },
            gang: spec.start == crd::Start::Gang,
            max_driver_percent: count(spec.max_driver_percent),
            per_app: amounts::read("spec.perApp", &spec.per_app, 1, problems),
            per_user: per_user(spec.per_user.unwrap_or_default(), problems),
            preemption: preemption(spec.preemption.unwrap_or_default()),
            budget: Budget {
                calendar: Calendar { period, zone },
                allowance: amounts::read("spec.budget.hours", &budget.hours, HOUR, problems),
            },
            start_timeout: spec.start_timeout_seconds.map_or(QuotaRules::default().start_timeout, millis),
            reclaim_idle_after: spec.reclaim_idle_after_seconds.map(millis),
            max_wait: spec.max_wait_seconds.map(millis),
            max_run: spec.max_run_seconds.map(millis),
            boosts: spec.boosts.into_iter().map(|(id, boost)| (id, controls::control(boost))).collect(),
            caps: spec.caps.into_iter().map(|(id, cap)| (id, controls::cap(cap))).collect(),
            is_from_template: templated.is_some(),
        };
        Self {
            rules: Arc::new(rules),
            warn_at_percent: count(spec.warn_at_percent),
            templated,
            problems: found,
            source: source(&lost),
            record,
        }
    }
}

fn per_user(spec: crd::PerUser, problems: &mut Vec<BadValue>) -> PerUser {
    let mut rules = PerUser {
        hard: amounts::read("spec.perUser.hard", &spec.hard, 1, problems),
        max_running_apps: spec.max_running_apps.map(count),
        label: spec.label,
        minimum_percent: spec.minimum_percent.map(|percent| count(percent).min(100)),
        ..PerUser::default()
    };
    for entry in spec.overrides {
        let hard = amounts::read(&format!("spec.perUser.overrides[{}].hard", entry.user), &entry.hard, 1, problems);
        let (weight, max_running_apps) = (entry.weight.map(weight), entry.max_running_apps.map(count));
        rules.overrides.insert(entry.user, UserOverride { weight, hard, max_running_apps });
    }
    rules
}

fn preemption(spec: crd::Preemption) -> PreemptionRules {
    PreemptionRules {
        policy: spec.policy.map(|policy| match policy {
            crd::Policy::Never => Policy::Never,
            crd::Policy::Guarantee => Policy::Guarantee,
            crd::Policy::FairShare => Policy::FairShare,
        }),
        guarantee_timeout: spec.guarantee_timeout_seconds.map(millis),
        fair_share_timeout: spec.fair_share_timeout_seconds.map(millis),
        fair_share_threshold_percent: spec.fair_share_threshold_percent.map(count),
        max_per_round_percent: spec.max_per_round_percent.map(count),
    }
}

fn selector(field: &str, labels: LabelSelector, problems: &mut Vec<BadValue>) -> Selector {
    let equal = labels.match_labels.iter().flatten().map(|(key, value)| Requirement::equals(key, value));
    let expressions = labels.match_expressions.into_iter().flatten().map(|expression| {
        let (operator, values) = match expression.operator.as_str() {
            "In" => (Operator::In, expression.values),
            "NotIn" => (Operator::NotIn, expression.values),
            "Exists" => (Operator::Exists, None),
            "DoesNotExist" => (Operator::DoesNotExist, None),
            other => {
                let problem = "is not In, NotIn, Exists or DoesNotExist, so the selector matches nothing";
                problems.push(BadValue::new(format!("{field}.matchExpressions.operator"), other, problem));
                (Operator::In, None)
            }
        };
        Requirement { key: expression.key, operator, values: values.unwrap_or_default() }
    });
    Selector(equal.chain(expressions).collect())
}

impl PoolObject {
    pub fn of(object: &Object) -> Self {
        let mut problems = Vec::new();
        let (spec, lost) = decode::<crd::SparkQuotaPoolSpec>(object, &mut problems);
        let sharing = SharingSpec {
            parent: spec.parent,
            hard: spec.hard,
            guaranteed: spec.guaranteed,
            weight: spec.weight,
            max_running_apps: spec.max_running_apps,
            windows: spec.windows,
            pause: spec.pause,
        };
        let rules = PoolRules {
            sharing: sharing.read(&lost, &mut problems),
            preemption: preemption(spec.preemption.unwrap_or_default()),
        };
        let labels = spec.capacity_from.map(|from| from.node_selector);
        Self {
            rules,
            nodes: labels
                .map(|labels| Selector(labels.iter().map(|(key, value)| Requirement::equals(key, value)).collect())),
            problems,
            source: source(&lost),
            record: Record::of(object),
        }
    }

    /// As the status of a quota tells of the pools above it, the nearest first.
    pub fn all_recalled(pools: &[crd::PoolAbove]) -> impl Iterator<Item = (&String, Self)> {
        let parent = |at: usize| pools.get(at + 1).map(|parent| parent.name.clone());
        pools.iter().enumerate().map(move |(at, pool)| (&pool.name, Self::recalled(pool, parent(at))))
    }

    /// What its status says that its nodes give, for a reader who cannot see them.
    pub fn stored_capacity(&self) -> Limits {
        self.record.nodes.as_deref().cloned().unwrap_or_default()
    }

    fn recalled(pool: &crd::PoolAbove, parent: Option<String>) -> Self {
        let sharing = Sharing {
            parent,
            hard: amounts::from_figures(&pool.hard),
            guaranteed: amounts::from_figures(&pool.guaranteed),
            weight: weight(pool.weight),
            max_running_apps: pool.max_running_apps.and_then(|max| max.try_into().ok()),
            is_capacity_unknown: pool.capacity_unknown,
            nodes: pool.nodes.as_ref().map(|nodes| Arc::new(amounts::from_figures(nodes))),
            windows: Vec::new(),
            pause: pool.pause.clone().map(controls::pause),
        };
        let mut record = Record::of(&Object::default());
        record.load = Unseen {
            committed: amounts::from_figures(&pool.committed).to_resources(),
            waiting: amounts::from_figures(&pool.waiting).to_resources(),
            running_apps: pool.apps.running,
            waiting_apps: pool.apps.waiting,
        };
        let rules = PoolRules { sharing, preemption: PreemptionRules::default() };
        Self { rules, nodes: None, problems: Vec::new(), source: RulesFrom::EarlierSpec, record }
    }
}
