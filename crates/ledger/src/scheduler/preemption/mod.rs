//! Plans evictions for the requests that are starved. It only reads; the scheduler carries the plan out.
//!
//! Nothing is evicted unless the request will then fit, and the request gets a claim to the room.

mod caps;
mod idle;
mod in_pool;
mod in_quota;
mod round;
mod spare;

use sparkquota_footprint::Resources;

pub(super) use caps::plan_for_cap;
use idle::IdleApps;
use round::{Granted, Round};

use super::past_evictions::PastEvictions;
use super::starvation::{Entitlement, starved};
use crate::fit::{Candidate, Fit, Kept, Patience, keeps_room_until};
use crate::model::{Claim, ClaimKind, LevelId, Millis, PodKey, QueueState, QuotaId};
use crate::order;
use crate::usage::{Line, Usage};

#[derive(Default)]
pub(super) struct Plan {
    /// Each with why.
    pub evictions: Vec<(PodKey, String)>,
    /// When another round may find more to do, though nothing changes.
    pub retry_at: Option<Millis>,
}

/// A reason for which a quota may have executors evicted.
#[derive(Clone, Copy)]
enum Need {
    InPool(Entitlement, Millis),
    InQuota(in_quota::Terms),
}

impl Need {
    /// Guarantees, then fair shares, each longest starved first; then what a quota does within itself.
    fn order(self) -> (bool, Option<(Entitlement, Millis)>) {
        match self {
            Self::InPool(entitlement, since) => (false, Some((entitlement, since))),
            Self::InQuota(_) => (true, None),
        }
    }
}

fn needs_of(fit: &Fit, state: &QueueState) -> Vec<Need> {
    let terms = fit.level().preemption();
    let due = state.starvation.overdue(&terms, fit.usage().now());
    let mut needs = Vec::new();
    for (entitlement, since) in [(Entitlement::Guarantee, due.guarantee), (Entitlement::FairShare, due.fair_share)] {
        if let Some(since) = since.filter(|_| terms.policy >= entitlement.policy()) {
            needs.push(Need::InPool(entitlement, since));
        }
    }
    needs.extend(in_quota::Terms::of(fit).map(Need::InQuota));
    needs
}

/// `states` has each quota of one tree in which something waits. Their preempting claims are brought up to date.
/// Unless a round `is_due`, only a claim that has come up short leads to evictions.
pub(super) fn plan(
    usage: &Usage,
    root: LevelId,
    states: &mut [(QuotaId, QueueState)],
    past: &PastEvictions,
    is_due: bool,
) -> Plan {
    let (mut needs, mut standing) = (Vec::new(), Vec::new());
    for (at, (id, state)) in states.iter().enumerate() {
        needs.extend(needs_of(&Fit::new(usage, *id), state).into_iter().map(|need| (need, at)));
        standing.extend(state.claims.iter().filter(|it| it.kind == ClaimKind::Preempting).map(|it| (*id, *it)));
    }
    let mut plan = Plan::default();
    let mut granted = Granted::default();
    let mut idle = IdleApps::below(usage, root);
    let may_reclaim = (!idle.is_empty() || idle.next_due().is_some()) && !states.is_empty();
    if !needs.is_empty() || !standing.is_empty() || may_reclaim {
        // Earlier evictions come first. One that was refused leaves its claim short.
        let mut round = Round::new(usage, root, past);
        standing.sort_by_key(|(_, claim)| claim.since);
        let mut is_short = false;
        for (quota, claim) in &standing {
            is_short |= !round.renew(&Fit::new(usage, *quota), claim);
        }
        if is_due || is_short {
            needs.sort_by_key(|(need, at)| (need.order(), usage.quotas()[states[*at].0].key()));
            serve(&mut round, &needs, states, &mut idle);
        } else {
            round.retry_at(usage.now());
        }
        (plan, granted) = round.finish();
    }

    for (id, state) in states {
        let since_of = |pod| standing.iter().find(|(_, old)| old.pod == pod).map_or(usage.now(), |(_, old)| old.since);
        state.claims.retain(|claim| claim.kind != ClaimKind::Preempting);
        let waited = state.claims.len();
        for (request, pods) in granted.get(id).into_iter().flatten() {
            let pod = usage.request(*request).pod.uid;
            state.claims.push(Claim { pod, kind: ClaimKind::Preempting, since: since_of(pod), pods: *pods });
        }
        if state.claims.len() == waited {
            state.starvation.app_share = None;
        }
    }
    plan
}

