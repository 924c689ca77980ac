//! What one process has seen of one run, and has yet to store.

use std::collections::BTreeMap;
use std::sync::Arc;

use sparkquota_footprint::{Labels, Resources, Uid, marks};
use sparkquota_ledger::{
    AppDescription, DeclaredDescription, DriverState, Millis, QuotaRules, RunDescription, RunEvent, RunKey, Span,
};

use crate::run::{Source, grow};
use crate::{About, CARRIED_OVER, Counts, Facts, NOT_SPARK, OTHERS, Outcome, Slot};

/// Labels that Spark and its launchers set. They say nothing of whose run it is.
const MACHINE_LABELS: [&str; 9] = [
    "spark-role",
    "spark-app-selector",
    "spark-app-name",
    "spark-version",
    "spark-exec-",
    "sparkoperator.k8s.io/",
    "spark.operator/",
    "pod-template-hash",
    "controller-revision-hash",
];
/// Labels are kept in the order of their keys, up to this length in all.
const MOST_LABEL_BYTES: usize = 1024;

/// A run with more intervals than this has those of the same few seconds joined.
const FEW_INTERVALS: usize = 32;
const FEW_SECONDS: Millis = 10_000;

/// A quota's name and its rules; `None` for no quota.
pub(crate) type Payer = Option<(Arc<str>, Arc<QuotaRules>)>;

/// A time in which a run's pods did not change.
#[derive(Clone, Debug)]
pub(crate) struct Interval {
    pub slot: Slot,
    pub payer: Payer,
    /// The part of that time which the run lost by lacking executors that were held.
    slowed: Millis,
}

impl Interval {
    pub fn slowed_in(&self, span: Span) -> Millis {
        let part = self.slot.span.overlap(span).length() as f64 / self.slot.span.length() as f64;
        (self.slowed as f64 * part).round() as Millis
    }

    fn join(&mut self, other: &Self) {
        self.slot.join(&other.slot);
        self.slowed += other.slowed;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Watched,
    /// It had ended when it was first seen.
    Found,
    /// It has hours and gets no record: pods that are not Spark's, or runs that the journal had no room for.
    HoursOnly,
}

#[derive(Clone, Debug)]
pub(crate) struct SeenRun {
    pub kind: Kind,
    /// Its driver, or the pod that owns its executors.
    pub owner: Option<Uid>,
    /// Spark's id for it.
    pub app_id: Box<str>,
    pub facts: Facts,
    /// When its last pod went.
    pub closed: Option<Millis>,
    pub payer: Payer,
    pub intervals: Vec<Interval>,
    pub counts: Vec<(Millis, Counts)>,
    /// The interval that is under way.
    since: Millis,
    used: Resources,
    running_executors: u32,
    held_executors: u32,
}

pub(crate) fn same_payer(a: &Payer, b: &Payer) -> bool {
    match (a, b) {
        (Some(a), Some(b)) => a.0 == b.0 && Arc::ptr_eq(&a.1, &b.1),
        (a, b) => a.is_none() && b.is_none(),
    }
}

fn users_labels(pod: Option<&Labels>, declared: Option<&DeclaredDescription>) -> BTreeMap<String, String> {
    let all = pod.into_iter().chain(declared.map(|declared| &declared.labels)).flat_map(Labels::iter);
    let all: BTreeMap<_, _> = all.filter(|(key, _)| !MACHINE_LABELS.iter().any(|it| key.starts_with(it))).collect();
    let (mut kept, mut bytes) = (BTreeMap::new(), 0);
    for (key, value) in all {
        bytes += key.len() + value.len();
        if bytes <= MOST_LABEL_BYTES {
            kept.insert(key.to_owned(), value.to_owned());
        }
    }
    kept
}

impl SeenRun {
    fn new(kind: Kind, facts: Facts, at: Millis) -> Self {
        Self {
            kind,
            owner: None,
            app_id: "".into(),
            facts,
            closed: None,
            payer: None,
            intervals: Vec::new(),
            counts: Vec::new(),
            since: at,
            used: Resources::ZERO,
            running_executors: 0,
            held_executors: 0,
        }
    }

    fn hours_only(user: &str, name: &str, at: Millis) -> Self {
        let about = About { name: name.to_owned(), user: user.to_owned(), ..About::default() };
        Self::new(Kind::HoursOnly, Facts { about: Arc::new(about), ..Facts::default() }, at)
    }

    /// [`SeenRun::see`] must follow.
    pub fn of_run(app: &AppDescription, run: &RunDescription) -> Self {
        if app.id.is_empty() {
            return Self::hours_only(NOT_SPARK, NOT_SPARK, app.at);
        }
        let kind = if matches!(run.driver, Some(DriverState::Finished(_))) { Kind::Found } else { Kind::Watched };
        let mut seen_run = Self::new(kind, Facts { submitted: run.created, ..Facts::default() }, app.at);
        seen_run.app_id = run.labels.get(marks::SPARK_APP_SELECTOR).unwrap_or(&app.id).into();
        if let RunKey::Owner(owner) = run.key {
            seen_run.owner = Some(owner);
        }
        seen_run
    }

