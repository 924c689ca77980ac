use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Amounts, Cap, Control, LARGEST_WEIGHT, LONGEST_USER, MOST_OVERRIDES, Pause, Preemption, SparkQuotaStatus, Window,
};

/// Limits for the Spark applications of one namespace.
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "sparkquota.io",
    version = "v1alpha1",
    kind = "SparkQuota",
    plural = "sparkquotas",
    shortname = "sq",
    namespaced,
    doc = "Reports the Spark usage of a namespace and, on request, queues what does not fit.",
    status = "SparkQuotaStatus",
    printcolumn(name = "Mode", type_ = "string", json_path = ".spec.mode"),
    printcolumn(name = "CPU", type_ = "string", json_path = ".status.summary.cpu"),
    printcolumn(name = "Memory", type_ = "string", json_path = ".status.summary.memory"),
    printcolumn(name = "Use", type_ = "string", json_path = ".status.summary.use"),
    printcolumn(name = "Running", type_ = "integer", json_path = ".status.apps.running"),
    printcolumn(name = "Waiting", type_ = "integer", json_path = ".status.apps.waiting"),
    printcolumn(name = "Held-executors", type_ = "integer", json_path = ".status.heldExecutors"),
    printcolumn(name = "State", type_ = "string", json_path = ".status.summary.state"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Headroom", type_ = "integer", json_path = ".status.headroom", priority = 1),
    printcolumn(name = "Pool", type_ = "string", json_path = ".spec.pool", priority = 1),
    printcolumn(name = "Fair share", type_ = "string", json_path = ".status.summary.fairShare", priority = 1)
)]
#[serde(default, rename_all = "camelCase")]
pub struct SparkQuotaSpec {
    /// The ceiling on requests, as in a ResourceQuota: `cpu`, `memory`, `pods`, `ephemeral-storage`, `hugepages-*` and
    /// devices such as `nvidia.com/gpu`, with or without `requests.`. Absent is unlimited; 0 is none.
    #[serde(skip_serializing_if = "Amounts::is_empty")]
    pub hard: Amounts,
    /// `Observe` reports and alerts. `Enforce` also holds what does not fit.
    pub mode: Mode,
    /// `NearLimit` is true from this percentage of any limit in `hard`.
    #[schemars(range(min = 1, max = 100))]
    pub warn_at_percent: i32,
    /// Which applications are charged here, by the labels of their SparkApplication, driver or first executor.
    /// Without one, the quota takes those that no selector matches.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<LabelSelector>,
    /// Count the namespace's other pods as `used` too. They are never held.
    pub count_other_pods: bool,

    /// `Reject` refuses the creation of a SparkApplication that would have to wait.
    pub when_full: WhenFull,
    /// Among applications of one priority. `Fair`: the user with the lowest dominant share ÷ weight, then that user's
    /// lowest application. `FIFO`: by age; older applications grow first.
    pub ordering: Ordering,
    /// `Elastic` starts an application on its minimum executors and lets it grow. `Gang` waits for room for all.
    pub start: Start,
    /// The most that drivers may take of what the quota could have now, which is at least its fair share. The first
    /// driver may always start, and one without executors does not count.
    #[schemars(range(min = 0, max = 100))]
    pub max_driver_percent: i32,
    /// The most applications that run at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub max_running_apps: Option<i32>,
    /// The ceiling for each application.
    #[serde(skip_serializing_if = "Amounts::is_empty")]
    pub per_app: Amounts,
    /// Limits for each user.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub per_user: Option<PerUser>,
    /// When executors are evicted for this quota's own users and applications. It needs no pool. A field that is not set
    /// is inherited from the pool, if a pool sets it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preemption: Option<Preemption>,

    /// The SparkQuotaPool whose capacity this quota shares. Needs `mode: Enforce`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub pool: Option<String>,
    /// What the quota is served first in its pool, and gets back by preemption where that is on.
    #[serde(skip_serializing_if = "Amounts::is_empty")]
    pub guaranteed: Amounts,
    /// Its part of the pool, relative to its active siblings. Fractions are allowed.
    #[schemars(range(min = 0, max = LARGEST_WEIGHT))]
    pub weight: f64,

