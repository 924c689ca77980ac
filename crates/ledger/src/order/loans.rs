//! Backfill: the room that is kept for a waiting request is lent to one that is expected to end before it is needed.

use std::cell::OnceCell;
use std::ops::ControlFlow;

use sparkquota_footprint::Resources;

use crate::fit::{Candidate, Fit, Kept, Limit, Scope};
use crate::model::{HashMap, MAX_CLAIMS, Millis, QuotaId, RequestId, earliest};
use crate::usage::{Ending, Endings, Usage};

/// How many requests behind the kept room one decision looks at.
const MOST_TRIED: usize = 200;
/// The longest that a borrower may be expected to run, and that borrowers alone may keep the lender waiting.
const LONGEST_LOAN: Millis = 12 * 3_600_000;
/// Below that, they may do so for this multiple of what it had waited before the first loan.
const WAITS_LENT_FOR: Millis = 3;
/// While what is known of a large tree is a moment old.
const TRIED_AGAIN_AFTER: Millis = 250;

/// A request for which room is kept.
struct Lender<'a> {
    quota: QuotaId,
    id: RequestId,
    /// What is kept for it, in each limit.
    needs: Vec<(Scope<'a>, Resources)>,
    /// Worked out when somebody first asks. The inner `None` is that it lends nothing.
    plan: OnceCell<Option<Plan>>,
}

impl Lender<'_> {
    /// A plan that missed the last borrower, or counted one that has gone, would lend what is not to spare.
    fn knows_all_in_its_way(&self, usage: &Usage) -> bool {
        let fit = Fit::new(usage, self.quota);
        self.needs.iter().all(|(scope, _)| usage.current_endings(scope.level(&fit)).is_some())
    }
}

struct Plan {
    /// When enough is expected to have ended for it to fit.
    needed_at: Millis,
    /// When any of those outlives its run time, the plan may change.
    next_end: Option<Millis>,
    /// For each of its needs, the part that is sure to have come free by then.
    freed: Vec<Resources>,
}

#[derive(Default)]
pub(super) struct Loans<'a> {
    lenders: Vec<Lender<'a>>,
    /// Each lender that has room kept in a limit, with that limit's place among its needs.
    by_scope: HashMap<Scope<'a>, Vec<(usize, usize)>>,
    tried: usize,
    has_lent: bool,
    /// When somebody who was refused should be tried again.
    review_at: Option<Millis>,
}

