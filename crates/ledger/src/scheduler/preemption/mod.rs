//! Plans evictions for the requests that are starved. It only reads; the scheduler carries the plan out.
//!
//! Nothing is evicted unless the request will then fit, and the request gets a claim to the room.

mod in_pool;
mod in_quota;
mod round;
mod spare;

use sparkquota_footprint::Resources;

use round::Round;

use super::starvation::Entitlement;
use super::writes::Refusals;
use crate::fit::{Candidate, Fit, Kept, Patience, keeps_room_until};
use crate::model::{Claim, Ground, LevelId, Millis, PodKey, QueueState, QuotaId};
use crate::usage::Usage;

#[derive(Default)]
pub(super) struct Plan {
    /// Each with why.
    pub evictions: Vec<(PodKey, String)>,
    /// When another round may find more to do, though nothing changes.
    pub retry_at: Option<Millis>,
}

/// `states` has each quota of one tree in which something waits. Their preempting claims are brought up to date.
pub(super) fn plan(
    usage: &Usage,
    root: LevelId,
    states: &mut [(QuotaId, QueueState)],
    refusals: &Refusals,
    is_due: bool,
) -> Plan {
    let mut starved = Vec::new();
    let mut with_own_terms = Vec::new();
    let mut standing = Vec::new();
    for (at, (id, state)) in states.iter().enumerate() {
        let fit = Fit::new(usage, *id);
        let terms = fit.level().preemption();
        let due = state.starvation.overdue(&terms, usage.now());
        for (entitlement, since) in [(Entitlement::Guarantee, due.guarantee), (Entitlement::FairShare, due.fair_share)]
        {
            if let Some(since) = since.filter(|_| terms.policy >= entitlement.policy()) {
                starved.push((entitlement, since, fit.quota().key(), *id));
            }
        }
        with_own_terms.extend(in_quota::Terms::of(&fit).map(|terms| (fit.quota().key(), at, terms)));
        standing.extend(state.claims.iter().filter(|it| it.ground == Ground::Preempting).map(|it| (*id, *it)));
    }
    if starved.is_empty() && with_own_terms.is_empty() && standing.is_empty() {
        for (_, state) in states {
            state.starvation.app_share = None;
        }
        return Plan::default();
    }

    // Earlier evictions come first. One that was refused leaves its claim short, and that is planned anew at once.
    let mut round = Round::new(usage, root, refusals);
    standing.sort_by_key(|(_, claim)| claim.since);
    let mut is_short = false;
    for (quota, claim) in &standing {
        is_short |= !round.renew(&Fit::new(usage, *quota), claim);
    }
    let mut served_within = Vec::new();
    if is_due || is_short {
        starved.sort_unstable();
        for (entitlement, _, _, quota) in starved {
            in_pool::serve(&mut round, &Fit::new(usage, quota), entitlement);
        }
        with_own_terms.sort_unstable_by_key(|(key, ..)| *key);
        // Pool room that is kept for another team's claim is not a quota's to hand out among its own.
        for (quota, state) in states.iter() {
            round.set_aside(usage.quotas()[*quota].level(), &kept_for_claims(usage, *quota, state));
        }
        for (_, at, terms) in with_own_terms {
            let (quota, state) = &states[at];
            let (fit, own) = (Fit::new(usage, *quota), kept_for_claims(usage, *quota, state));
            round.set_aside(fit.quota().level(), &own.times(-1));
            served_within.extend(in_quota::serve(&mut round, &fit, terms).map(|since| (*quota, since)));
            round.set_aside(fit.quota().level(), &own);
        }
    } else {
        round.retry_at(usage.now());
    }

    let (plan, granted) = round.finish();
    for (id, state) in states {
        let since_of = |pod| standing.iter().find(|(_, old)| old.pod == pod).map_or(usage.now(), |(_, old)| old.since);
        state.claims.retain(|claim| claim.ground != Ground::Preempting);
        let waited = state.claims.len();
        for (request, pods) in granted.iter().filter(|(request, _)| usage.quota_of(request.app) == Some(*id)) {
            let pod = usage.request(*request).pod.uid;
            state.claims.push(Claim { pod, ground: Ground::Preempting, since: since_of(pod), pods: *pods });
        }
        let clock = &mut state.starvation.app_share;
        match served_within.iter().find(|(quota, _)| quota == id) {
            Some((_, since)) => drop(clock.get_or_insert(*since)),
            None if state.claims.len() == waited => *clock = None,
            None => {}
        }
    }
    plan
}

/// The cost of the quota's requests that have a claim for having waited, and that room is kept for now.
fn kept_for_claims(usage: &Usage, quota: QuotaId, state: &QueueState) -> Resources {
    let (fit, mut kept) = (Fit::new(usage, quota), Resources::ZERO);
    for claim in state.claims.iter().filter(|claim| claim.ground == Ground::Waited) {
        if let Some(candidate) = usage.request_for(claim.pod).map(|id| Candidate::of(usage, id))
            && let Err(obstacle) = fit.check(candidate, &Kept::default())
            && keeps_room_until(&fit, candidate, &obstacle, Patience::None).is_some()
        {
            kept += &candidate.request.cost;
        }
    }
    kept
}