    /// For a SparkApplication that has no pod yet.
    pub fn of_submission(app: &AppDescription, declared: &DeclaredDescription) -> Self {
        let facts = Facts { submitted: app.at, size: declared.size.clone(), ..Facts::default() };
        let mut seen_run = Self::new(Kind::Watched, facts, app.at);
        seen_run.app_id = app.id.clone();
        seen_run.describe(app, &app.id, None, Source::SparkApplication);
        seen_run.payer = app.quota.clone();
        seen_run
    }

    /// Takes the hours and the counts of a user's runs that get no record.
    pub fn of_others(user: &str, at: Millis) -> Self {
        Self { closed: Some(at), ..Self::hours_only(user, OTHERS, at) }
    }

    pub fn carried_over() -> About {
        About { name: CARRIED_OVER.to_owned(), user: CARRIED_OVER.to_owned(), ..About::default() }
    }

    fn describe(&mut self, app: &AppDescription, name: &str, labels: Option<&Labels>, source: Source) {
        if self.kind == Kind::HoursOnly || source < self.facts.about.source {
            return;
        }
        let schedule = app.declared.as_ref().and_then(|declared| declared.schedule.as_deref());
        let about = About {
            name: name.to_owned(),
            schedule: schedule.unwrap_or_default().to_owned(),
            // A held driver that is deleted has neither its gate nor a stamp to vouch for its user.
            user: if app.user.is_empty() { self.facts.about.user.clone() } else { app.user.to_string() },
            labels: users_labels(labels, app.declared.as_ref()),
            source,
        };
        if about != *self.facts.about {
            self.facts.about = Arc::new(about);
        }
        self.facts.quota = app.quota.as_ref().map(|(name, _)| name.clone()).unwrap_or_default();
    }

    /// Intervals that begin at `unstored` or later may be joined.
    pub fn see(&mut self, app: &AppDescription, run: &RunDescription, unstored: Millis) {
        let executors = (run.running_executors, run.held_executors);
        if run.used != self.used
            || executors != (self.running_executors, self.held_executors)
            || !same_payer(&app.quota, &self.payer)
        {
            self.end_interval(app.at, unstored);
            self.used = run.used.clone();
            self.payer = app.quota.clone();
            (self.running_executors, self.held_executors) = executors;
        }
        let source = match (&app.declared, run.driver) {
            (Some(_), _) => Source::SparkApplication,
            (None, Some(_)) => Source::Driver,
            (None, None) => Source::Executor,
        };
        self.describe(app, &run.title, Some(&run.labels), source);
        if let Some(declared) = app.declared.as_ref().filter(|_| self.facts.size.executor.is_zero()) {
            grow(&mut self.facts.size, &declared.size);
        }
        grow(&mut self.facts.size, &run.size);
        self.see_progress(run, app.at);
    }

    fn see_progress(&mut self, run: &RunDescription, at: Millis) {
        let facts = &mut self.facts;
        facts.has_driver |= run.driver.is_some();
        // A release that the API server refused is no start.
        facts.started = if run.driver == Some(DriverState::Held) { None } else { facts.started.or(run.started) };
        if !facts.has_driver || facts.ended.is_some() {
            return;
        }
        (facts.outcome, facts.ended) = match run.driver {
            Some(DriverState::Held | DriverState::Running) => return,
            Some(DriverState::Terminating) => (Outcome::Killed, None),
            Some(DriverState::Finished(Some(exit))) if facts.outcome == Outcome::Unknown => {
                (if exit.has_succeeded { Outcome::Succeeded } else { Outcome::Failed }, Some(at))
            }
            _ if facts.started.is_none() => (Outcome::NeverStarted, Some(at)),
            _ => (Outcome::Killed, Some(at)),
        };
    }

    /// Bills what the run's pods used since `from` while nobody watched, as far as they still tell.
    pub fn catch_up(&mut self, app: &AppDescription, run: &RunDescription, from: Millis) {
        let mut bill = |size: &Resources, start: Millis, end: Millis| {
            let span = Span { start: start.max(from), end };
            if span.length() > 0 {
                let slot = Slot { span, hours: size.times(span.length()) };
                self.intervals.push(Interval { slot, payer: app.quota.clone(), slowed: 0 });
            }
        };
        for (since, size) in &run.charged_since {
            bill(size, *since, app.at);
        }
        if let Some(exited) = exit_time(run).map(|exited| exited.min(app.at)) {
            bill(&run.size.driver, run.started.unwrap_or(exited), exited);
            self.facts.ended = self.facts.ended.map(|ended| ended.min(exited));
        }
    }

