//! The one check of whether a request fits. Admission, preemption, `explain` and the webhook all ask [`Fit::check`].
//!
//! To add a limit, add it to [`Fit::each_limit`]. Claims then keep room in it, and `report::message` needs its words.

mod kept;
mod lapse;

use std::cell::OnceCell;
use std::ops::ControlFlow;

use sparkquota_footprint::{Amount, Limits, Resource, Resources};

pub(crate) use kept::{Kept, Scope};
pub(crate) use lapse::{Patience, keeps_entitlement, keeps_room_until};

use crate::model::{AppId, Hold, Kind, Lack, LevelId, Places, QuotaId, Request, RequestId};
use crate::usage::{Level, Quota, Usage};

/// A request, with whose it is.
#[derive(Clone, Copy)]
pub(crate) struct Candidate<'a> {
    pub request: &'a Request,
    pub app: AppId,
    pub user: &'a str,
    /// What its application has committed already.
    pub has: &'a Resources,
}

impl<'a> Candidate<'a> {
    pub fn of(usage: &'a Usage, id: RequestId) -> Self {
        Self::with(usage, id.app, usage.request(id))
    }

    pub fn with(usage: &'a Usage, app: AppId, request: &'a Request) -> Self {
        let entry = usage.entry(app);
        Self { request, app, user: &entry.user, has: entry.account.committed() }
    }

    pub fn is_start(&self) -> bool {
        self.request.kind == Kind::Start
    }
}

