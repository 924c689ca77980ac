//! Tells each application that it waits, and again when that has changed enough to matter.

use std::collections::BTreeMap;
use std::hash::Hash;

use slotmap::SecondaryMap;

use super::subjects::{News, notify};
use crate::deadlines::Deadlines;
use crate::fit::Fit;
use crate::model::{AppId, Effect, Hold, Kind, Mark, Millis, QuotaId, Reason, RequestId, earliest};
use crate::report::{Forecast, Wait};
use crate::usage::Usage;
use crate::{order, report};

/// A pod released sooner than this has not waited. Creation times are whole seconds, so it is one to two seconds.
const NOTICEABLE: Millis = 2000;
/// Keeps one flooded queue from filling the event writer with its notices.
const EACH_SECOND: usize = 50;
/// The API server keeps an event for an hour.
const REPEATED_AFTER: Millis = 45 * 60_000;
/// How soon a line that has moved is reviewed. A driver is labelled only then, so a short wait costs no write.
const REVIEWED_AFTER: Millis = 10_000;

/// What kind of wait it is. Another kind is told at once.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Case {
    started: bool,
    hold: Option<HoldKind>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum HoldKind {
    Hopeless,
    /// With a checksum of its message and its end.
    Paused(u32),
    Capped,
}

#[derive(Clone, Copy)]
struct Told {
    case: Case,
    is_warning: bool,
    stage: Stage,
    /// The reason in its driver's label.
    label: Option<Reason>,
}

/// How far a wait has come. It is told again each time that its place halves, and before the last event expires.
#[derive(Clone, Copy, Hash)]
struct Stage {
    /// Only for a start. A started application's place moves with each executor.
    place_log2: u32,
    repeats: Millis,
}

impl Stage {
    fn of(usage: &Usage, id: RequestId, place: usize) -> Self {
        let request = usage.request(id);
        let place_log2 = if request.kind == Kind::Start { place.max(1).ilog2() } else { 0 };
        Self { place_log2, repeats: (usage.now() - request.app_age.created_at()).max(0) / REPEATED_AFTER }
    }

    fn is_past(self, told: Self) -> bool {
        self.place_log2 < told.place_log2 || self.repeats > told.repeats
    }
}

#[derive(Default)]
pub(super) struct Notices {
    told: SecondaryMap<AppId, Told>,
    due: Deadlines<AppId>,
    lines_due: Deadlines<QuotaId>,
    /// Notices go out together, since finding the places in a line takes as long for one as for all.
    next_batch: Millis,
}

fn pause_checksum(usage: &Usage, quota: QuotaId) -> u32 {
    let (tree, mut checksum) = (usage.tree(), crc32fast::Hasher::new());
    let pause = tree[usage.quotas()[quota].level()].paused_by().and_then(|level| tree[level].own().pause.as_ref());
    pause.map(|pause| (&pause.message, pause.until)).hash(&mut checksum);
    checksum.finalize()
}

/// The request to tell of: one that waiting will not help, or else the most urgent.
fn subject(usage: &Usage, app: AppId) -> Option<(RequestId, Case)> {
    let quota = usage.quota_of(app)?;
    let requests = &usage.entry(app).account.requests;
    let kind_of = |hold: &Option<Hold>| match hold.as_ref()? {
        Hold::TooLarge(_) | Hold::TooManyResources | Hold::ReleaseRefused => Some(HoldKind::Hopeless),
        Hold::Paused => Some(HoldKind::Paused(pause_checksum(usage, quota))),
        Hold::Capped => Some(HoldKind::Capped),
        Hold::Unread | Hold::Sizing | Hold::OtherGate => None,
    };
    let index = requests.iter().position(|it| kind_of(&it.hold) == Some(HoldKind::Hopeless)).unwrap_or(0);
    let request = requests.get(index)?;
    Some((RequestId { app, index }, Case { started: request.kind != Kind::Start, hold: kind_of(&request.hold) }))
}

/// Whether a spark-submit may be printing this pod's labels.
fn is_bare_driver(usage: &Usage, id: RequestId) -> bool {
    let pod = usage.request(id).pod;
    usage.workloads()[id.app].declared().is_none() && usage.workloads().pods()[pod].shape().settings.is_some()
}

impl Notices {
    pub fn next_deadline(&self) -> Option<Millis> {
        earliest(self.due.next(), self.lines_due.next()).map(|due| due.max(self.next_batch))
    }

    /// Something in the quota has changed, and places in its line may have.
    pub fn note_change(&mut self, usage: &Usage, app: AppId) {
        if let Some(quota) = usage.quota_of(app).filter(|quota| usage.quotas()[*quota].line().is_some()) {
            self.lines_due.bring_forward(quota, usage.now() + REVIEWED_AFTER);
        }
    }

