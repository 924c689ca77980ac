//! The edits that would remove what stops a request now. Another obstacle may lie behind that one.

use sparkquota_footprint::{Amount, Resource};

use super::{Edit, Place, Setting};
use crate::fit::{Candidate, Fit, Obstacle, Scope};
use crate::model::{Hold, Kind, Lack, LevelId, RequestId};
use crate::usage::{HOUR, Member, own_limits};
use crate::{order, report};

struct Editor<'a, 'f> {
    fit: &'f Fit<'a>,
    candidate: Candidate<'a>,
    /// The requests before it in its quota's line, which take any new room first.
    ahead: Vec<RequestId>,
}

/// Empty if no edit would help.
pub(super) fn next_edits(fit: &Fit, id: RequestId) -> Vec<Edit> {
    let usage = fit.usage();
    let Some(obstacle) = report::obstacle_of(fit, id) else { return Vec::new() };
    let mut ahead: Vec<_> = order::places(fit).into_iter().take_while(|other| other.app != id.app).collect();
    ahead.retain(|other| usage.request(*other).is_in_line());
    let editor = Editor { fit, candidate: Candidate::of(usage, id), ahead };
    let own = fit.quota().level();
    match obstacle {
        Obstacle::Held(Hold::Paused) => vec![editor.at(fit.level().paused_by().unwrap_or(own), Setting::Resume)],
        Obstacle::Held(Hold::Capped) => {
            vec![editor.at(own, Setting::Uncap(usage.workloads()[id.app].name().id.clone()))]
        }
        Obstacle::Held(Hold::TooLarge(size)) => editor.for_its_size(&size.lack),
        Obstacle::Held(_) | Obstacle::UnknownCapacity(_) => Vec::new(),
        Obstacle::BudgetSpent => editor.for_the_budget(),
        Obstacle::NoPlace(scope, most) => vec![editor.for_a_place(scope, most)],
        Obstacle::NoRoom(scope, lack) => editor.for_room(scope, &lack),
    }
}

