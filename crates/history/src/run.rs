//! The record of one attempt of an application.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sparkquota_footprint::Resources;
use sparkquota_ledger::{CpuUse, JobSize, Millis};

/// Stored objects leave out what a reader would fill in anyway.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Run {
    /// Its driver's UID or, in client mode, Spark's application id.
    pub id: String,
    pub facts: Facts,
    /// In amount × milliseconds.
    pub hours: Resources,
    #[serde(skip_serializing_if = "is_default")]
    pub counts: Counts,
    /// The `as_of` of the write that made it a record; 0 while it is open.
    pub recorded: Millis,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Facts {
    pub about: Arc<About>,
    /// The last that it was charged to; empty for none.
    pub quota: Arc<str>,
    pub has_driver: bool,
    pub size: JobSize,
    pub submitted: Millis,
    pub started: Option<Millis>,
    pub ended: Option<Millis>,
    pub outcome: Outcome,
}

/// Whose run it is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct About {
    pub name: String,
    /// The schedule that made it. Totals go by this name, since each of its runs has another.
    #[serde(skip_serializing_if = "is_default")]
    pub schedule: String,
    #[serde(skip_serializing_if = "is_default")]
    pub user: String,
    #[serde(skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, String>,
    pub source: Source,
}

/// What told of a run; the later here, the better. A run outlives some of its objects, and keeps the best that was seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Source {
    #[default]
    Executor,
    Driver,
    SparkApplication,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    /// It has not ended, or it vanished while no operator watched.
    #[default]
    Unknown,
    Succeeded,
    Failed,
    /// Its driver was deleted while it ran.
    Killed,
    /// It was deleted while it waited, or its launcher could not submit it.
    NeverStarted,
    /// Its executors are gone. In client mode, nothing in the cluster says how it went.
    Ended,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Counts {
    /// The part of its run time that it lost by lacking executors that were held.
    #[serde(skip_serializing_if = "is_default")]
    pub slowed: Millis,
    #[serde(skip_serializing_if = "is_default")]
    pub evictions: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub oom_kills: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub cpu: CpuUse,
    /// These three count once a run has ended.
    #[serde(skip_serializing_if = "is_default")]
    pub runs: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub waited: Millis,
    #[serde(skip_serializing_if = "is_default")]
    pub longest_wait: Millis,
}

impl Outcome {
    /// As `history` shows it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Unknown => "Unknown",
            Self::Succeeded => "Succeeded",
            Self::Failed => "Failed",
            Self::Killed => "Killed",
            Self::NeverStarted => "NeverStarted",
            Self::Ended => "Ended",
        }
    }
}

impl Run {
    /// If it had had all its executors. An open run counts up to `as_of`.
    pub fn run_time(&self, as_of: Millis) -> Millis {
        let ended = self.facts.ended.filter(|_| self.recorded != 0).unwrap_or(as_of);
        let ran_for = self.facts.started.map_or(0, |started| ended.saturating_sub(started));
        ran_for.saturating_sub(self.counts.slowed).max(0)
    }
}

impl Counts {
    pub fn add(&mut self, other: &Self) {
        self.slowed = self.slowed.saturating_add(other.slowed);
        self.evictions = self.evictions.saturating_add(other.evictions);
        self.oom_kills = self.oom_kills.saturating_add(other.oom_kills);
        self.cpu.add(other.cpu);
        self.runs = self.runs.saturating_add(other.runs);
        self.waited = self.waited.saturating_add(other.waited);
        self.longest_wait = self.longest_wait.max(other.longest_wait);
    }
}

impl Facts {
    /// Until its start or, if it has had none, until its end or `now`.
    pub fn wait(&self, now: Millis) -> Millis {
        self.started.or(self.ended).unwrap_or(now).saturating_sub(self.submitted).max(0)
    }

    /// What its end adds to the day's totals.
    pub(crate) fn counts_at_end(&self, ended: Millis) -> Counts {
        let waited = self.wait(ended);
        Counts { runs: 1, waited, longest_wait: waited, ..Counts::default() }
    }

    /// Adds what was seen of the same run later, or by another process.
    pub(crate) fn merge(&mut self, later: &Self) {
        if later.about.source >= self.about.source {
            self.about = later.about.clone();
            self.quota = later.quota.clone();
        }
        self.submitted = self.submitted.min(later.submitted);
        self.started = self.started.into_iter().chain(later.started).min();
        grow(&mut self.size, &later.size);
        // A run with a driver ends once, with that driver. One without ends each time that its executors are gone.
        let takes_end = match (self.has_driver, later.has_driver) {
            (true, true) => self.outcome == Outcome::Unknown,
            (true, false) => false,
            (false, true) => true,
            (false, false) => later.ended > self.ended,
        };
        if takes_end {
            (self.ended, self.outcome) = (later.ended, later.outcome);
        }
        self.has_driver |= later.has_driver;
    }
}

/// Keeps the most executors that it asked for, and the last sizes that were known.
pub(crate) fn grow(size: &mut JobSize, later: &JobSize) {
    if !later.driver.is_zero() {
        size.driver = later.driver.clone();
    }
    if !later.executor.is_zero() {
        size.executor = later.executor.clone();
    }
    size.executors = size.executors.max(later.executors);
    size.min_executors = later.min_executors.or(size.min_executors);
}