    pub fn announce_waits(&mut self, usage: &mut Usage, effects: &mut Vec<Effect>) {
        while let Some(app) = usage.pop_dirty_request() {
            let Some((id, case)) = subject(usage, app) else { continue };
            // Whether a minimum is too large depends on others, so it is looked at in full.
            let request = usage.request(id);
            if self.told.get(app).is_none_or(|told| told.case != case) || request.kind == Kind::Minimum {
                self.due.set(app, Some(request.since() + NOTICEABLE));
            }
        }
        let now = usage.now();
        if self.next_deadline().is_none_or(|due| now < due) {
            return;
        }
        self.next_batch = now + 1000;
        let mut by_quota: BTreeMap<QuotaId, Vec<AppId>> = BTreeMap::new();
        while let Some(app) = self.due.pop_due(now) {
            let Some(quota) = subject(usage, app).and(usage.quota_of(app)) else { continue };
            let batch = by_quota.entry(quota).or_default();
            if batch.len() < EACH_SECOND {
                batch.push(app);
            } else {
                self.due.set(app, Some(self.next_batch));
            }
        }
        for (quota, apps) in by_quota {
            let fit = Fit::new(usage, quota);
            let line = order::places(&fit);
            let due = line.iter().map(|request| request.app).zip(1..).filter(|(app, _)| apps.contains(app)).collect();
            self.announce_in(&fit, &line, due, effects);
        }
        while let Some(quota) = self.lines_due.pop_due(now) {
            if usage.quotas().contains(quota) {
                self.review_line(&Fit::new(usage, quota), effects);
            }
        }
    }

    /// Brings up to date what the applications in one line were told.
    fn review_line(&mut self, fit: &Fit, effects: &mut Vec<Effect>) {
        let (usage, now) = (fit.usage(), fit.usage().now());
        let (line, mut outdated, mut next) = (order::places(fit), Vec::new(), None);
        for (app, place) in line.iter().map(|request| request.app).zip(1..) {
            let (Some(told), Some((id, _))) = (self.told.get(app), subject(usage, app)) else { continue };
            let (stage, request) = (Stage::of(usage, id, place), usage.request(id));
            next = earliest(next, Some(request.app_age.created_at() + (stage.repeats + 1) * REPEATED_AFTER));
            let lacks_its_label = told.label.is_none() && is_bare_driver(usage, id);
            let is_label_due = now >= request.since() + REVIEWED_AFTER;
            if lacks_its_label && !is_label_due {
                next = earliest(next, Some(now + REVIEWED_AFTER));
            }
            if stage.is_past(told.stage) || (lacks_its_label && is_label_due) {
                outdated.push((app, place));
            }
        }
        if outdated.len() > EACH_SECOND {
            outdated.truncate(EACH_SECOND);
            next = Some(self.next_batch);
        }
        self.announce_in(fit, &line, outdated, effects);
        self.lines_due.set(fit.id(), next);
    }

    /// `due` has each application with its place in the line.
    fn announce_in(&mut self, fit: &Fit, line: &[RequestId], due: Vec<(AppId, usize)>, effects: &mut Vec<Effect>) {
        if due.is_empty() {
            return;
        }
        let forecast = Forecast::of(fit, line);
        for (app, place) in due {
            self.announce_wait(fit, app, place, &forecast, effects);
        }
    }

    fn announce_wait(&mut self, fit: &Fit, app: AppId, place: usize, forecast: &Forecast, effects: &mut Vec<Effect>) {
        let usage = fit.usage();
        let Some((id, case)) = subject(usage, app) else { return };
        let Some(wait) = report::wait_of(fit, id, place, forecast).filter(|wait| wait.reason != Reason::Sizing) else {
            return;
        };
        let (is_warning, stage) = (wait.reason.needs_attention(), Stage::of(usage, id, place));
        let old = self.told.get(app).copied();
        let mut new = Told { case, is_warning, stage, label: old.and_then(|old| old.label) };
        match old {
            Some(old) if (old.case, old.is_warning) == (case, is_warning) && !stage.is_past(old.stage) => {
                new.stage = old.stage;
            }
            _ => tell_wait(usage, id, &wait, (case, stage), effects),
        }
        if new.label != Some(wait.reason) && is_bare_driver(usage, id) && usage.now() >= wait.since + REVIEWED_AFTER {
            new.label = Some(wait.reason);
            effects.push(label(fit, id, wait.reason));
        }
        self.told.insert(app, new);
    }

    pub fn announce_release(&mut self, usage: &Usage, id: RequestId, effects: &mut Vec<Effect>) {
        let request = usage.request(id);
        if request.kind == Kind::Start && self.told.remove(id.app).is_some_and(|told| !told.case.started) {
            let message = format!("Started after waiting {} s.", (usage.now() - request.since()) / 1000);
            notify(
                usage,
                id.app,
                request.pod,
                News { reason: "Released", warning: false, message, occasion: () },
                effects,
            );
        }
    }
}

fn tell_wait(usage: &Usage, id: RequestId, wait: &Wait, occasion: (Case, Stage), effects: &mut Vec<Effect>) {
    let Some(lead) = usage.workloads().run_of(usage.request(id).pod).and_then(|run| run.lead()) else { return };
    let warning = wait.reason.needs_attention();
    let reason = match wait.started {
        _ if warning => wait.reason.name(),
        true => "ExecutorsWaiting",
        false => "Waiting",
    };
    let outlook = wait.outlook().map(|outlook| format!(" {outlook}")).unwrap_or_default();
    notify(
        usage,
        id.app,
        lead,
        News { reason, warning, message: format!("Waiting: {wait}{outlook}"), occasion },
        effects,
    );
}

fn label(fit: &Fit, id: RequestId, reason: Reason) -> Effect {
    let (workloads, request) = (fit.usage().workloads(), fit.usage().request(id));
    let footprint = workloads.run_of(request.pod).and_then(|run| run.inquiry().footprint()).cloned();
    let mark =
        Mark::Waiting { reason, quota: fit.quota().key().name.clone(), order: request.pod_age.version, footprint };
    Effect::Mark(Box::new((workloads.pod_ref(request.pod), mark)))
}