fn serve(round: &mut Round, needs: &[(Need, usize)], states: &mut [(QuotaId, QueueState)], idle: &mut IdleApps) {
    let usage = round.usage();
    if let Some(due) = idle.next_due() {
        round.retry_at(due);
    }
    let guarantees = needs.partition_point(|(need, _)| matches!(need, Need::InPool(Entitlement::Guarantee, _)));
    for (_, at) in &needs[..guarantees] {
        let fit = Fit::new(usage, states[*at].0);
        // Idle executors go before any that work.
        idle.serve(round, &fit, starved(&fit, Entitlement::Guarantee, round.load(fit.quota().level())));
        in_pool::serve(round, &fit, Entitlement::Guarantee);
    }

    // Only a guarantee passes a claim. For anything less, the room that is kept for other teams stays theirs.
    let kept: Vec<_> = states.iter().map(|(quota, state)| kept_for_claims(usage, *quota, state)).collect();
    for ((quota, _), kept) in states.iter().zip(&kept) {
        round.set_aside(usage.quotas()[*quota].level(), kept);
    }

    if !idle.is_empty() {
        let mut waiting: Vec<_> = states.iter().map(|(quota, _)| *quota).zip(&kept).collect();
        waiting.sort_by_key(|(quota, _)| !usage.quotas()[*quota].line().is_some_and(Line::has_boosted));
        for (quota, kept) in waiting {
            with_its_own_room(round, quota, kept, |round, fit| {
                let line = order::in_order(fit, fit.check_start(&Kept::default()).is_ok());
                idle.serve(round, fit, line.map(|(id, _)| id));
            });
        }
    }

    for &(need, at) in &needs[guarantees..] {
        let (quota, state) = &mut states[at];
        with_its_own_room(round, *quota, &kept[at], |round, fit| match need {
            Need::InPool(entitlement, _) => in_pool::serve(round, fit, entitlement),
            Need::InQuota(terms) => {
                let since = in_quota::serve(round, fit, terms);
                state.starvation.app_share = state.starvation.app_share.or(since);
            }
        });
    }
}

/// What is `kept` for a quota's own claims is not in that quota's way.
fn with_its_own_room<'a>(
    round: &mut Round<'a>,
    quota: QuotaId,
    kept: &Resources,
    serve: impl FnOnce(&mut Round<'a>, &Fit<'a>),
) {
    let fit = Fit::new(round.usage(), quota);
    round.set_aside(fit.quota().level(), &kept.times(-1));
    serve(round, &fit);
    round.set_aside(fit.quota().level(), kept);
}

/// The cost of the quota's requests that have a claim for having waited, and that room is kept for now.
fn kept_for_claims(usage: &Usage, quota: QuotaId, state: &QueueState) -> Resources {
    let (fit, mut kept) = (Fit::new(usage, quota), Resources::ZERO);
    for claim in state.claims.iter().filter(|claim| claim.kind == ClaimKind::Waited) {
        if let Some(candidate) = usage.request_for(claim.pod).map(|id| Candidate::of(usage, id))
            && let Err(obstacle) = fit.check(candidate, &Kept::default())
            && keeps_room_until(&fit, candidate, &obstacle, Patience::None).is_some()
        {
            kept += &candidate.request.cost;
        }
    }
    kept
}
