//! Who gets what: accounts, shares, admission and preemption. No I/O and no clock.
//!
//! ```text
//! model ◄─ usage ◄─ fit ◄─ order ◄─ report ◄─ scheduler ◄─ remedy
//!          │        │      │        │         └ what a leader decides; dropped with its term
//!          │        │      │        └ figures and reasons
//!          │        │      └ who goes next, and what room is kept
//!          │        └ whether one request fits
//!          └ what is so; the same on every replica
//!
//! apply(change, now)…  ─►  settle(now)  ─►  take_lookups()  ─►  act(), on the leader  ─►  next_deadline()
//! ```
//!
//! docs/scheduling.md has the rules.

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod deadlines;
mod fit;
mod model;
mod order;
mod remedy;
mod report;
mod scheduler;
mod usage;

use std::sync::Arc;

use sparkquota_footprint::Uid;
use sparkquota_footprint::launcher::{AppName, Declared};

pub use model::{
    Abandoned, Answer, AppDescription, AppHandle, Budget, Calendar, Cap, Change, Claim, ClaimKind, Control, CpuSample,
    CpuUse, DeclaredDescription, DriverState, Effect, Eviction, HistoryInput, Idle, JobSize, Lack, Lending, Lookup,
    MAX_CLAIMS, MAX_IDLE, Mark, Millis, Notice, Ordering, Outcome, PassedOver, Pause, PerUser, Period, PodRef, PodSet,
    Policy, PoolRules, Preemption, PreemptionRules, Question, QueueState, QuotaKey, QuotaRules, Reason, Release,
    RunDescription, RunEvent, RunKey, RunRef, RunTimes, Sharing, Starvation, Subject, SubjectKind, Termination, Totals,
    Unseen, UserOverride, WEIGHT_ONE, Window,
};
use model::{PodKey, earliest};
pub use remedy::{Edit, Place, Remedy, Setting};
pub use report::{
    AppReport, ExpectedStart, InLine, LevelReport, Outlook, QuotaReport, Resize, Stuck, Wait, describe_pause,
};
use scheduler::Scheduler;
use usage::Usage;
pub use usage::{HOUR, MAX_DEPTH, Meter, Problem, Span, metered_part};

/// The most lookups handed out in one call.
const LOOKUPS_PER_CALL: usize = 500;

#[derive(Default)]
pub struct Ledger {
    usage: Usage,
    /// While this process leads.
    scheduler: Option<Scheduler>,
    is_quiet: bool,
}

impl Ledger {
    /// It words no [`Notice`], which a replay of many jobs would only throw away.
    pub fn quiet() -> Self {
        Self { is_quiet: true, ..Self::default() }
    }

    pub fn apply(&mut self, change: Change, now: Millis) {
        self.usage.apply(change, now);
    }

    /// Brings the figures up to date after a batch of changes, or because time has passed. Call it before any report.
    pub fn settle(&mut self, now: Millis) {
        self.usage.settle(now);
    }

    fn settled(&mut self) -> &mut Usage {
        self.usage.settle(self.usage.now());
        &mut self.usage
    }

    /// The questions that are due. A standby asks them too, so that it knows what the leader does.
    pub fn take_lookups(&mut self) -> Vec<Lookup> {
        self.settled().take_lookups(LOOKUPS_PER_CALL)
    }

    /// Decides. Only a leader whose view is complete may call this: each release is charged here. One call does a
    /// bounded amount of work; if more is left, [`Ledger::next_deadline`] is now.
    pub fn act(&mut self) -> Vec<Effect> {
        self.settled();
        self.scheduler.get_or_insert_with(|| Scheduler::new(&mut self.usage, self.is_quiet)).run(&mut self.usage)
    }

    /// Each release and eviction must get an outcome, and so must each [`Effect::Verify`].
    pub fn finish_write(&mut self, pod: Uid, outcome: Outcome) {
        if let Some(scheduler) = &mut self.scheduler {
            scheduler.finish_write(&mut self.usage, PodKey::spark(pod), outcome);
        }
    }

    /// When the ledger next has something to do, if no change comes first.
    pub fn next_deadline(&self) -> Option<Millis> {
        let deciding = self.scheduler.as_ref().and_then(|scheduler| scheduler.next_deadline(self.usage.now()));
        earliest(self.usage.next_deadline(), deciding)
    }