/// What keeps a request waiting.
#[derive(Clone, Debug)]
pub(crate) enum Obstacle<'a> {
    Held(&'a Hold),
    BudgetSpent,
    /// See [`Level::is_capacity_unknown`].
    UnknownCapacity(LevelId),
    /// As many applications run as this `maxRunningApps` allows.
    NoPlace(Scope<'a>, u32),
    NoRoom(Scope<'a>, Lack),
}

/// One limit that a request must pass.
pub(crate) struct Limit<'a, 'b> {
    pub scope: Scope<'a>,
    pub need: &'b Resources,
    pub taken: &'b Resources,
    pub ceiling: &'b Limits,
}

impl Limit<'_, '_> {
    pub fn lack_beside(&self, taken: &Resources) -> Option<Lack> {
        // The first driver may always start.
        if matches!(self.scope, Scope::Drivers(_)) && taken.is_zero() {
            return None;
        }
        Lack::of(self.need, taken, self.ceiling)
    }

    pub fn lack(&self, kept: &Kept) -> Option<Lack> {
        match kept.room(self.scope) {
            Some(kept) => self.lack_beside(&(self.taken + kept)),
            None => self.lack_beside(self.taken),
        }
    }
}

/// One quota and the pools above it, at this moment.
pub(crate) struct Fit<'a> {
    usage: &'a Usage,
    id: QuotaId,
    quota: &'a Quota,
    level: &'a Level,
    reach: OnceCell<Limits>,
    driver_cap: OnceCell<Limits>,
}

impl<'a> Fit<'a> {
    pub fn new(usage: &'a Usage, id: QuotaId) -> Self {
        let quota = &usage.quotas()[id];
        let level = &usage.tree()[quota.level()];
        Self { usage, id, quota, level, reach: OnceCell::new(), driver_cap: OnceCell::new() }
    }

    pub fn usage(&self) -> &'a Usage {
        self.usage
    }

    pub fn id(&self) -> QuotaId {
        self.id
    }

    pub fn quota(&self) -> &'a Quota {
        self.quota
    }

    pub fn level(&self) -> &'a Level {
        self.level
    }

    /// What the quota could have: all that it has and that is free, or its fair share where that is more.
    pub fn reach(&self) -> &Limits {
        let level = self.level;
        if level.parent().is_none() {
            return level.ceiling();
        }
        self.reach.get_or_init(|| {
            let available = self.usage.tree().available(self.quota.level());
            level.ceiling().map(|resource, ceiling| {
                let at_hand = level.load().committed.get(resource) + available.get(resource).unwrap_or(0);
                let share = level.fair_share().get(resource).unwrap_or(0).max(level.guarantee().get(resource));
                at_hand.max(share).min(ceiling)
            })
        })
    }

    pub fn check(&self, candidate: Candidate<'a>, kept: &Kept) -> Result<(), Obstacle<'a>> {
        if let Some(hold) = &candidate.request.hold {
            return Err(Obstacle::Held(hold));
        }
        self.check_limits(candidate, kept)
    }

    /// As if nothing held the request itself.
    pub fn check_limits(&self, candidate: Candidate<'a>, kept: &Kept) -> Result<(), Obstacle<'a>> {
        if candidate.is_start() {
            self.check_start(kept)?;
            self.check_places(Scope::User(self.id, candidate.user), kept)?;
            if self.quota.has_no_budget_for(&candidate.request.cost) {
                return Err(Obstacle::BudgetSpent);
            }
        }
        self.check_unknown_capacity(candidate.request, kept)?;
        let lack = self.each_limit(candidate, kept, |limit| match limit.lack(kept) {
            Some(lack) => ControlFlow::Break(Obstacle::NoRoom(limit.scope, lack)),
            None => ControlFlow::Continue(()),
        });
        lack.break_value().map_or(Ok(()), Err)
    }

    /// What stops every start in the quota.
    pub fn check_start(&self, kept: &Kept) -> Result<(), Obstacle<'a>> {
        if self.quota.is_budget_spent() {
            return Err(Obstacle::BudgetSpent);
        }
        let tree = self.usage.tree();
        for id in tree.path(self.quota.level()) {
            let scope = Scope::Room(id);
            if tree[id].is_capacity_unknown() {
                let Places { most, taken } = self.places(scope);
                if taken + kept.places(scope) > 0 || most == Some(0) {
                    return Err(Obstacle::UnknownCapacity(id));
                }
            }
            self.check_places(scope, kept)?;
        }
        Ok(())
    }

    /// Nothing grows into a capacity that is not known, and only one application at a time has a device that no node
    /// offers. [`Fit::check_start`] counts the applications.
    fn check_unknown_capacity(&self, request: &Request, kept: &Kept) -> Result<(), Obstacle<'a>> {
        let tree = self.usage.tree();
        for id in tree.path(self.quota.level()) {
            let (level, own) = (&tree[id], tree[id].own());
            let is_taken = |device: &Resource| kept.on_top_of(Scope::Room(id), &level.load().committed).get(device) > 0;
            let is_absent = |it: &Resource| it.is_device() && own.hard.get(it).is_none();
            let lacks_a_device =
                || own.nodes.is_some() && request.cost.iter().any(|(it, _)| is_absent(it) && is_taken(it));
            let is_stopped = match request.kind {
                Kind::Growth => level.is_capacity_unknown() || lacks_a_device(),
                Kind::Start => lacks_a_device(),
                Kind::Reserved | Kind::Minimum => false,
            };
            if is_stopped {
                return Err(Obstacle::UnknownCapacity(id));
            }
        }
        Ok(())
    }

    pub fn places(&self, scope: Scope) -> Places {
        match scope {
            Scope::Room(id) => self.usage.tree()[id].places(),
            Scope::User(_, name) if let Some(user) = self.quota.user(name) => {
                Places { most: user.terms.max_running_apps, taken: user.running_apps }
            }
            _ => Places::default(),
        }
    }

    fn check_places(&self, scope: Scope<'a>, kept: &Kept) -> Result<(), Obstacle<'a>> {
        match self.places(scope) {
            Places { most: Some(most), taken } if taken + kept.places(scope) >= most.into() => {
                Err(Obstacle::NoPlace(scope, most))
            }
            _ => Ok(()),
        }
    }

    /// What counts against one of the request's limits.
    pub fn taken(&self, candidate: Candidate<'a>, scope: Scope<'a>) -> Resources {
        let found = self.each_limit(candidate, &Kept::default(), |limit| {
            if limit.scope == scope { ControlFlow::Break(limit.taken.clone()) } else { ControlFlow::Continue(()) }
        });
        found.break_value().unwrap_or_default()
    }

    /// From the narrowest to the widest.
    pub fn each_limit<B>(
        &self,
        candidate: Candidate<'a>,
        kept: &Kept,
        mut visit: impl FnMut(Limit<'a, '_>) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        let (request, tree, own) = (candidate.request, self.usage.tree(), self.quota.level());
        let mut limit =
            |scope, need: &Resources, taken: &Resources, ceiling: &Limits| visit(Limit { scope, need, taken, ceiling });
        limit(Scope::App(candidate.app), &request.cost, candidate.has, &self.quota.rules().per_app)?;
        if let Some(user) = self.quota.user(candidate.user) {
            limit(Scope::User(self.id, candidate.user), &request.cost, &user.committed, &user.terms.hard)?;
        }
        if !request.driver.is_zero() {
            limit(Scope::Drivers(own), &request.driver, &self.level.load().drivers, self.driver_cap())?;
        }
        limit(Scope::Room(own), need_at(self.level, request), &self.level.load().committed, &self.level.own().hard)?;

        // A floor cannot be taken back. So where preemption is on, floors must leave room for every guarantee.
        if self.level.is_guarded() {
            let (mut member, mut rise) = (own, request.floor_rise.clone());
            while let Some(pool) = tree[member].parent().filter(|_| tree[member].is_guarded()) {
                // The floor of a claim ahead has first call on the member's own guarantee.
                let floors = kept.on_top_of(Scope::Floors(member), &tree[member].load().floors);
                rise = rise.beyond(&tree[member].guarantee().beyond(&floors));
                limit(Scope::Floors(pool), &rise, &tree[pool].load().floors, tree[pool].ceiling())?;
                member = pool;
            }
        }
        for id in tree.path(own).skip(1) {
            let pool = &tree[id];
            limit(Scope::Room(id), need_at(pool, request), &pool.load().committed, &pool.own().hard)?;
        }
        ControlFlow::Continue(())
    }

    /// Keeps what the request needs from others, in each limit up to and including `widest`; `None` is in all.
    /// Returns what it has kept.
    pub fn keep(
        &self,
        candidate: Candidate<'a>,
        widest: Option<Scope<'a>>,
        kept: &mut Kept<'a>,
    ) -> Vec<(Scope<'a>, Resources)> {
        let mut needs = Vec::new();
        let _ = self.each_limit(candidate, kept, |limit| {
            needs.push((limit.scope, limit.need.clone()));
            if Some(limit.scope) == widest { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        if needs.iter().any(|(scope, _)| matches!(scope, Scope::Floors(_))) {
            needs.push((Scope::Floors(self.quota.level()), candidate.request.floor_rise.clone()));
        }
        for (scope, need) in &needs {
            kept.add(*scope, need, candidate.is_start().into());
        }
        needs
    }

    fn driver_cap(&self) -> &Limits {
        let percent = Amount::from(self.quota.rules().max_driver_percent);
        self.driver_cap.get_or_init(|| self.reach().map(|_, reach| (reach * percent + 99) / 100))
    }
}

/// Two incomplete applications, each with part of its minimum, could wait for each other for good. So beside another,
/// one goes on only when all of its minimum fits; unless that never can, and it must run on what it gets.
fn need_at<'r>(level: &Level, request: &'r Request) -> &'r Resources {
    let load = level.load();
    match &request.whole_minimum {
        Some(whole)
            if load.incomplete_apps > 1 && Lack::of(whole, &load.incomplete_drivers, level.ceiling()).is_none() =>
        {
            whole
        }
        _ => &request.cost,
    }
}
