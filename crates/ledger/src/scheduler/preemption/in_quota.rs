//! Evictions between the users and applications of one quota.

use std::cmp::Reverse;

use sparkquota_footprint::Resources;

use super::round::{Justification, Round, Shortage, per_round};
use super::spare::{Victim, VictimTier};
use crate::fit::{Candidate, Fit, Kept, Scope};
use crate::model::{Age, AppId, Kind, Millis, Ordering, Policy, Preemption, Share, WEIGHT_ONE};
use crate::order::{self, UserLimits};

/// How far down a line a round looks.
const MOST_REQUESTS: usize = 500;

#[derive(Clone, Copy)]
pub(super) struct Terms {
    preemption: Preemption,
    /// The quota has a policy of its own. One that it inherits only evens out shares.
    is_own: bool,
}

impl Terms {
    /// `None` if the quota evicts nothing for its own applications.
    pub fn of(fit: &Fit) -> Option<Self> {
        let rules = fit.quota().rules();
        let is_own = rules.preemption.policy.is_some();
        let defaults = if is_own { Preemption::QUOTA_DEFAULTS } else { Preemption::POOL_DEFAULTS };
        let preemption = rules.preemption.inheriting(fit.level().stated_preemption()).or(defaults);
        let inherits = preemption.policy == Policy::FairShare && rules.ordering == Ordering::Fair;
        let has_spare = fit.quota().apps_with_spare_executors().next().is_some();
        (has_spare && preemption.is_on() && (is_own || inherits)).then_some(Self { preemption, is_own })
    }
}

/// Returns since when the first request that it evicts for has waited.
pub(super) fn serve<'a>(round: &mut Round<'a>, fit: &Fit<'a>, terms: Terms) -> Option<Millis> {
    let usage = fit.usage();
    let cap = per_round(fit.level().ceiling(), terms.preemption.max_per_round_percent);
    let (holders, foremost) = (Vec::new(), Vec::new());
    let mut justification = WithinQuota { fit, terms, limits: UserLimits::of(fit), holders, foremost, listed_at: None };
    let mut first = None;
    for (id, _) in order::in_order(fit, fit.check_start(&Kept::default()).is_ok()).take(MOST_REQUESTS) {
        let candidate = Candidate::of(usage, id);
        match justification.due(round, candidate) {
            Some(due) if due > usage.now() => round.retry_at(due),
            Some(_) if round.serve(fit, id, &mut justification, &cap, true) => {
                first = first.or(Some(candidate.request.since()))
            }
            _ => {}
        }
    }
    first
}

/// Why one application may take executors from another.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Right {
    HigherPriority,
    /// Its user is within the elastic limit, and the other's is past it.
    UserLimit,
    /// It needs the floor that was lent.
    LentFloor,
    /// It waits to start, at a time when starts go before growth.
    Start,
    UserShare,
    AppShare,
}

/// An application, as it will stand once the round's plan is carried out.
#[derive(Clone, Copy)]
struct Party<'a> {
    app: AppId,
    user: &'a str,
    priority: i32,
    user_share: Share,
    app_share: Share,
}

struct WithinQuota<'a, 'f> {
    fit: &'f Fit<'a>,
    terms: Terms,
    limits: Option<UserLimits<'a>>,
    /// The applications with spare executors, in the order in which they lose them.
    holders: Vec<(Party<'a>, Age)>,
    /// The first of each user and priority. Whoever has no right to its executors has none to those of the rest.
    foremost: Vec<Party<'a>>,
    listed_at: Option<u64>,
}

impl<'a> WithinQuota<'a, '_> {
    fn user_has(&self, round: &Round, user: &str) -> Resources {
        let committed = self.fit.quota().user(user).map_or(const { &Resources::ZERO }, |user| &user.committed);
        round.kept().on_top_of(Scope::User(self.fit.id(), user), committed)
    }

