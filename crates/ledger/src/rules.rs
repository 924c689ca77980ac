//! What administrators ask for, in the ledger's own units.

use std::fmt;
use std::sync::Arc;

use sparkquota_footprint::{Limits, Selector};

use crate::{Calendar, Millis};

/// Weights are kept in millionths.
pub const WEIGHT_ONE: u64 = 1_000_000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QuotaKey {
    pub namespace: Arc<str>,
    pub name: Arc<str>,
}

impl QuotaKey {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }
}

impl fmt::Display for QuotaKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// The place of a quota or a pool in the tree.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sharing {
    pub parent: Option<String>,
    pub hard: Limits,
    pub guaranteed: Limits,
    pub weight: u64,
    pub max_running_apps: Option<u32>,
}

impl Default for Sharing {
    fn default() -> Self {
        Self { parent: None, hard: Limits::NONE, guaranteed: Limits::NONE, weight: WEIGHT_ONE, max_running_apps: None }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct QuotaRules {
    pub sharing: Sharing,
    pub enforce: bool,
    pub selector: Option<Selector>,
    pub count_other_pods: bool,
    pub reject_when_full: bool,
    pub fair: bool,
    pub gang: bool,
    pub max_driver_percent: u32,
    pub per_app: Limits,
    pub per_user: PerUser,
    pub budget: Budget,
}

impl Default for QuotaRules {
    fn default() -> Self {
        Self {
            sharing: Sharing::default(),
            enforce: false,
            selector: None,
            count_other_pods: false,
            reject_when_full: false,
            fair: false,
            gang: false,
            max_driver_percent: 50,
            per_app: Limits::NONE,
            per_user: PerUser::default(),
            budget: Budget::default(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PerUser {
    pub hard: Limits,
    pub max_running_apps: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Budget {
    pub calendar: Calendar,
    /// In amount × milliseconds, like a [`crate::Meter`].
    pub allowance: Limits,
}

/// A field that is `None` is inherited from the parent.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PoolRules {
    pub sharing: Sharing,
    pub policy: Option<Policy>,
    pub guarantee_timeout: Option<Millis>,
    pub fair_share_timeout: Option<Millis>,
    pub fair_share_threshold_percent: Option<u32>,
    pub max_per_round_percent: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Policy {
    Never,
    Guarantee,
    FairShare,
}

/// The preemption settings in force at one level.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Preemption {
    pub policy: Policy,
    pub guarantee_timeout: Millis,
    pub fair_share_timeout: Millis,
    pub fair_share_threshold_percent: u32,
    pub max_per_round_percent: u32,
}

impl Default for Preemption {
    fn default() -> Self {
        Self {
            policy: Policy::Never,
            guarantee_timeout: 30_000,
            fair_share_timeout: 300_000,
            fair_share_threshold_percent: 50,
            max_per_round_percent: 10,
        }
    }
}

impl Preemption {
    pub(crate) fn is_on(&self) -> bool {
        self.policy != Policy::Never
    }

    pub(crate) fn overridden_by(self, pool: &PoolRules) -> Self {
        Self {
            policy: pool.policy.unwrap_or(self.policy),
            guarantee_timeout: pool.guarantee_timeout.unwrap_or(self.guarantee_timeout),
            fair_share_timeout: pool.fair_share_timeout.unwrap_or(self.fair_share_timeout),
            fair_share_threshold_percent: pool
                .fair_share_threshold_percent
                .unwrap_or(self.fair_share_threshold_percent),
            max_per_round_percent: pool.max_per_round_percent.unwrap_or(self.max_per_round_percent),
        }
    }
}
