//! `perUser.minimumPercent`, YARN's elastic limit. A user who has reached it goes after all who have not, so it binds
//! only while others wait, and never leaves room idle.

use sparkquota_footprint::{Amount, Limits, Resources};

use crate::fit::{Candidate, Fit};
use crate::model::{HashMap, Lack, WEIGHT_ONE};
use crate::usage::{Quota, Sibling, water_fill};

pub(crate) struct UserLimits<'a> {
    quota: &'a Quota,
    limits: HashMap<&'a str, Limits>,
}

impl<'a> UserLimits<'a> {
    /// Each user may have the larger of an equal part and the minimum, both by weight. What one user has no use for is
    /// divided among the others. `None` if the quota sets no minimum.
    pub fn of(fit: &Fit<'a>) -> Option<Self> {
        let quota = fit.quota();
        let percent = Amount::from(quota.rules().per_user.minimum_percent?);
        let users: Vec<_> = quota.users().collect();
        let mut limits = vec![Limits::NONE; users.len()];
        for (resource, total) in fit.reach().iter() {
            let mut siblings = Vec::with_capacity(users.len());
            for (_, user) in &users {
                let demand = user.committed.get(resource).saturating_add(user.waiting.get(resource));
                siblings.push(Sibling { weight: user.terms.weight.into(), min: 0, max: demand.min(total) });
            }
            for ((limit, sibling), part) in limits.iter_mut().zip(&siblings).zip(water_fill(total, &siblings)) {
                let minimum = total * percent * sibling.weight / (100 * Amount::from(WEIGHT_ONE));
                limit.set(resource, part.max(minimum).min(total));
            }
        }
        Some(Self { quota, limits: users.into_iter().map(|(name, _)| name).zip(limits).collect() })
    }

    fn limit(&self, user: &str) -> Option<&Limits> {
        self.limits.get(user)
    }

    /// `None` if the request is within its user's limit.
    pub fn excess(&self, candidate: Candidate) -> Option<Lack> {
        self.excess_beside(candidate, &self.quota.user(candidate.user)?.committed)
    }

    /// The same, for a user who has this much. A user's first application is always within the limit.
    pub fn excess_beside(&self, candidate: Candidate, has: &Resources) -> Option<Lack> {
        if has.is_zero() {
            return None;
        }
        Lack::of(&candidate.request.cost, has, self.limit(candidate.user)?)
    }

    pub fn is_passed(&self, user: &str, has: &Resources) -> bool {
        self.limit(user).is_some_and(|limit| !limit.fits(has))
    }
}