impl<'a> Editor<'a, '_> {
    fn at(&self, level: LevelId, setting: Setting) -> Edit {
        let place = match self.fit.usage().tree()[level].member() {
            Member::Quota { key, .. } => Place::Quota(key.clone()),
            Member::Pool { name, .. } => Place::Pool(name.to_string()),
        };
        Edit { place, setting }
    }

    fn ahead_in<'s>(&'s self, scope: Scope<'s>) -> impl Iterator<Item = Candidate<'s>> {
        let ahead = self.ahead.iter().map(|id| Candidate::of(self.fit.usage(), *id));
        ahead.filter(move |other| scope.includes(self.fit.id(), other.user))
    }

    /// What those ahead would take. Members of a pool that are out of sight may all be ahead.
    fn demand_ahead(&self, scope: Scope, resource: &Resource) -> Amount {
        let (usage, mut demand) = (self.fit.usage(), 0);
        for other in self.ahead_in(scope) {
            let held = &usage.entry(other.app).account.totals.waiting;
            demand += if other.request.kind == Kind::Start { &other.request.cost } else { held }.get(resource);
        }
        let below = usage.tree().subtree(scope.level(self.fit));
        demand
            + below
                .iter()
                .filter_map(|it| usage.tree()[*it].unseen())
                .map(|it| it.waiting.get(resource))
                .sum::<Amount>()
    }

    /// `None` if the level does not limit the resource.
    fn raise_hard(&self, id: LevelId, resource: &Resource, by: Amount) -> Option<Edit> {
        let (usage, level) = (self.fit.usage(), &self.fit.usage().tree()[id]);
        let window = level.stated().open_window(usage.now());
        let setting = Setting::Hard {
            resource: resource.clone(),
            amount: level.own().hard.get(resource)? + by,
            window: window.filter(|at| level.stated().windows[*at].hard.get(resource).is_some()),
            is_from_nodes: level.own().nodes.is_some(),
        };
        Some(self.at(id, setting))
    }

    /// Raises the limits that make up the ceiling of a level.
    fn raise_ceiling(&self, id: LevelId, resource: &Resource, by: Amount) -> Vec<Edit> {
        let tree = self.fit.usage().tree();
        let is_tightest = |level: &LevelId| tree[*level].own().hard.get(resource) == tree[id].ceiling().get(resource);
        tree.path(id).filter(is_tightest).filter_map(|level| self.raise_hard(level, resource, by)).collect()
    }

    fn raise_user(&self, resource: &Resource, amount: Amount) -> Edit {
        let own = self.fit.quota().rules().per_user.overrides.get(self.candidate.user);
        let user = own.filter(|own| own.hard.get(resource).is_some()).map(|_| self.candidate.user.to_owned());
        self.at(self.fit.quota().level(), Setting::UserHard { resource: resource.clone(), amount, user })
    }

    fn for_its_size(&self, lack: &Lack) -> Vec<Edit> {
        let (fit, resource, short) = (self.fit, &lack.resource, lack.need - lack.free);
        let (own, rules) = (fit.quota().level(), fit.quota().rules());
        if rules.per_app.get(resource) == Some(lack.limit) {
            return vec![self.at(own, Setting::PerApp(resource.clone(), lack.limit + short))];
        }
        if own_limits(rules, self.candidate.user).get(resource) == Some(lack.limit) {
            return vec![self.raise_user(resource, lack.limit + short)];
        }
        if fit.level().ceiling().get(resource) == Some(lack.limit) {
            return self.raise_ceiling(own, resource, short);
        }
        // Others' guarantees are in the way, in one of its pools. They may grow with the pool, so the step is large.
        fit.usage().tree().path(own).skip(1).filter_map(|pool| self.raise_hard(pool, resource, lack.need)).collect()
    }

    fn for_the_budget(&self) -> Vec<Edit> {
        let (quota, mut edits) = (self.fit.quota(), Vec::new());
        let consumed = self.fit.usage().meter(self.fit.id()).consumed;
        for (resource, allowed) in quota.rules().budget.allowance.iter() {
            let (spent, need) = (consumed.get(resource), self.candidate.request.cost.get(resource));
            if spent >= allowed && spent + need > 0 {
                // Enough for it to run an hour.
                let hours = spent / HOUR + need.max(resource.scale());
                edits.push(self.at(quota.level(), Setting::Budget(resource.clone(), hours * HOUR)));
            }
        }
        edits
    }

    fn for_a_place(&self, scope: Scope, most: u32) -> Edit {
        let (usage, level) = (self.fit.usage(), scope.level(self.fit));
        let running = self.fit.places(scope).taken;
        let unseen = usage.tree()[level].unseen().map_or(0, |it| it.waiting_apps);
        let ahead = self.ahead_in(scope).filter(Candidate::is_start).count() as i64;
        let most = u32::try_from(running.max(most.into()) + ahead + unseen + 1).unwrap_or(u32::MAX);
        let Scope::User(_, user) = scope else { return self.at(level, Setting::MaxRunningApps(most)) };
        let own = self.fit.quota().rules().per_user.overrides.get(user);
        let user = own.filter(|own| own.max_running_apps.is_some()).map(|_| user.to_owned());
        self.at(level, Setting::UserApps { most, user })
    }

    fn for_room(&self, scope: Scope<'a>, lack: &Lack) -> Vec<Edit> {
        let (fit, resource) = (self.fit, &lack.resource);
        let (own, tree) = (fit.quota().level(), fit.usage().tree());
        // `lack.free` stops at 0, and a limit may have been lowered, or passed.
        let taken = fit.taken(self.candidate, scope).get(resource);
        let short = (taken + self.demand_ahead(scope, resource) + lack.need - lack.limit).max(lack.need - lack.free);
        match scope {
            Scope::App(_) => vec![self.at(own, Setting::PerApp(resource.clone(), taken + lack.need))],
            Scope::User(..) => vec![self.raise_user(resource, lack.limit + short)],
            Scope::Drivers(_) => {
                // A full quota comes first: raising that raises the drivers' part too.
                let is_full = |level: &LevelId| {
                    Lack::of(&self.candidate.request.cost, &tree[*level].load().committed, &tree[*level].own().hard)
                };
                match tree.path(own).find_map(|level| Some((level, is_full(&level)?))) {
                    Some((level, lack)) => self.for_room(Scope::Room(level), &lack),
                    None if fit.quota().rules().max_driver_percent < 100 => {
                        vec![self.at(own, Setting::MaxDriverPercent(100))]
                    }
                    None => self.raise_ceiling(own, resource, short),
                }
            }
            Scope::Floors(pool) => self.raise_ceiling(pool, resource, short),
            Scope::Room(level) => self.raise_hard(level, resource, short).into_iter().collect(),
        }
    }
}
