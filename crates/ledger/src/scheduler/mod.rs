//! What a leader decides. It is made when a term begins, and dropped when the term ends.
//!
//! Releases follow each change at once. Clocks, claims and preemption are reviewed at most once a second in each tree.

mod app_notices;
mod claims;
mod notices;
mod past_evictions;
mod preemption;
mod reservations;
mod starvation;
mod subjects;
mod time_limits;
mod writes;

use slotmap::SecondaryMap;

use app_notices::AppNotices;
use notices::Notices;
use reservations::Reservations;
use time_limits::TimeLimits;
use writes::Writes;

use crate::deadlines::Deadlines;
use crate::fit::Fit;
use crate::model::{
    Age, AppId, Effect, Kind, LevelId, Millis, Outcome, PodKey, QueueState, QuotaId, RequestId, earliest,
};
use crate::order;
use crate::usage::Usage;

const REVIEW_EVERY: Millis = 1000;
const ROUND_EVERY: Millis = 5000;
/// The most releases and reviews in one call. The webhook reads the ledger between calls, and must not wait long.
const STEPS_PER_RUN: usize = 500;

/// What is remembered of one tree between reviews.
#[derive(Clone, Copy, Default)]
struct Pacing {
    next_review: Millis,
    next_round: Millis,
    /// The youngest pod released since the last review, floors aside.
    youngest_released: Option<Age>,
}

#[derive(Default)]
pub(crate) struct Scheduler {
    admit_at: Deadlines<LevelId>,
    review_at: Deadlines<LevelId>,
    /// When each application is next looked at by itself.
    app_due: Deadlines<AppId>,
    pacing: SecondaryMap<LevelId, Pacing>,
    reservations: Reservations,
    time_limits: TimeLimits,
    writes: Writes,
    /// `None` where nobody reads events.
    notices: Option<(Notices, AppNotices)>,
    effects: Vec<Effect>,
    is_unfinished: bool,
}

impl Scheduler {
    pub fn new(usage: &mut Usage, is_quiet: bool) -> Self {
        usage.begin_leadership();
        Self { notices: (!is_quiet).then(Default::default), ..Self::default() }
    }

    /// When [`Scheduler::run`] next has something to do, if no change comes first.
    pub fn next_deadline(&self, now: Millis) -> Option<Millis> {
        let notice = self.notices.as_ref().and_then(|(waits, _)| waits.next_deadline());
        let timers =
            [self.admit_at.next(), self.review_at.next(), self.app_due.next(), self.writes.next_deadline(), notice];
        timers.into_iter().fold(self.is_unfinished.then_some(now), earliest)
    }

    pub fn run(&mut self, usage: &mut Usage) -> Vec<Effect> {
        let now = usage.now();
        self.writes.expire(usage, &mut self.effects);
        self.effects.extend(usage.take_abandoned().into_iter().map(|driver| Effect::Abandoned(Box::new(driver))));
        self.is_unfinished = true;
        for _ in 0..STEPS_PER_RUN {
            usage.assess_changes();
            while let Some(root) = usage.pop_dirty_root() {
                self.admit_at.bring_forward(root, now);
                let due = self.pacing(root).next_review.max(now);
                self.review_at.bring_forward(root, due);
            }
            if let Some(app) = usage.first_stranded() {
                self.writes.release_stranded(usage, app, &mut self.effects);
            } else if let Some(root) = self.admit_at.pop_due(now) {
                self.admit(usage, root);
            } else if let Some(app) = usage.pop_dirty_app().or_else(|| self.app_due.pop_due(now)) {
                self.review_app(usage, app);
            } else if let Some(root) = self.review_at.pop_due(now) {
                self.review(usage, root);
            } else {
                if let Some((notices, _)) = &mut self.notices {
                    notices.announce_waits(usage, &mut self.effects);
                }
                self.is_unfinished = false;
                break;
            }
        }
        usage.assess_changes();
        std::mem::take(&mut self.effects)
    }

    pub fn finish_write(&mut self, usage: &mut Usage, pod: PodKey, outcome: Outcome) {
        let quota = usage.workloads().pods().get(pod).and_then(|pod| usage.quota_of(pod.app));
        if self.writes.finish(usage, pod, outcome) == writes::Finished::EvictionRefused
            && let Some(quota) = quota
        {
            // Another victim need not wait for the next round.
            self.pacing(usage.tree().root(usage.quotas()[quota].level())).next_round = 0;
        }
    }