    /// Resource-hours for each period. Once they are spent, new applications under `Enforce` wait for the next.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget: Option<Budget>,
    /// Once a driver has had no executor for this long, its reservation is lent to others. Without it: 300.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub start_timeout_seconds: Option<i32>,
    /// Executors that have been idle this long are evicted when another pod waits for their room. The floor stays. It
    /// needs `metrics.k8s.io`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub reclaim_idle_after_seconds: Option<i32>,
    /// An application whose driver has waited this long is ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub max_wait_seconds: Option<i32>,
    /// An application whose driver has run this long is ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub max_run_seconds: Option<i32>,
    /// Nothing starts, or grows past its floor. `kubectl sparkquota pause` sets it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pause: Option<Pause>,
    /// Other limits for nights and weekends. The first that is open applies.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub windows: Vec<Window>,
    /// The applications that go first, by id. `kubectl sparkquota boost` sets it.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 100))]
    pub boosts: BTreeMap<String, Control>,
    /// The applications that are kept small, by id. `kubectl sparkquota cap` sets it.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 100))]
    pub caps: BTreeMap<String, Cap>,
}

impl Default for SparkQuotaSpec {
    fn default() -> Self {
        Self {
            hard: Amounts::new(),
            mode: Mode::Observe,
            warn_at_percent: 80,
            selector: None,
            count_other_pods: false,
            when_full: WhenFull::Wait,
            ordering: Ordering::Fair,
            start: Start::Elastic,
            max_driver_percent: 50,
            max_running_apps: None,
            per_app: Amounts::new(),
            per_user: None,
            preemption: None,
            pool: None,
            guaranteed: Amounts::new(),
            weight: 1.0,
            budget: None,
            start_timeout_seconds: None,
            reclaim_idle_after_seconds: None,
            max_wait_seconds: None,
            max_run_seconds: None,
            pause: None,
            windows: Vec::new(),
            boosts: BTreeMap::new(),
            caps: BTreeMap::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Mode {
    Observe,
    Enforce,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum WhenFull {
    Wait,
    Reject,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Ordering {
    #[serde(rename = "FIFO")]
    Fifo,
    Fair,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Start {
    Elastic,
    Gang,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PerUser {
    /// The ceiling for all of one user's applications.
    #[serde(skip_serializing_if = "Amounts::is_empty")]
    pub hard: Amounts,
    /// The most applications that one user runs at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub max_running_apps: Option<i32>,
    /// Takes the user from this label of the SparkApplication, its driver or its first executor. Without the label,
    /// the user is whoever submitted it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(
        length(max = 317),
        regex(pattern = r"^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$")
    )]
    pub label: Option<String>,
    /// While others wait, a user gets the larger of an equal part and this percentage, both times their weight.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 100))]
    pub minimum_percent: Option<i32>,
    /// Other terms for some users. What an entry leaves out is as for any user.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MOST_OVERRIDES), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["user"]))]
    pub overrides: Vec<UserOverride>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UserOverride {
    /// As `kubectl sparkquota top --by user` shows it.
    #[schemars(length(min = 1, max = LONGEST_USER))]
    pub user: String,
    /// Their part of the quota, relative to other users' 1. With 0 they get only what nobody else waits for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = LARGEST_WEIGHT))]
    pub weight: Option<f64>,
    /// Replaces `perUser.hard` in the resources that it names. A weight does not multiply it.
    #[serde(default, skip_serializing_if = "Amounts::is_empty")]
    pub hard: Amounts,
    /// Replaces `perUser.maxRunningApps`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub max_running_apps: Option<i32>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Budget {
    /// Periods begin at local midnight; weeks on Monday.
    pub period: Period,
    /// An IANA name, such as `Europe/Berlin`.
    pub time_zone: String,
    /// For each resource, amount × hours: `memory: 100Gi` is 100 GiB for one hour.
    #[serde(skip_serializing_if = "Amounts::is_empty")]
    pub hours: Amounts,
}

impl Default for Budget {
    fn default() -> Self {
        Self { period: Period::Monthly, time_zone: "UTC".to_owned(), hours: Amounts::new() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Period {
    Daily,
    Weekly,
    Monthly,
}