impl<'a> Loans<'a> {
    pub fn add_lender(&mut self, fit: &Fit, id: RequestId, needs: Vec<(Scope<'a>, Resources)>) {
        for (at, (scope, _)) in needs.iter().enumerate() {
            self.by_scope.entry(*scope).or_default().push((self.lenders.len(), at));
        }
        self.lenders.push(Lender { quota: fit.id(), id, needs, plan: OnceCell::new() });
    }

    pub fn are_on_offer(&self) -> bool {
        !self.lenders.is_empty() && self.tried < MOST_TRIED
    }

    pub fn count_try(&mut self) {
        self.tried += usize::from(!self.lenders.is_empty());
    }

    pub fn review_at(&self) -> Option<Millis> {
        self.review_at
    }

    /// Those whose room the last borrower may have taken.
    pub fn lenders(&self) -> Vec<RequestId> {
        let lends = |lender: &&Lender| self.has_lent && lender.plan.get().is_some_and(Option::is_some);
        self.lenders.iter().filter(lends).map(|lender| lender.id).collect()
    }

    /// Loans must be on offer, and the candidate must fit but for what is `kept`.
    pub fn may_borrow(&mut self, fit: &Fit<'a>, candidate: Candidate<'a>, kept: &Kept<'a>) -> bool {
        let usage = fit.usage();
        let Some(end) = expected_end(usage, candidate) else { return false };
        let mut scopes = vec![Scope::Floors(fit.quota().level())];
        let _: ControlFlow<()> = fit.each_limit(candidate, kept, |limit| {
            scopes.push(limit.scope);
            ControlFlow::Continue(())
        });

        let mut not_lent = Kept::default();
        for scope in scopes {
            not_lent.add(scope, kept.room(scope).unwrap_or(&Resources::ZERO), kept.places(scope));
            let (room, places) = self.offer(usage, scope, end);
            not_lent.add(scope, &room.times(-1), -places);
        }
        self.has_lent = fit.check(candidate, &not_lent).is_ok();
        self.has_lent
    }

    /// The part of what is kept in one limit that a borrower may have until `end`: room, and places.
    fn offer(&mut self, usage: &Usage, scope: Scope<'a>, end: Millis) -> (Resources, i64) {
        let (mut room, mut places) = (Resources::ZERO, 0);
        for (lender, at) in self.by_scope.get(&scope).into_iter().flatten() {
            let lender = &self.lenders[*lender];
            if lender.plan.get().is_none() && !lender.knows_all_in_its_way(usage) {
                self.review_at = earliest(self.review_at, Some(usage.now() + TRIED_AGAIN_AFTER));
                continue;
            }
            let Some(plan) = lender.plan.get_or_init(|| Plan::of(usage, lender)) else { continue };
            self.review_at = earliest(self.review_at, plan.next_end);
            if end <= plan.needed_at.min(usage.now() + LONGEST_LOAN) {
                room += &lender.needs[*at].1;
                places += i64::from(Candidate::of(usage, lender.id).is_start());
            } else {
                // It will still be there, so it may have only what the lender gets from others by then.
                room += &plan.freed[*at];
            }
        }
        (room, places)
    }
}

/// `None` if nothing says when it would give the room back.
fn expected_end(usage: &Usage, candidate: Candidate) -> Option<Millis> {
    let (run_time, now) = (usage.estimate(candidate.app)?.run_time, usage.now());
    match usage.ending(candidate.app).filter(|_| !candidate.is_start()) {
        Some(running) if running.is_overdue(now) => None,
        Some(running) => Some(running.expected_end(now)),
        None => Some(now + run_time),
    }
}

impl Plan {
    fn of(usage: &Usage, lender: &Lender) -> Option<Self> {
        let (fit, now) = (Fit::new(usage, lender.quota), usage.now());
        let candidate = Candidate::of(usage, lender.id);
        let since = lending_since(&fit, candidate)?;
        let (mut needed_at, mut are_older_jobs_in_the_way) = (now, false);
        let is_known = fit.each_limit(candidate, &Kept::default(), |limit| {
            if lender.needs.iter().any(|(scope, _)| *scope == limit.scope) && limit.lack(&Kept::default()).is_some() {
                let endings = usage.endings(limit.scope.level(&fit));
                let Some(fits_at) = first_fit(&limit, &endings, now) else { return ControlFlow::Break(()) };
                needed_at = needed_at.max(fits_at);
                are_older_jobs_in_the_way |= lacks_without(&limit, endings.iter().filter(|it| it.started >= since));
            }
            ControlFlow::Continue(())
        });
        // Estimates that are too short could follow each other for good. So lending has an end, once only those
        // that came after the first loan are in its way.
        let lends_until = since + (WAITS_LENT_FOR * (since - candidate.request.since())).min(LONGEST_LOAN);
        if is_known.is_break() || needed_at <= now || (now >= lends_until && !are_older_jobs_in_the_way) {
            return None;
        }

        let (mut freed, mut next_end) = (Vec::new(), None);
        for (scope, need) in &lender.needs {
            let mut sum = Resources::ZERO;
            for ending in usage.endings(scope.level(&fit)).iter().take_while(|it| it.expected_end(now) <= needed_at) {
                sum += scope.freed_by(ending);
                next_end = earliest(next_end, Some(ending.expected_end(now)).filter(|end| *end > now));
            }
            freed.push(if matches!(scope, Scope::Floors(_)) { Resources::ZERO } else { sum.min(need) });
        }
        Some(Self { needed_at, next_end, freed })
    }
}

/// `None` if the status has no room to keep that time.
fn lending_since(fit: &Fit, lender: Candidate) -> Option<Millis> {
    let state = fit.quota().queue_state();
    let from_now = (state.lending.len() < MAX_CLAIMS).then(|| fit.usage().now() / 1000 * 1000);
    state.lending_since(lender.request.pod.uid).or(from_now)
}

fn lacks_without<'e>(limit: &Limit, gone: impl Iterator<Item = &'e Ending>) -> bool {
    let taken = gone.fold(limit.taken.clone(), |taken, ending| taken.beyond(limit.scope.freed_by(ending)));
    limit.lack_beside(&taken).is_some()
}

/// `None` if it would not fit even once all had ended.
fn first_fit(limit: &Limit, endings: &Endings, now: Millis) -> Option<Millis> {
    let mut taken = limit.taken.clone();
    for ending in endings.iter() {
        taken = taken.beyond(limit.scope.freed_by(ending));
        if limit.lack_beside(&taken).is_none() {
            return Some(ending.expected_end(now));
        }
    }
    None
}