    fn pacing(&mut self, root: LevelId) -> &mut Pacing {
        if !self.pacing.contains_key(root) {
            self.pacing.insert(root, Pacing::default());
        }
        &mut self.pacing[root]
    }

    /// Releases one pod, if one may go. That marks the tree again.
    fn admit(&mut self, usage: &mut Usage, root: LevelId) {
        if usage.tree().get(root).is_none_or(|level| level.parent().is_some()) {
            return;
        }
        let decision = order::next_release(usage, root);
        for claimant in decision.claimants {
            claims::confirm(usage, claimant);
        }
        for lender in decision.lenders {
            claims::note_loan(usage, lender);
        }
        match decision.release {
            Some(id) => self.release(usage, root, id),
            None => self.admit_at.set(root, decision.retry_at),
        }
    }

    fn release(&mut self, usage: &mut Usage, root: LevelId, id: RequestId) {
        let request = usage.request(id);
        if request.kind != Kind::Reserved {
            let youngest = &mut self.pacing(root).youngest_released;
            *youngest = (*youngest).max(Some(request.pod_age));
        }
        if let Some((notices, _)) = &mut self.notices {
            notices.announce_release(usage, id, &mut self.effects);
        }
        claims::serve(usage, id);
        self.writes.release(usage, id, &mut self.effects);
    }

    /// What depends on one application alone.
    fn review_app(&mut self, usage: &mut Usage, app: AppId) {
        if let Some((waits, notices)) = &mut self.notices {
            waits.note_change(usage, app);
            notices.review(usage, app, &mut self.effects);
        }
        let ending = self.time_limits.review(usage, app, &mut self.effects);
        let shrinking = preemption::plan_for_cap(usage, app, self.writes.past_evictions());
        let lending = self.reservations.review(usage, app, &mut self.effects);
        self.app_due.set(app, earliest(earliest(ending, lending), shrinking.retry_at));
        for (victim, why) in shrinking.evictions {
            self.writes.evict(usage, victim, why, &mut self.effects);
        }
    }

    fn review(&mut self, usage: &mut Usage, root: LevelId) {
        if usage.tree().get(root).is_none_or(|level| level.parent().is_some()) {
            return;
        }
        let now = usage.now();
        // Shares that are about to move are no ground for a clock or an eviction. Solving them marks the tree again.
        if !usage.tree().is_solved(root) {
            return;
        }
        let pacing = *self.pacing(root);
        let mut states: Vec<(QuotaId, QueueState)> = Vec::new();
        let mut next = None;
        for id in usage.tree().subtree(root).into_iter().filter_map(|level| usage.tree()[level].quota()) {
            let fit = Fit::new(usage, id);
            let old = fit.quota().queue_state();
            if fit.quota().line().is_some() || old.has_clocks_or_claims() {
                let mut state = old.clone();
                next = earliest(next, claims::review(&fit, &mut state, pacing.youngest_released));
                next = earliest(next, starvation::review(&fit, &mut state.starvation));
                states.push((id, state));
            }
        }

        let plan = preemption::plan(usage, root, &mut states, self.writes.past_evictions(), now >= pacing.next_round);
        let next_round = if plan.evictions.is_empty() { pacing.next_round } else { now + ROUND_EVERY };
        next = earliest(next, plan.retry_at.map(|at| at.max(next_round)));
        for (victim, why) in plan.evictions {
            self.writes.evict(usage, victim, why, &mut self.effects);
        }
        for (id, state) in states {
            let terms = usage.tree()[usage.quotas()[id].level()].preemption();
            let starved = |at| state.starvation.overdue(&terms, at);
            if starved(now) != starved(pacing.next_review - REVIEW_EVERY) {
                usage.mark_report_changed(id);
            }
            usage.set_queue_state(id, state);
        }
        *self.pacing(root) = Pacing { next_review: now + REVIEW_EVERY, next_round, youngest_released: None };
        self.review_at.set(root, next.map(|at| at.max(now + REVIEW_EVERY)));
        // A timeline that was a moment old may have kept room for too long.
        self.admit_at.bring_forward(root, now);
    }
}
