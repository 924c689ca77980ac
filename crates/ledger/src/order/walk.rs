//! Goes through the requests of a whole tree in their order of precedence.

use std::ops::ControlFlow;

use sparkquota_footprint::Resource;

use super::in_quota::{boosted, claimants, entitled, in_order};
use super::loans::Loans;
use crate::fit::{Candidate, Fit, Kept, Obstacle, Patience, Scope, keeps_room_until};
use crate::model::{ClaimKind, Hold, Kind, Lack, LevelId, MAX_CLAIMS, Millis, Precedence, RequestId, earliest};
use crate::usage::Usage;

/// spark-submit creates the ConfigMap up to 1.3 s after the driver, whose creation time is rounded down to a second.
const SIZED_WITHIN: Millis = 3000;

#[derive(Default)]
pub(crate) struct Decision {
    pub release: Option<RequestId>,
    /// The requests whose kept room has just stopped another that would fit.
    pub claimants: Vec<RequestId>,
    /// Those whose kept room the release borrows.
    pub lenders: Vec<RequestId>,
    /// When the first of those claims lapses, or may lend what it did not.
    pub retry_at: Option<Millis>,
}

/// The next request to release in a tree, if any may go.
pub(crate) fn next_release(usage: &Usage, root: LevelId) -> Decision {
    let mut walk = Walk::new(usage, None);
    let release = match walk.tree(root) {
        ControlFlow::Break(Stop::At(id)) => Some(id),
        _ => None,
    };
    if !walk.has_held_back {
        return Decision { release, ..Decision::default() };
    }
    Decision {
        release,
        claimants: walk.claimants,
        lenders: walk.loans.lenders(),
        retry_at: earliest(walk.lapse, walk.loans.review_at()),
    }
}

/// What stops a request once those ahead of it have kept their room, beside `kept`.
pub(crate) fn obstacle_among_claims<'a>(fit: &Fit<'a>, id: RequestId, kept: Kept<'a>) -> Option<Obstacle<'a>> {
    let usage = fit.usage();
    let mut walk = Walk::new(usage, Some((fit, id)));
    walk.kept = kept;
    let _ = walk.tree(usage.tree().root(fit.quota().level()));
    walk.check(fit, Candidate::of(usage, id)).err()
}

enum Stop {
    At(RequestId),
    /// Nothing further on can go.
    Here,
}

type Flow = ControlFlow<Stop>;

struct Walk<'a, 'f> {
    usage: &'a Usage,
    /// The request to explain. Without one, the walk stops at the first that fits.
    target: Option<(&'f Fit<'a>, RequestId)>,
    /// The step of [`Walk::tree`] that it is in.
    precedence: Precedence,
    kept: Kept<'a>,
    loans: Loans<'a>,
    claimants: Vec<RequestId>,
    /// What those lack. Only the first in line for a resource keeps room; more would only leave other resources idle.
    claimed: Vec<(Scope<'a>, Resource)>,
    /// The starts for which room is kept until their size is known.
    being_sized: Vec<RequestId>,
    lapse: Option<Millis>,
    has_held_back: bool,
}

impl<'a, 'f> Walk<'a, 'f> {
    fn new(usage: &'a Usage, target: Option<(&'f Fit<'a>, RequestId)>) -> Self {
        let (claimants, claimed, being_sized) = (Vec::new(), Vec::new(), Vec::new());
        Self {
            usage,
            target,
            precedence: Precedence::Reserved,
            kept: Kept::default(),
            loans: Loans::default(),
            claimants,
            claimed,
            being_sized,
            lapse: None,
            has_held_back: false,
        }
    }

    /// The order of precedence. docs/scheduling.md has the same as a table.
    fn tree(&mut self, root: LevelId) -> Flow {
        for precedence in Precedence::IN_ORDER {
            self.precedence = precedence;
            match precedence {
                Precedence::Reserved => self.quotas(root, precedence, Self::reserved)?,
                Precedence::Preempting => self.quotas(root, precedence, Self::preempting)?,
                Precedence::WithinGuarantee => self.quotas(root, precedence, Self::within_guarantee)?,
                Precedence::Minimum => self.quotas(root, precedence, Self::minimum)?,
                Precedence::Boosted => self.quotas(root, precedence, Self::boosted)?,
                Precedence::Claimant => self.quotas(root, precedence, Self::with_a_claim)?,
                Precedence::ByShare => self.by_share(root)?,
            }
        }
        Flow::Continue(())
    }

