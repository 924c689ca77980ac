use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, MicroTime, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Pause;

/// Quantities by resource.
pub type Figures = BTreeMap<String, String>;

/// What quotas and pools both report.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LevelStatus {
    /// The generation of the spec that this status reflects.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The ceiling in force, with what a window or a pool's nodes give.
    #[serde(default, skip_serializing_if = "Figures::is_empty")]
    pub hard: Figures,
    /// What its nodes give. Only a pool with `capacityFrom` has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nodes: Option<Figures>,
    /// The place in `spec.windows` of the one that is open, from 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub open_window: Option<i64>,
    /// The requests of released, unfinished pods, as ResourceQuota counts them.
    #[serde(default, skip_serializing_if = "Figures::is_empty")]
    pub used: Figures,
    /// Promised to started applications and not yet used.
    #[serde(default, skip_serializing_if = "Figures::is_empty")]
    pub reserved: Figures,
    /// Demand that is neither used nor reserved. Always 0 under `Observe`.
    #[serde(default, skip_serializing_if = "Figures::is_empty")]
    pub waiting: Figures,
    /// One run of each active ScheduledSparkApplication. Not charged.
    #[serde(default, skip_serializing_if = "Figures::is_empty")]
    pub recurring: Figures,
    /// What still fits under every ceiling on the path.
    #[serde(default, skip_serializing_if = "Figures::is_empty")]
    pub available: Figures,
    /// The drivers' part of `used`.
    #[serde(default, skip_serializing_if = "Figures::is_empty")]
    pub drivers: Figures,
    /// How many applications run and wait.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub apps: Option<AppCounts>,
    /// The executors that wait to be released.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held_executors: Option<i64>,
    /// The guarantee in force: completed for cpu, memory and pods, and scaled to fit the parent.
    #[serde(default, skip_serializing_if = "Figures::is_empty")]
    pub guaranteed: Figures,
    /// Its share among active siblings. For a root pool, its capacity.
    #[serde(default, skip_serializing_if = "Figures::is_empty")]
    pub fair_share: Figures,
    /// Its share among all siblings.
    #[serde(default, skip_serializing_if = "Figures::is_empty")]
    pub steady_fair_share: Figures,
    /// The columns of `kubectl get`, rounded for reading.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub summary: Option<Summary>,
    /// `Ready`, `NearLimit` and `Exceeded`; and while they are true, `Paused` and `Oversubscribed`. A quota also has
    /// `Enforcing`, and where they apply, `Starved`, `BudgetSpent`, `Stuck`, `Unsizable`, `Bypassed`, `PiledUp` and `Overlap`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SparkQuotaStatus {
    #[serde(flatten)]
    pub level: LevelStatus,
    /// How many more executors, of the largest size now in use, would fit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub headroom: Option<i64>,
    /// The pools above it, nearest first. They are here for tenants, who may not read pools.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pools: Vec<PoolAbove>,
    /// The 10 largest applications.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub top_apps: Vec<TopApp>,
    /// The first 10 in line, each with what it lacks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub waiting_apps: Vec<WaitingApp>,
    /// The 10 that have been stuck for longest: released, and getting nowhere.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stuck_apps: Vec<StuckApp>,
    /// Up to 100 whose executors are all idle. It is kept only with `reclaimIdleAfterSeconds`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub idle_apps: Vec<IdleApp>,
    /// Since when it has waited for something that it is entitled to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub starved_since: Option<StarvedSince>,
    /// The held pods that go before those with a lower share. Other replicas and the CLI take them from here.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub claims: Vec<Claim>,
    /// The oldest application that waits to start, if younger requests have been served before it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub passed_over: Option<PassedOver>,
    /// The held pods whose kept room has been lent to shorter jobs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lending: Vec<Lending>,
    /// The seconds that the last two runs took, for each recent job and user. A checksum stands for the names.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub run_times: String,
    /// Resource-hours of `used` in this budget period; without a budget, in this month in UTC.
    #[serde(default, skip_serializing_if = "Figures::is_empty")]
    pub consumed: Figures,
    /// The periods behind `consumed`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metering: Option<Metering>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AppCounts {
    /// Started and unfinished. Under `Observe`, every live application.
    pub running: i64,
    /// Yet to start.
    pub waiting: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    /// `used + reserved`, over `hard`.
    pub cpu: String,
    /// `used + reserved`, over `hard`.
    pub memory: String,
    /// The highest percentage of any limit, and its resource: `75% cpu`.
    pub r#use: String,
    /// The most pressing condition, or `OK`.
    pub state: String,
    /// Cpu and memory of `fairShare`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fair_share: Option<String>,
    /// Cpu and memory of `steadyFairShare`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub steady_fair_share: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PoolAbove {
    /// Of the SparkQuotaPool.
    pub name: String,
    /// From its spec.
    pub weight: f64,
    /// From its spec.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_running_apps: Option<i64>,
    /// Its ceiling, with what its nodes give.
    #[serde(default, skip_serializing_if = "Figures::is_empty")]
    pub hard: Figures,
    /// From its status.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nodes: Option<Figures>,
    /// It should have a limit that cannot be told now, and so one application runs at a time.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub capacity_unknown: bool,
    /// Its `used + reserved`.
    #[serde(default, skip_serializing_if = "Figures::is_empty")]
    pub committed: Figures,
    /// From its status.
    #[serde(default, skip_serializing_if = "Figures::is_empty")]
    pub waiting: Figures,
    /// From its spec, while it is in force.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pause: Option<Pause>,
    /// From its status.
    #[serde(default, skip_serializing_if = "Figures::is_empty")]
    pub guaranteed: Figures,
    /// From its status.
    #[serde(default, skip_serializing_if = "Figures::is_empty")]
    pub fair_share: Figures,
    /// From its status.
    pub apps: AppCounts,
    /// From its status.
    pub summary: Summary,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TopApp {
    /// Of its SparkApplication, or else the one given to Spark.
    pub name: String,
    /// Who submitted it, if that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// Its released executors.
    pub executors: i64,
    /// Its part of `used + reserved`.
    pub cpu: String,
    /// Its part of `used + reserved`.
    pub memory: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WaitingApp {
    /// Of its SparkApplication, or else the one given to Spark.
    pub name: String,
    /// Its place in line, from 1.
    pub place: i64,
    /// True if it runs already, and waits for more executors.
    pub started: bool,
    /// When the pod that waits was created.
    pub since: Time,
    /// One word, such as `QuotaFull` or `NeverFits`.
    pub reason: String,
    /// The quota or pool in the way.
    pub level: String,
    /// The same in a sentence, with the numbers.
    pub message: String,
    /// The resource that is short, unless a count is in the way.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lacks: Option<Lack>,
    /// From the run times of those in its way. Absent if one of those is not known, or if it has started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expected_start: Option<ExpectedStart>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StuckApp {
    /// Of its SparkApplication, or else the one given to Spark.
    pub name: String,
    /// `Unschedulable`, `ImagePull`, `ContainerConfig`, `OtherGate` or `NeverAsked`.
    pub reason: String,
    /// The same in a sentence.
    pub message: String,
    /// When its driver was released.
    pub since: Time,
    /// True once its reservation is lent.
    pub lent: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct IdleApp {
    /// As `kubectl sparkquota top` shows it.
    pub id: String,
    /// When a sample first showed it idle.
    pub since: Time,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ExpectedStart {
    /// If those in its way end early. It may be in the past.
    pub earliest: Time,
    /// If they end late.
    pub latest: Time,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Lack {
    /// Its name.
    pub resource: String,
    /// What the application needs of it.
    pub need: String,
    /// What is free for it.
    pub free: String,
    /// The limit in the way.
    pub limit: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StarvedSince {
    /// Below its guarantee.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub guarantee: Option<MicroTime>,
    /// Below the threshold of its fair share.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fair_share: Option<MicroTime>,
    /// One of its own applications, for which executors of another are being evicted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub app_share: Option<MicroTime>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Claim {
    /// Of the held pod.
    pub pod_uid: String,
    /// True if executors are being evicted for it; false if it has its claim for having waited.
    pub preempting: bool,
    /// When it got the claim.
    pub since: MicroTime,
    /// How many of its application's held pods the claim covers.
    pub pods: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Lending {
    /// Of the held pod.
    pub pod_uid: String,
    /// When its room was first lent.
    pub since: MicroTime,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PassedOver {
    /// Of its held pod.
    pub pod_uid: String,
    /// When it was first passed.
    pub since: MicroTime,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Metering {
    /// Since when a quota of this name has been metered. A period that began earlier is counted from here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Time>,
    /// The moment up to which the hours are counted.
    pub as_of: MicroTime,
    /// When this period began.
    pub period_start: Time,
    /// When this period ends.
    pub period_end: Time,
    /// When the period before it began.
    pub previous_start: Time,
    /// When the period before it ended.
    pub previous_end: Time,
    /// Resource-hours in the period before this one.
    #[serde(default, skip_serializing_if = "Figures::is_empty")]
    pub previous: Figures,
    /// Resource-hours in all periods.
    #[serde(default, skip_serializing_if = "Figures::is_empty")]
    pub total: Figures,
}