    /// `more` is added to what it has.
    fn party(&self, round: &Round, app: AppId, priority: i32, more: &Resources) -> Party<'a> {
        let (entry, ceiling) = (self.fit.usage().entry(app), self.fit.level().ceiling());
        let user = self.fit.quota().user(&entry.user);
        let user_share = user.map_or(Share::default(), |user| user.standing.share);
        let mut party = Party { app, user: &entry.user, priority, user_share, app_share: entry.share };
        if !more.is_zero() || round.kept().room(Scope::User(self.fit.id(), party.user)).is_some() {
            let has = round.kept().on_top_of(Scope::App(app), entry.account.committed());
            let weight = user.map_or(WEIGHT_ONE, |user| user.terms.weight);
            party.app_share = Share::dominant(&(&has + more), ceiling);
            party.user_share = Share::dominant(&(&self.user_has(round, party.user) + more), ceiling).per_weight(weight);
        }
        party
    }

    fn list_holders(&mut self, round: &Round) {
        let listed_at = self.listed_at.replace(round.revision());
        if listed_at == Some(round.revision()) {
            return;
        }
        let usage = self.fit.usage();
        let mut holders = std::mem::take(&mut self.holders);
        if listed_at.is_none() {
            for app in self.fit.quota().apps_with_spare_executors() {
                if let Some((priority, age)) = usage.entry(app).lead {
                    holders.push((self.party(round, app, priority, &Resources::ZERO), age));
                }
            }
        } else {
            // A user's holders are next to each other, and only those of a user whom the plan touches have changed.
            for same_user in holders.chunk_by_mut(|a, b| a.0.user == b.0.user) {
                if round.kept().room(Scope::User(self.fit.id(), same_user[0].0.user)).is_some() {
                    for (holder, _) in same_user {
                        *holder = self.party(round, holder.app, holder.priority, &Resources::ZERO);
                    }
                }
            }
        }
        holders.sort_by_key(|(it, age)| (it.priority, Reverse((it.user_share, it.app_share, *age))));
        self.foremost = holders.iter().map(|(holder, _)| *holder).collect();
        self.foremost.dedup_by(|later, first| later.priority == first.priority && later.user == first.user);
        self.holders = holders;
    }

    /// The asker's right to an executor of the holder, judged by what both have now.
    fn right(&self, round: &Round, candidate: Candidate, asker: Party, holder: Party) -> Option<Right> {
        let Terms { preemption, is_own } = self.terms;
        if holder.app != asker.app && is_own && self.wants_its_floor_back(candidate) {
            return Some(Right::LentFloor);
        }
        if holder.app == asker.app || holder.priority > asker.priority {
            return None;
        }
        if is_own && holder.priority < asker.priority {
            return Some(Right::HigherPriority);
        }
        let (cost, is_same_user) = (&candidate.request.cost, holder.user == asker.user);
        if is_own
            && let Some(limits) = &self.limits
            && !is_same_user
            && limits.excess_beside(candidate, &self.user_has(round, asker.user)).is_none()
            && limits.is_passed(holder.user, &self.user_has(round, holder.user))
        {
            return Some(Right::UserLimit);
        }
        let percent = preemption.fair_share_threshold_percent;
        if preemption.policy != Policy::FairShare || percent == 0 {
            None
        } else if candidate.is_start() && is_own && order::starts_go_first(self.fit, cost) {
            Some(Right::Start)
        } else if is_same_user {
            asker.app_share.is_below(percent, holder.app_share).then_some(Right::AppShare)
        } else {
            asker.user_share.is_below(percent, holder.user_share).then_some(Right::UserShare)
        }
    }

    fn wants_its_floor_back(&self, candidate: Candidate) -> bool {
        let workloads = self.fit.usage().workloads();
        let is_lent = |driver| workloads.pods()[driver].shape().lent.is_some();
        candidate.request.kind == Kind::Minimum
            && workloads.run_of(candidate.request.pod).and_then(|run| run.driver()).is_some_and(is_lent)
    }

    fn due_for(&self, candidate: Candidate, right: Right) -> Millis {
        let preemption = self.terms.preemption;
        let timeout = match right {
            Right::HigherPriority | Right::UserLimit if preemption.policy == Policy::Guarantee => {
                preemption.guarantee_timeout
            }
            Right::HigherPriority | Right::UserLimit => preemption.guarantee_timeout.min(preemption.fair_share_timeout),
            Right::Start | Right::UserShare | Right::AppShare => preemption.fair_share_timeout,
            Right::LentFloor => 0,
        };
        candidate.request.since() + timeout
    }

    /// When it will have waited long enough for one of its rights. `None` if it has none.
    fn due(&mut self, round: &Round, candidate: Candidate) -> Option<Millis> {
        self.list_holders(round);
        let asker = self.party(round, candidate.app, candidate.request.priority, &Resources::ZERO);
        let right = self.foremost.iter().find_map(|holder| self.right(round, candidate, asker, *holder))?;
        Some(self.due_for(candidate, right))
    }

    /// Whether the holder will still have at least as much as the asker. If not, they would evict each other in turn.
    fn stays_ahead(&self, round: &Round, candidate: Candidate, holder: Party, victim: &Victim, right: Right) -> bool {
        let loss = victim.frees.times(-1);
        let asker = self.party(round, candidate.app, candidate.request.priority, &candidate.request.cost);
        let after = self.party(round, holder.app, holder.priority, &loss);
        match right {
            Right::HigherPriority | Right::LentFloor | Right::Start => true,
            Right::UserLimit | Right::UserShare => asker.user_share <= after.user_share,
            Right::AppShare => asker.app_share <= after.app_share,
        }
    }
}

impl<'a> Justification<'a> for WithinQuota<'a, '_> {
    fn allows_another(&self, _: &Round<'a>, _: Candidate<'a>) -> bool {
        true
    }

    fn victim(
        &mut self,
        round: &mut Round<'a>,
        candidate: Candidate<'a>,
        shortage: Shortage<'a, '_>,
    ) -> Option<(Victim, String)> {
        if shortage.tier == VictimTier::IntoItsFloor {
            return None;
        }
        self.list_holders(round);
        let usage = self.fit.usage();
        let asker = self.party(round, candidate.app, candidate.request.priority, &Resources::ZERO);
        for &(holder, _) in &self.holders {
            let would_help = !matches!(shortage.scope, Scope::User(_, user) if user != holder.user);
            let Some(right) = self.right(round, candidate, asker, holder).filter(|_| would_help) else { continue };
            if self.due_for(candidate, right) <= usage.now()
                && let Some(victim) = round.newest_spare(holder.app, shortage)
                && self.stays_ahead(round, candidate, holder, &victim, right)
            {
                let app = usage.workloads()[candidate.app].title(usage.workloads().pods());
                let quota = self.fit.quota().key();
                let why = match right {
                    Right::HigherPriority => format!("application {app} of quota {quota} has a higher priority"),
                    Right::LentFloor => {
                        format!("application {app} of quota {quota} takes back its floor, which was lent")
                    }
                    _ => format!("application {app} needs the room to reach its share of quota {quota}"),
                };
                return Some((victim, why));
            }
        }
        None
    }
}
