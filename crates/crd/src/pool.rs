use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Amounts, LARGEST_WEIGHT, LevelStatus, Pause, Window};

/// Capacity shared by the pools and enforcing quotas that name this pool.
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "sparkquota.io",
    version = "v1alpha1",
    kind = "SparkQuotaPool",
    shortname = "sqp",
    doc = "Shares capacity between SparkQuotas, and other pools, by guarantee and weight.",
    status = "LevelStatus",
    printcolumn(name = "Parent", type_ = "string", json_path = ".spec.parent"),
    printcolumn(name = "CPU", type_ = "string", json_path = ".status.summary.cpu"),
    printcolumn(name = "Memory", type_ = "string", json_path = ".status.summary.memory"),
    printcolumn(name = "Use", type_ = "string", json_path = ".status.summary.use"),
    printcolumn(name = "Fair share", type_ = "string", json_path = ".status.summary.fairShare"),
    printcolumn(name = "Steady share", type_ = "string", json_path = ".status.summary.steadyFairShare"),
    printcolumn(name = "Running", type_ = "integer", json_path = ".status.apps.running"),
    printcolumn(name = "Waiting", type_ = "integer", json_path = ".status.apps.waiting"),
    printcolumn(name = "State", type_ = "string", json_path = ".status.summary.state"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(default, rename_all = "camelCase")]
pub struct SparkQuotaPoolSpec {
    /// The pool above this one; none for a root.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub parent: Option<String>,
    /// The ceiling for all below it, written like a SparkQuota's.
    #[serde(skip_serializing_if = "Amounts::is_empty")]
    pub hard: Amounts,
    /// Takes the ceiling from nodes. Where `hard` names the same resource, the lower applies.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capacity_from: Option<CapacityFrom>,
    /// What the pool is served first in its parent. It is at least the sum of its members' guarantees.
    #[serde(skip_serializing_if = "Amounts::is_empty")]
    pub guaranteed: Amounts,
    /// Its part of the parent, relative to its active siblings. Fractions are allowed.
    #[schemars(range(min = 0, max = LARGEST_WEIGHT))]
    pub weight: f64,
    /// The most applications that run at once below it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub max_running_apps: Option<i32>,
    /// When executors are evicted for a starved quota. A field that is not set is inherited from the parent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preemption: Option<Preemption>,
    /// Nothing starts, or grows past its floor. `kubectl sparkquota pause` sets it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pause: Option<Pause>,
    /// Other limits for nights and weekends. The first that is open applies.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub windows: Vec<Window>,
}

impl Default for SparkQuotaPoolSpec {
    fn default() -> Self {
        Self {
            parent: None,
            hard: Amounts::new(),
            capacity_from: None,
            guaranteed: Amounts::new(),
            weight: 1.0,
            max_running_apps: None,
            preemption: None,
            pause: None,
            windows: Vec::new(),
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct CapacityFrom {
    /// The cpu, memory, pods and devices of the usable nodes with these labels, less what DaemonSets take; `{}` is every node.
    pub node_selector: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Preemption {
    /// In a pool, `Guarantee` restores guarantees, and `FairShare` fair shares too, also within its Fair quotas. On a
    /// quota, `Guarantee` serves a higher priority and `minimumPercent`, and `FairShare` shares too. `Never` by default.
    pub policy: Option<Policy>,
    /// How long a request waits for what `Guarantee` serves before it is starved. 30 by default.
    #[schemars(range(min = 0))]
    pub guarantee_timeout_seconds: Option<i32>,
    /// How long a request waits below the threshold of its fair share before it is starved. 300 by default; 10 on a quota.
    #[schemars(range(min = 0))]
    pub fair_share_timeout_seconds: Option<i32>,
    /// The part of its fair share below which it starves. 50 by default. On a quota it is 30, and the share is the mean
    /// of what the one who waits and the one who would lose an executor have.
    #[schemars(range(min = 0, max = 100))]
    pub fair_share_threshold_percent: Option<i32>,
    /// The most of the capacity to evict every 5 s, beyond what one waiting pod needs. 10 by default.
    #[schemars(range(min = 0, max = 100))]
    pub max_per_round_percent: Option<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Policy {
    Never,
    Guarantee,
    FairShare,
}