    /// Drops all that this process decided as the leader. [`Ledger::resume`] must follow for each quota.
    pub fn stand_down(&mut self) {
        self.scheduler = None;
        self.usage.forget_leadership();
        self.usage.assess_changes();
    }

    /// Takes up a quota's meter, clocks and claims as its status has them.
    pub fn resume(&mut self, key: &QuotaKey, meter: Option<Meter>, queue: QueueState) {
        let usage = self.settled();
        if let Some(id) = usage.quotas().find(key) {
            usage.resume_meter(id, meter);
            usage.set_queue_state(id, queue);
            usage.assess_changes();
        }
    }

    /// Gives history a first description of each application, and from then on keeps one of each change.
    pub fn start_history_inputs(&mut self, each: impl FnMut(AppDescription)) {
        self.settled().start_history_inputs(each);
    }

    pub fn stop_history_inputs(&mut self) {
        self.usage.stop_history_inputs();
    }

    pub fn take_history_inputs(&mut self) -> Vec<HistoryInput> {
        self.settled().take_history_inputs()
    }

    /// The sample goes into each run's history, and tells which applications are idle.
    /// `None` if none could be taken.
    pub fn add_cpu_sample(&mut self, sample: Option<&CpuSample>) {
        let usage = self.settled();
        sample.inspect(|sample| usage.tell_cpu_use(sample));
        usage.learn_idleness(sample);
        usage.assess_changes();
    }

    pub fn cpu_use(&self, namespace: &str, name: &AppName, sample: &CpuSample) -> CpuUse {
        let mut cpu = CpuUse::default();
        if let Some(id) = self.usage.workloads().find(namespace, name) {
            self.usage.workloads()[id].runs().iter().for_each(|run| cpu.add(self.usage.cpu_use(id, run, sample)));
        }
        cpu
    }

    /// Each quota of a namespace, with its meter as it reads now.
    pub fn meters_in(&self, namespace: &str) -> impl Iterator<Item = (&QuotaKey, Arc<QuotaRules>, Meter)> {
        let quotas = self.usage.quotas();
        quotas.in_namespace(namespace).map(|id| (quotas[id].key(), quotas[id].shared_rules(), self.usage.meter(id)))
    }

    pub fn set_meter(&mut self, key: &QuotaKey, meter: Meter) {
        let usage = self.settled();
        if let Some(id) = usage.quotas().find(key) {
            usage.set_meter(id, meter);
        }
    }

    /// Whether a release could depend on the quota's meter.
    pub fn waits_on_budget(&self, key: &QuotaKey) -> bool {
        let quota = self.usage.quotas().find(key).map(|id| &self.usage.quotas()[id]);
        quota.is_some_and(|quota| quota.line().is_some() && !quota.rules().budget.allowance.is_empty())
    }

    pub fn now(&self) -> Millis {
        self.usage.now()
    }

    /// Why this application has a pod held.
    pub fn why_held(&self, namespace: &str, name: &AppName) -> Option<Wait> {
        report::why_held(&self.usage, self.usage.workloads().find(namespace, name)?)
    }

    /// Why it has a pod held, or will have once its driver is created.
    pub fn explain(&mut self, namespace: &str, name: &AppName) -> Option<Wait> {
        report::explain(self.settled(), namespace, name)
    }

    /// A quota's whole line, in order.
    pub fn line(&self, key: &QuotaKey) -> Vec<InLine> {
        self.usage.quotas().find(key).map(|id| report::line_of(&self.usage, id)).unwrap_or_default()
    }

    /// What would release its next pod. Each is tried here first, so a leader gives none.
    pub fn remedies(&mut self, namespace: &str, name: &AppName) -> Vec<Remedy> {
        if self.scheduler.is_some() { Vec::new() } else { remedy::remedies(self.settled(), namespace, name) }
    }

    /// For a reader who sees only some of a pool's members.
    pub fn set_unseen(&mut self, pool: &str, unseen: Unseen) {
        self.usage.set_unseen(pool, unseen);
    }

    /// The quota that it would be charged to.
    pub fn quota_for(&self, declared: &Declared) -> Option<QuotaKey> {
        let quotas = self.usage.quotas();
        Some(quotas[quotas.matching(&declared.namespace, [Some(&declared.labels), None], None)?].key().clone())
    }

    /// `None` if no quota matches the application, or it cannot be sized.
    pub fn foresee(&mut self, declared: &Declared) -> Option<Outlook> {
        self.foresee_after(declared, &[])
    }

