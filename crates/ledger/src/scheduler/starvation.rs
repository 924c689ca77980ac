//! Whether a quota waits for something that it is entitled to in its pool, and since when.

use sparkquota_footprint::{Amount, Resources};

use crate::fit::{Candidate, Fit, Kept, Obstacle, Scope};
use crate::model::{Hold, IDLE, Millis, Policy, RequestId, Starvation, earliest};
use crate::order;
use crate::usage::Level;

const LOOKED_AT_EVERY: Millis = 120_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Entitlement {
    Guarantee,
    FairShare,
}

impl Entitlement {
    pub fn of(self, level: &Level) -> Resources {
        match self {
            Self::Guarantee => level.guarantee().clone(),
            Self::FairShare => level.fair_share().to_resources(),
        }
    }

    /// The least policy that evicts for it.
    pub fn policy(self) -> Policy {
        match self {
            Self::Guarantee => Policy::Guarantee,
            Self::FairShare => Policy::FairShare,
        }
    }
}

/// The requests within an entitlement that only the pools above can stop. For a fair share, the quota must also be below
/// the threshold in each resource that the request needs; `has` is what it counts as having.
pub(super) fn starved<'a>(fit: &Fit<'a>, entitlement: Entitlement, has: Resources) -> impl Iterator<Item = RequestId> {
    let (level, own) = (fit.level(), fit.quota().level());
    let percent = Amount::from(level.preemption().fair_share_threshold_percent);
    order::entitled(fit, entitlement.of(level)).map(|(id, _)| id).filter(move |id| {
        let candidate = Candidate::of(fit.usage(), *id);
        let mut needed = level.fair_share().iter().filter(|(resource, _)| candidate.request.cost.get(resource) > 0);
        let is_below =
            entitlement == Entitlement::Guarantee || needed.all(|(it, share)| has.get(it) * 100 < share * percent);
        is_below
            && candidate.request.priority != IDLE
            && match fit.check(candidate, &Kept::default()) {
                Ok(()) => true,
                Err(Obstacle::NoRoom(Scope::Room(level), _)) => level != own,
                Err(_) => false,
            }
    })
}

/// Starts and stops the clocks. Returns when the next of them runs out.
pub(super) fn review(fit: &Fit, clocks: &mut Starvation) -> Option<Millis> {
    let (usage, level) = (fit.usage(), fit.level());
    let terms = level.preemption();
    let is_being_read = || {
        let mut requests = fit.quota().line().into_iter().flat_map(|line| line.all());
        requests.any(|id| usage.request(id).hold == Some(Hold::Unread))
    };
    // A request becomes entitled when the claim of one ahead lapses, and nothing else need change for that.
    let may_become_entitled = terms.is_on() && !level.guarantee().is_zero() && fit.quota().line().is_some();
    let mut next = may_become_entitled.then(|| usage.now() + LOOKED_AT_EVERY);
    for (entitlement, clock, timeout) in [
        (Entitlement::Guarantee, &mut clocks.guarantee, terms.guarantee_timeout),
        (Entitlement::FairShare, &mut clocks.fair_share, terms.fair_share_timeout),
    ] {
        if level.parent().is_some() && starved(fit, entitlement, level.load().committed.clone()).next().is_some() {
            clock.get_or_insert(usage.now());
        } else if clock.is_some() && !is_being_read() {
            // A new process must read a waiting driver's settings again, and no clock may stop for that.
            *clock = None;
        }
        next = earliest(next, clock.map(|since| since + timeout).filter(|due| *due > usage.now()));
    }
    next
}
