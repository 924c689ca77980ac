//! What administrators ask for, in the ledger's own units.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::tz::TimeZone;
use sparkquota_footprint::{Limits, Selector, Uid};

use super::{Millis, Pause, Window};

/// Weights are kept in millionths.
pub const WEIGHT_ONE: u64 = 1_000_000;

/// The place of a quota or a pool in the tree.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sharing {
    pub parent: Option<String>,
    pub hard: Limits,
    pub guaranteed: Limits,
    pub weight: u64,
    pub max_running_apps: Option<u32>,
    /// It should have a limit that cannot be told now, as when none of its nodes is there.
    pub is_capacity_unknown: bool,
    /// What its nodes give, if it takes its capacity from them. A device that they lack is one that a node may yet bring.
    pub nodes: Option<Arc<Limits>>,
    pub windows: Vec<Window>,
    pub pause: Option<Arc<Pause>>,
}

impl Default for Sharing {
    fn default() -> Self {
        Self {
            parent: None,
            hard: Limits::NONE,
            guaranteed: Limits::NONE,
            weight: WEIGHT_ONE,
            max_running_apps: None,
            is_capacity_unknown: false,
            nodes: None,
            windows: Vec::new(),
            pause: None,
        }
    }
}

impl Sharing {
    /// Neither `hard` nor a window may allow more than the nodes give.
    pub fn limit_to_nodes(&mut self, capacity: Limits) {
        self.is_capacity_unknown |= capacity.is_empty();
        for window in &mut self.windows {
            window.hard = window.hard.map(|resource, hard| capacity.get(resource).map_or(hard, |has| has.min(hard)));
        }
        self.hard = capacity.clone().tightest(&self.hard);
        self.nodes = Some(Arc::new(capacity));
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct QuotaRules {
    pub created: Millis,
    pub sharing: Sharing,
    pub enforce: bool,
    pub selector: Option<Selector>,
    pub count_other_pods: bool,
    pub reject_when_full: bool,
    pub ordering: Ordering,
    pub gang: bool,
    pub max_driver_percent: u32,
    pub per_app: Limits,
    pub per_user: PerUser,
    /// Between its own users and applications.
    pub preemption: PreemptionRules,
    pub budget: Budget,
    /// For how long a reservation may go unused before it is lent.
    pub start_timeout: Millis,
    pub reclaim_idle_after: Option<Millis>,
    pub max_wait: Option<Millis>,
    pub max_run: Option<Millis>,
    /// These two are by the id of an application.
    pub boosts: BTreeMap<String, Control>,
    pub caps: BTreeMap<String, Cap>,
    /// It gives way to any other quota without a selector.
    pub is_from_template: bool,
}

/// Who put one application first or capped it, and why.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Control {
    /// Of its SparkApplication or else its driver, so that a later one of the same id is left alone.
    pub uid: Option<Uid>,
    pub by: String,
    pub reason: String,
    pub at: Millis,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cap {
    pub executors: u32,
    pub control: Control,
}

/// As in `by ana: month end`.
impl std::fmt::Display for Control {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "by {}", self.by)?;
        if self.reason.is_empty() { Ok(()) } else { write!(out, ": {}", self.reason.trim_end_matches('.')) }
    }
}

impl QuotaRules {
    /// It has no selector, and no template keeps it. Where a namespace has one, it gets no quota from a template.
    pub fn is_teams_own(&self) -> bool {
        self.selector.is_none() && !self.is_from_template
    }
}