    /// `accepted` are the applications that were let in lately. The watch may not have shown them yet.
    pub fn foresee_after(&mut self, declared: &Declared, accepted: &[Declared]) -> Option<Outlook> {
        report::foresee(self.settled(), declared, accepted)
    }

    /// Whether the watch has shown this SparkApplication, even if it has been deleted since.
    pub fn has_seen(&self, declared: &Declared) -> bool {
        self.usage.workloads().has_seen(declared)
    }

    /// The error says why it does not fit. `earlier` are those that were allowed lately.
    pub fn check_resize(&mut self, resize: &Resize, earlier: &[Resize]) -> Result<(), String> {
        report::check_resize(self.settled(), resize, earlier)
    }

    /// If a quota had these rules: one that would take all the applications of another, and that other.
    pub fn shadowing(&self, key: &QuotaKey, rules: &QuotaRules) -> Option<(QuotaKey, QuotaKey)> {
        self.usage.quotas().shadowing(key, rules)
    }

    pub fn has_pool(&self, name: &str) -> bool {
        self.usage.tree().pool(name).is_some()
    }

    /// The quotas whose own figures may have changed since the last call.
    pub fn take_changed(&mut self) -> Vec<QuotaKey> {
        let usage = self.settled();
        usage.take_changed().into_iter().map(|id| usage.quotas()[id].key().clone()).collect()
    }

    /// Moves with any change in any pool, which may alter `available` and the shares of all its members.
    pub fn pool_revision(&self) -> u64 {
        self.usage.tree().revision()
    }

    /// `gated_since` is when the namespace's pods began to get the gate. One created later without it has bypassed.
    pub fn quota_report(&self, key: &QuotaKey, gated_since: Option<Millis>) -> Option<QuotaReport> {
        Some(report::quota_report(&self.usage, self.usage.quotas().find(key)?, gated_since))
    }

    /// The part of a quota's report that takes no look at its applications.
    pub fn quota_level_report(&self, key: &QuotaKey) -> Option<LevelReport> {
        let quotas = self.usage.quotas();
        Some(report::level_report(&self.usage, quotas[quotas.find(key)?].level()))
    }

    pub fn pool_report(&self, name: &str) -> Option<LevelReport> {
        Some(report::level_report(&self.usage, self.usage.tree().pool(name)?))
    }

    pub fn is_never_chosen(&self, key: &QuotaKey) -> bool {
        let quotas = self.usage.quotas();
        quotas.find(key).is_some_and(|id| quotas.shadowed_by(id).is_some())
    }

    /// Every application that uses, is promised or waits for something; in no order.
    pub fn apps(&self) -> impl Iterator<Item = AppReport> {
        let apps = self.usage.workloads().iter().filter(|(_, app)| !app.is_other_pods() && !app.is_schedule());
        apps.map(|(id, _)| report::app_report(&self.usage, id)).filter(|report| report.totals != Totals::default())
    }

    /// The application that a pod is charged with.
    pub fn app_with_pod(&self, namespace: &str, name: &str) -> Option<AppReport> {
        let report = report::app_report(&self.usage, report::app_with_pod(&self.usage, namespace, name)?);
        (report.totals != Totals::default()).then_some(report)
    }

    /// The pods that are charged with an application.
    pub fn pods_of(&self, namespace: &str, app: &AppName) -> Vec<Uid> {
        let workloads = self.usage.workloads();
        let apps = workloads.in_namespace(namespace).map(|id| &workloads[id]);
        apps.filter(|it| it.name() == app).flat_map(|it| it.pods()).map(|pod| pod.uid).collect()
    }

    /// By namespace: the Spark that matches no quota, and how many of its applications cannot be sized.
    pub fn unmatched(&self) -> impl Iterator<Item = (&Arc<str>, &Totals, usize)> {
        let (usage, workloads) = (&self.usage, self.usage.workloads());
        usage.unmatched().map(move |(namespace, totals)| {
            let apps = workloads.in_namespace(namespace).filter(|id| usage.quota_of(*id).is_none());
            (namespace, totals, apps.filter(|id| report::unsizable(usage, &workloads[*id]).is_some()).count())
        })
    }

    /// For tests. Panics unless every sum and index that is kept change by change is right.
    pub fn check_invariants(&self) {
        self.usage.check();
    }
}
