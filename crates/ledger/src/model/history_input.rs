//! What the ledger tells history, and what it is told of real use.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::quality::RandomState;
use sparkquota_footprint::launcher::Stage;
use sparkquota_footprint::{Exit, Labels, Resources};

use super::{HashMap, Millis, QuotaKey, QuotaRules, RunKey};

/// Stands for an application while it is on record in this process.
pub type AppHandle = u64;

#[derive(Clone, Debug)]
pub enum HistoryInput {
    App(Box<AppDescription>),
    /// Nothing is left of it.
    AppGone {
        app: AppHandle,
        at: Millis,
    },
    Event {
        app: AppHandle,
        run: RunKey,
        at: Millis,
        event: RunEvent,
    },
    /// The quota is new, or its budget has another period or zone. Its meter lacks what history knows.
    MeterReset(QuotaKey),
}

/// An application as it is from `at` until it is next described.
#[derive(Clone, Debug)]
pub struct AppDescription {
    pub app: AppHandle,
    pub at: Millis,
    pub namespace: Arc<str>,
    /// Empty for a namespace's pods that are not Spark's.
    pub id: Box<str>,
    /// Its name and its rules.
    pub quota: Option<(Arc<str>, Arc<QuotaRules>)>,
    /// Empty if it is unknown.
    pub user: Arc<str>,
    pub declared: Option<DeclaredDescription>,
    pub runs: Vec<RunDescription>,
}

#[derive(Clone, Debug)]
pub struct DeclaredDescription {
    pub stage: Stage,
    pub labels: Labels,
    pub schedule: Option<Box<str>>,
    /// All 0 if it cannot be sized.
    pub size: JobSize,
}

/// What a job asks for.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(default)]
pub struct JobSize {
    pub driver: Resources,
    pub executor: Resources,
    pub executors: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_executors: Option<u32>,
}

#[derive(Clone, Debug)]
pub struct RunDescription {
    pub key: RunKey,
    /// `None` in client mode, and once the driver is deleted.
    pub driver: Option<DriverState>,
    /// These three are of its driver, or else of its first executor.
    pub title: String,
    pub labels: Labels,
    pub created: Millis,
    /// When that pod was released, or created if it was never held. `None` while it is held.
    pub started: Option<Millis>,
    pub size: JobSize,
    pub used: Resources,
    pub running_executors: u32,
    pub held_executors: u32,
    /// In a first description: the parts of `used`, each with since when it has been charged.
    pub charged_since: Vec<(Millis, Resources)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DriverState {
    Held,
    Running,
    Terminating,
    /// `None` if it was deleted before it could exit.
    Finished(Option<Exit>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunEvent {
    Eviction,
    OomKill,
    CpuSampled(CpuUse),
}

/// In millicores, over the pods that have a sample. Samples are added up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct CpuUse {
    pub used: i64,
    pub requested: i64,
}

impl CpuUse {
    pub fn add(&mut self, other: Self) {
        self.used = self.used.saturating_add(other.used);
        self.requested = self.requested.saturating_add(other.requested);
    }

    /// `None` without a sample.
    pub fn percent(self) -> Option<f64> {
        (self.requested > 0).then(|| 100.0 * self.used as f64 / self.requested as f64)
    }
}

/// The cpu that pods use now. Pods are many, so each is known by a hash of its name.
#[derive(Default)]
pub struct CpuSample {
    hasher: RandomState,
    millicores: HashMap<u64, u32>,
}

impl CpuSample {
    pub fn insert(&mut self, namespace: &str, pod: &str, millicores: u32) {
        self.millicores.insert(self.hasher.hash_one((namespace, pod)), millicores);
    }

    pub(crate) fn get(&self, namespace: &str, pod: &str) -> Option<u32> {
        self.millicores.get(&self.hasher.hash_one((namespace, pod))).copied()
    }
}