    fn quotas(&mut self, root: LevelId, precedence: Precedence, visit: fn(&mut Self, &Fit<'a>) -> Flow) -> Flow {
        let usage = self.usage;
        // A quota that stands alone has no neighbours to be listed among.
        let alone = usage.tree()[root].quota();
        let listed = usage.listed(root, precedence).filter_map(|level| usage.tree()[level].quota());
        for quota in alone.into_iter().chain(listed) {
            if self.is_exhausted(root) {
                return Flow::Break(Stop::Here);
            }
            visit(self, &Fit::new(usage, quota))?;
        }
        Flow::Continue(())
    }

    fn reserved(&mut self, fit: &Fit<'a>) -> Flow {
        for id in fit.quota().line().into_iter().flat_map(|line| line.reserved()) {
            self.consider(fit, id, Patience::None)?;
        }
        Flow::Continue(())
    }

    /// The room that evictions free is kept at every level, and for as long as they take.
    fn preempting(&mut self, fit: &Fit<'a>) -> Flow {
        for id in claimants(fit, ClaimKind::Preempting) {
            if let Some(obstacle) = self.try_release(fit, id)?
                && let Obstacle::NoRoom(scope, lack) = obstacle
            {
                self.claim(fit, id, None, (scope, lack.resource))?;
            }
        }
        Flow::Continue(())
    }

    fn within_guarantee(&mut self, fit: &Fit<'a>) -> Flow {
        if fit.level().parent().is_some() {
            for (id, patience) in entitled(fit, fit.level().guarantee().clone()) {
                self.consider(fit, id, patience)?;
            }
        }
        Flow::Continue(())
    }

    fn minimum(&mut self, fit: &Fit<'a>) -> Flow {
        for id in fit.quota().line().into_iter().flat_map(|line| line.minimum()) {
            self.consider(fit, id, Patience::None)?;
        }
        Flow::Continue(())
    }

    fn boosted(&mut self, fit: &Fit<'a>) -> Flow {
        for id in boosted(fit) {
            self.consider(fit, id, Patience::None)?;
        }
        for entry in fit.quota().apps_with_coming_executors().map(|app| self.usage.entry(app)) {
            let Some(coming) = &entry.account.coming else { continue };
            let until = coming.since + fit.quota().rules().start_timeout;
            if self.usage.now() < until {
                self.kept.add(Scope::User(fit.id(), &entry.user), &coming.size, 0);
                for level in self.usage.tree().path(fit.quota().level()) {
                    self.kept.add(Scope::Room(level), &coming.size, 0);
                }
                self.lapse = earliest(self.lapse, Some(until));
            }
        }
        Flow::Continue(())
    }

    /// A higher priority passes a claim of its own quota. Beyond the quota's fair share it gains no place in the pool
    /// from that, and the claimant waits behind it.
    fn with_a_claim(&mut self, fit: &Fit<'a>) -> Flow {
        if fit.level().parent().is_none() {
            return Flow::Continue(());
        }
        let mut left = claimants(fit, ClaimKind::Waited).collect::<Vec<_>>();
        let fair_share = fit.level().fair_share().to_resources();
        let unused = self.usage.tree().unused(fit.quota().level(), &fair_share).unwrap_or_default();
        for (id, patience) in in_order(fit, true) {
            let candidate = Candidate::of(self.usage, id);
            if left.is_empty() {
                break;
            } else if left.contains(&id) || unused.fits(&candidate.request.cost) {
                left.retain(|claimant| *claimant != id);
                self.consider(fit, id, patience)?;
            } else if fit.check(candidate, &self.kept).is_ok() {
                break;
            }
        }
        Flow::Continue(())
    }

    fn by_share(&mut self, level: LevelId) -> Flow {
        let usage = self.usage;
        let Some(quota) = usage.tree()[level].quota() else {
            for member in usage.listed(level, Precedence::ByShare) {
                if self.is_exhausted(level) {
                    break;
                }
                self.by_share(member)?;
            }
            return Flow::Continue(());
        };
        let fit = Fit::new(usage, quota);
        if self.is_exhausted(level) {
            return Flow::Continue(());
        }
        let nothing = Kept::default();
        let may_start = fit.check_start(if self.loans.are_on_offer() { &nothing } else { &self.kept }).is_ok();
        for (id, patience) in in_order(&fit, may_start) {
            self.consider(&fit, id, patience)?;
            if self.has_held_back && usage.tree().path(level).any(|level| self.is_exhausted(level)) {
                break;
            }
        }
        Flow::Continue(())
    }

    /// Whether not even the smallest request below a level fits there. It only saves work.
    fn is_exhausted(&self, id: LevelId) -> bool {
        let Some(smallest) = self.usage.smallest(id) else { return true };
        let level = &self.usage.tree()[id];
        let taken = || match self.loans.are_on_offer() {
            true => level.load().committed.clone(),
            false => self.kept.on_top_of(Scope::Room(id), &level.load().committed),
        };
        self.target.is_none() && self.has_held_back && Lack::of(&smallest.cost, &taken(), &level.own().hard).is_some()
    }

    fn consider(&mut self, fit: &Fit<'a>, id: RequestId, patience: Patience) -> Flow {
        let Some(obstacle) = self.try_release(fit, id)? else { return Flow::Continue(()) };
        if let Obstacle::NoRoom(scope, lack) = &obstacle
            && !self.claimed.iter().any(|(claimed, resource)| claimed == scope && *resource == lack.resource)
            && let Some(until) = keeps_room_until(fit, Candidate::of(self.usage, id), &obstacle, patience)
        {
            self.lapse = earliest(self.lapse, (until < Millis::MAX).then_some(until));
            // A claim reaches only up to the limit that it does not fit.
            self.claim(fit, id, Some(*scope), (*scope, lack.resource.clone()))?;
        }
        Flow::Continue(())
    }

    /// Stops at a request that fits. Gives the obstacle of one that does not, unless room is kept for it already.
    fn try_release(&mut self, fit: &Fit<'a>, id: RequestId) -> ControlFlow<Stop, Option<Obstacle<'a>>> {
        if self.target.is_some_and(|(_, target)| target == id) {
            return ControlFlow::Break(Stop::At(id));
        }
        if self.claimants.contains(&id) {
            return ControlFlow::Continue(None);
        }
        let candidate = Candidate::of(self.usage, id);
        let is_deciding = self.target.is_none();
        let verdict = self.check(fit, candidate);
        self.loans.count_try();
        match verdict {
            Ok(()) if is_deciding => ControlFlow::Break(Stop::At(id)),
            Ok(()) => ControlFlow::Continue(None),
            // After a failover, whichever is sized first must not pass the first in line. It takes one round trip.
            Err(Obstacle::Held(Hold::Unread)) if is_deciding && !self.usage.is_new(candidate.request.since()) => {
                ControlFlow::Break(Stop::Here)
            }
            Err(Obstacle::Held(Hold::Unread | Hold::Sizing)) => {
                self.keep_while_sized(fit, id);
                ControlFlow::Continue(None)
            }
            Err(obstacle) => {
                if !self.has_held_back && !self.kept.is_empty() {
                    self.has_held_back = fit.check(candidate, &Kept::default()).is_ok();
                }
                ControlFlow::Continue(Some(obstacle))
            }
        }
    }

    /// Whether it fits beside the kept room, or may borrow that.
    fn check(&mut self, fit: &Fit<'a>, candidate: Candidate<'a>) -> Result<(), Obstacle<'a>> {
        let verdict = fit.check(candidate, &self.kept);
        let could_borrow =
            verdict.is_err() && self.loans.are_on_offer() && fit.check(candidate, &Kept::default()).is_ok();
        if could_borrow && self.loans.may_borrow(fit, candidate, &self.kept) {
            self.has_held_back = true;
            return Ok(());
        }
        verdict
    }

    /// spark-submit creates a driver a moment before its settings. One that comes next must not take the last room.
    fn keep_while_sized(&mut self, fit: &Fit<'a>, id: RequestId) {
        let candidate = Candidate::of(self.usage, id);
        let until = candidate.request.since() + SIZED_WITHIN;
        if self.usage.now() < until
            && self.being_sized.len() < MAX_CLAIMS
            && !self.being_sized.contains(&id)
            && fit.check_limits(candidate, &self.kept).is_ok()
        {
            fit.keep(candidate, None, &mut self.kept);
            self.being_sized.push(id);
            self.lapse = earliest(self.lapse, Some(until));
        }
    }

    fn claim(&mut self, fit: &Fit<'a>, id: RequestId, widest: Option<Scope<'a>>, lacks: (Scope<'a>, Resource)) -> Flow {
        let needs = fit.keep(Candidate::of(self.usage, id), widest, &mut self.kept);
        // What was promised, or freed by evictions, does not rest on anyone's estimate.
        if self.precedence >= Precedence::Claimant && self.usage.request(id).kind != Kind::Minimum {
            self.loans.add_lender(fit, id, needs);
        }
        self.claimants.push(id);
        self.claimed.push(lacks);
        if let Some((fit, target)) = self.target
            && self.check(fit, Candidate::of(self.usage, target)).is_err()
        {
            return Flow::Break(Stop::Here);
        }
        Flow::Continue(())
    }
}