impl Default for QuotaRules {
    fn default() -> Self {
        Self {
            created: 0,
            sharing: Sharing::default(),
            enforce: false,
            selector: None,
            count_other_pods: false,
            reject_when_full: false,
            ordering: Ordering::Fair,
            gang: false,
            max_driver_percent: 50,
            per_app: Limits::NONE,
            per_user: PerUser::default(),
            preemption: PreemptionRules::default(),
            budget: Budget::default(),
            start_timeout: 300_000,
            reclaim_idle_after: None,
            max_wait: None,
            max_run: None,
            boosts: BTreeMap::new(),
            caps: BTreeMap::new(),
            is_from_template: false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ordering {
    Fifo,
    Fair,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PerUser {
    pub hard: Limits,
    pub max_running_apps: Option<u32>,
    /// The label that names an application's user.
    pub label: Option<String>,
    pub minimum_percent: Option<u32>,
    pub overrides: BTreeMap<String, UserOverride>,
}

/// What is left out is as for any other user.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct UserOverride {
    pub weight: Option<u64>,
    pub hard: Limits,
    pub max_running_apps: Option<u32>,
}

/// The limits in force for one user.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct UserTerms {
    pub weight: u64,
    pub hard: Limits,
    pub max_running_apps: Option<u32>,
}

impl PerUser {
    /// Applications whose user is unknown may be anybody's, so `hard` and `maxRunningApps` do not bind them.
    pub(crate) fn terms(&self, user: Option<&str>) -> UserTerms {
        let mut terms = UserTerms { weight: WEIGHT_ONE, hard: Limits::NONE, max_running_apps: None };
        let Some(user) = user else { return terms };
        terms.hard = self.hard.clone();
        terms.max_running_apps = self.max_running_apps;
        if let Some(own) = self.overrides.get(user) {
            terms.weight = own.weight.unwrap_or(WEIGHT_ONE);
            terms.max_running_apps = own.max_running_apps.or(self.max_running_apps);
            for (resource, amount) in own.hard.iter() {
                terms.hard.set(resource, amount);
            }
        }
        terms
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Budget {
    pub calendar: Calendar,
    /// In amount × milliseconds, like a [`crate::Meter`].
    pub allowance: Limits,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Period {
    Daily,
    /// From Monday.
    Weekly,
    #[default]
    Monthly,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Calendar {
    pub period: Period,
    pub zone: TimeZone,
}

impl Default for Calendar {
    fn default() -> Self {
        Self { period: Period::default(), zone: TimeZone::UTC }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PoolRules {
    pub sharing: Sharing,
    pub preemption: PreemptionRules,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Policy {
    Never,
    Guarantee,
    FairShare,
}

impl Policy {
    /// As a spec has it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Never => "Never",
            Self::Guarantee => "Guarantee",
            Self::FairShare => "FairShare",
        }
    }
}

/// A `preemption` block as written. A field that is `None` is inherited from the pool above.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PreemptionRules {
    pub policy: Option<Policy>,
    pub guarantee_timeout: Option<Millis>,
    pub fair_share_timeout: Option<Millis>,
    pub fair_share_threshold_percent: Option<u32>,
    pub max_per_round_percent: Option<u32>,
}

impl PreemptionRules {
    pub(crate) fn inheriting(self, parent: Self) -> Self {
        Self {
            policy: self.policy.or(parent.policy),
            guarantee_timeout: self.guarantee_timeout.or(parent.guarantee_timeout),
            fair_share_timeout: self.fair_share_timeout.or(parent.fair_share_timeout),
            fair_share_threshold_percent: self.fair_share_threshold_percent.or(parent.fair_share_threshold_percent),
            max_per_round_percent: self.max_per_round_percent.or(parent.max_per_round_percent),
        }
    }

    pub(crate) fn or(self, defaults: Preemption) -> Preemption {
        let threshold = self.fair_share_threshold_percent;
        Preemption {
            policy: self.policy.unwrap_or(defaults.policy),
            guarantee_timeout: self.guarantee_timeout.unwrap_or(defaults.guarantee_timeout),
            fair_share_timeout: self.fair_share_timeout.unwrap_or(defaults.fair_share_timeout),
            fair_share_threshold_percent: threshold.unwrap_or(defaults.fair_share_threshold_percent),
            max_per_round_percent: self.max_per_round_percent.unwrap_or(defaults.max_per_round_percent),
        }
    }
}

/// The preemption settings in force.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Preemption {
    pub policy: Policy,
    pub guarantee_timeout: Millis,
    pub fair_share_timeout: Millis,
    pub fair_share_threshold_percent: u32,
    pub max_per_round_percent: u32,
}

impl Preemption {
    pub(crate) const POOL_DEFAULTS: Self = Self {
        policy: Policy::Never,
        guarantee_timeout: 30_000,
        fair_share_timeout: 300_000,
        fair_share_threshold_percent: 50,
        max_per_round_percent: 10,
    };

    /// Most jobs are short, so help must come early. The low threshold keeps the evictions few.
    pub(crate) const QUOTA_DEFAULTS: Self =
        Self { fair_share_timeout: 10_000, fair_share_threshold_percent: 30, ..Self::POOL_DEFAULTS };

    pub(crate) fn is_on(&self) -> bool {
        self.policy != Policy::Never
    }
}
