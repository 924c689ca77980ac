//! What goes into the ledger, and what it asks to be done.

use std::sync::Arc;

use sparkquota_footprint::launcher::gateway::Gateway;
use sparkquota_footprint::launcher::submit::SettingsSource;
use sparkquota_footprint::launcher::{AppName, Declared, Kind};
use sparkquota_footprint::{Footprint, Lent, Owner, PodFacts, Role, Stamp, Uid};

use super::{Millis, PodSet, PoolRules, QuotaKey, QuotaRules, Reason, RunKey};

#[derive(Clone, Debug)]
pub enum Change {
    Pod(Box<PodFacts>),
    PodGone(PodSet, Uid),
    /// A list begins. The pods that it has not shown by `Relisted` are gone.
    Relisting(PodSet),
    Relisted(PodSet),
    Declared(Box<Declared>),
    DeclaredGone(String, AppName),
    /// `None` removes it.
    Quota(QuotaKey, Option<Arc<QuotaRules>>),
    Pool(String, Option<PoolRules>),
    /// Every [`Lookup`] must get one.
    Answer(RunRef, Answer),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodRef {
    pub namespace: Arc<str>,
    pub name: Box<str>,
    pub uid: Uid,
}

/// One attempt of an application.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RunRef {
    pub namespace: Arc<str>,
    pub app: AppName,
    pub run: RunKey,
}

/// A question about an object that no watch shows.
#[derive(Clone, Debug)]
pub struct Lookup {
    pub run: RunRef,
    pub question: Question,
}

#[derive(Clone, Debug)]
pub enum Question {
    /// What do a bare driver's ConfigMaps say of its executors?
    Settings { source: SettingsSource, spark_version: String },
    /// Does the pod that owns these executors still run?
    Owner(Owner),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    /// `None` if they can never be read.
    Settings(Option<Box<Footprint>>),
    /// A ConfigMap does not exist yet. If only the pod template's is missing, this is what the rest says.
    SettingsMissing(Option<Box<Footprint>>),
    OwnerRuns,
    OwnerGone,
    /// The API server did not say.
    Unavailable,
}

#[derive(Clone, Debug)]
pub enum Effect {
    Release(Box<Release>),
    Evict(Box<Eviction>),
    /// A write was reported done, and the watch has not shown it. Read the pod, and report the outcome again.
    Verify {
        pod: PodRef,
        was_release: bool,
    },
    Notify(Box<Notice>),
    Abandoned(Box<Abandoned>),
    /// It needs no outcome. The ledger asks again if it must.
    Mark(Box<(PodRef, Mark)>),
    Terminate(Box<Termination>),
}

/// A change to our own marks on a driver.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mark {
    /// `None` takes the reservation back.
    Lent(Option<Lent>),
    /// It must not land on a pod that has been released.
    Waiting { reason: Reason, quota: Arc<str>, order: u32, footprint: Option<Footprint> },
}

/// End an application that has reached a time limit. It is asked again for as long as the driver is there.
#[derive(Clone, Debug)]
pub struct Termination {
    pub driver: PodRef,
    /// Its SparkApplication, unless that has ended or is suspended. The driver alone would be created again.
    pub resource: Option<Subject>,
    /// A suspended run would stop its schedule for good.
    pub is_scheduled: bool,
    pub quota: QuotaKey,
    pub reason: &'static str,
    pub message: String,
}

/// Lift the gate.
#[derive(Clone, Debug)]
pub struct Release {
    pub pod: PodRef,
    pub role: Role,
    /// A pod that no quota holds gets none.
    pub stamp: Option<Stamp>,
    /// For a pod that carries a floor: its place among those created in the same second, to be stamped too.
    pub order: Option<u32>,
    pub at: Millis,
    pub created: Millis,
    /// It starts its application: it is the driver, or in client mode the first executor.
    pub is_start: bool,
    /// The decision rests on this answer. Ask again first, and withdraw the release if it has changed.
    pub provided: Option<(Lookup, Answer)>,
}

#[derive(Clone, Debug)]
pub struct Eviction {
    pub pod: PodRef,
    pub driver: Option<PodRef>,
    pub quota: QuotaKey,
    pub why: String,
    /// In seconds.
    pub grace: u16,
    pub is_decommissioned: bool,
}

/// A driver that was deleted while it was held.
#[derive(Clone, Debug)]
pub struct Abandoned {
    pub pod: PodRef,
    pub quota: QuotaKey,
    pub waited: Millis,
    /// The tool that submitted it, if its labels tell.
    pub gateway: Option<&'static Gateway>,
}

/// How a release or an eviction ended. One whose outcome is unknown must be repeated instead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It happened, or the pod is gone.
    Done,
    /// It certainly did not happen.
    Refused,
    /// It was not sent; see [`Release::provided`].
    Withdrawn,
}

/// An event for a pod or a SparkApplication.
#[derive(Clone, Debug)]
pub struct Notice {
    pub namespace: Arc<str>,
    pub subject: Subject,
    pub reason: &'static str,
    pub warning: bool,
    pub message: String,
    /// The same for a notice that a new leader would repeat.
    pub occasion: u32,
    /// The id by which commands find its application.
    pub app: Box<str>,
}

#[derive(Clone, Debug)]
pub struct Subject {
    pub kind: SubjectKind,
    pub name: Box<str>,
    pub uid: Uid,
}

#[derive(Clone, Copy, Debug)]
pub enum SubjectKind {
    Pod,
    Declared(&'static Kind),
    SparkConnect,
}