    /// Its pods were seen to go.
    pub fn close(&mut self, at: Millis, unstored: Millis) {
        self.end_interval(at, unstored);
        let facts = &mut self.facts;
        if facts.ended.is_none() {
            facts.ended = Some(at);
            facts.outcome = match facts.started {
                None => Outcome::NeverStarted,
                Some(_) if facts.has_driver => Outcome::Killed,
                Some(_) => Outcome::Ended,
            };
        }
        self.closed = Some(at);
        self.stop();
    }

    /// Forgets what was seen from `at` on, and bills nothing more until it is described again.
    pub fn pause(&mut self, at: Millis) {
        self.end_interval(at, Millis::MAX);
        self.keep_only(Span { start: Millis::MIN, end: at });
        self.stop();
    }

    /// It was gone when the watches were back.
    pub fn close_unseen(&mut self, last_seen: Millis) {
        self.facts.ended.get_or_insert(last_seen.max(self.facts.submitted));
        self.closed = Some(last_seen);
    }

    fn stop(&mut self) {
        self.used = Resources::ZERO;
        (self.running_executors, self.held_executors) = (0, 0);
    }

    pub fn is_running(&self) -> bool {
        !self.used.is_zero()
    }

    /// Brings its intervals up to `at`.
    pub fn end_interval(&mut self, at: Millis, unstored: Millis) {
        let span = Span { start: self.since, end: at };
        self.since = self.since.max(at);
        if span.length() == 0 || self.used.is_zero() {
            return;
        }
        let (held, running) = (Millis::from(self.held_executors), Millis::from(self.running_executors));
        let interval = Interval {
            slot: Slot { span, hours: self.used.times(span.length()) },
            payer: self.payer.clone(),
            slowed: if self.facts.ended.is_none() { span.length() * held / (held + running).max(1) } else { 0 },
        };
        let has_many = self.intervals.len() > FEW_INTERVALS;
        if let Some(last) = self.intervals.last_mut()
            && has_many
            && last.slot.span.start >= unstored
            && last.slot.span.start / FEW_SECONDS == at / FEW_SECONDS
            && same_payer(&last.payer, &self.payer)
        {
            return last.join(&interval);
        }
        // Most runs have few, and a vector would make room for four.
        self.intervals.reserve_exact(usize::from(!has_many));
        self.intervals.push(interval);
    }

    pub fn note(&mut self, at: Millis, event: RunEvent, unstored: Millis) {
        let mut counts = Counts::default();
        match event {
            RunEvent::Eviction => counts.evictions = 1,
            RunEvent::OomKill => counts.oom_kills = 1,
            RunEvent::CpuSampled(cpu) => counts.cpu = cpu,
        }
        let has_many = self.counts.len() > FEW_INTERVALS;
        if let Some((since, last)) = self.counts.last_mut()
            && has_many
            && *since >= unstored
            && *since / FEW_SECONDS == at / FEW_SECONDS
        {
            return last.add(&counts);
        }
        self.counts.push((at, counts));
    }

    pub fn keep_only(&mut self, span: Span) {
        self.intervals.retain_mut(|interval| match interval.slot.part(span) {
            Some(part) => {
                interval.slowed = interval.slowed_in(span);
                interval.slot = part;
                true
            }
            None => false,
        });
        self.counts.retain(|(at, _)| span.contains(*at));
        self.intervals.shrink_to_fit();
        self.counts.shrink_to_fit();
    }

    /// Joins neighbours over longer and longer times until at most `most` are left, but none across `stored`.
    pub fn coarsen(&mut self, most: usize, stored: Millis) {
        let mut grain = FEW_SECONDS * 90;
        while self.intervals.len().max(self.counts.len()) > most && grain < crate::TOTALS_KEPT {
            let group = |time: Millis| (time < stored, time / grain);
            let quota = |interval: &Interval| interval.payer.as_ref().map(|(name, _)| name.clone());
            self.intervals.sort_by_cached_key(|it| (group(it.slot.span.start), quota(it)));
            self.intervals.dedup_by(|later, earlier| {
                let (ours, theirs) = (earlier.slot.span, later.slot.span);
                let joins = group(ours.start) == group(theirs.start)
                    && ours.end.max(theirs.end) - ours.start <= 2 * grain
                    && quota(earlier) == quota(later);
                if joins {
                    earlier.join(later);
                }
                joins
            });
            self.counts.sort_by_key(|(at, _)| *at);
            self.counts.dedup_by(|later, earlier| {
                let joins = group(earlier.0) == group(later.0);
                if joins {
                    earlier.1.add(&later.1);
                }
                joins
            });
            grain *= 2;
        }
        self.intervals.shrink_to_fit();
        self.counts.shrink_to_fit();
    }
}

/// When its driver exited, if it has. A driver that no kubelet ran took no time.
pub(crate) fn exit_time(run: &RunDescription) -> Option<Millis> {
    let Some(DriverState::Finished(Some(exit))) = run.driver else { return None };
    Some(exit.at.map_or(run.started.unwrap_or(run.created), |seconds| seconds.saturating_mul(1000)))
}
