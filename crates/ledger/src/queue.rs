//! One quota's queue: its order, and which of its requests the quota's own rules let through.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use sparkquota_footprint::{Amount, Limits, Resource, Resources, Role};

use crate::account::Account;
use crate::app::App;
use crate::claims::Claim;
use crate::pods::{Age, PodKey, Pods};
use crate::shares::dominant;
use crate::tree::{Node, NodeId};
use crate::{AppId, Ledger, Meter, Millis, QuotaId, QuotaKey, QuotaRules, Reason, Starvation, Totals};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    /// An executor of a started application that has fewer than its minimum.
    Minimum,
    /// A driver, or the first executor in client mode.
    Start,
    Growth,
}

/// Lower goes first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    beyond_minimum: bool,
    /// Its dominant share in a Fair quota; else 0.
    share: u64,
    priority: Reverse<i32>,
    age: Age,
    pub app: AppId,
}

#[derive(Clone, Debug)]
pub(crate) struct Request {
    pub class: Class,
    pub app: AppId,
    pub pod: PodKey,
    /// When the pod was created.
    pub since: Millis,
    pub cost: Resources,
    /// The size of the pod if it is a driver.
    pub driver: Resources,
    /// What the application has committed already.
    pub held_by_app: Resources,
    pub user: Option<Arc<str>>,
    /// A reason to wait that no room would remove.
    pub paused: Option<Reason>,
}

#[derive(Default)]
pub(crate) struct UserTotals {
    pub committed: Resources,
    pub running_apps: i64,
}

pub(crate) struct Quota {
    pub key: QuotaKey,
    pub rules: QuotaRules,
    pub node: NodeId,
    pub apps: BTreeSet<AppId>,
    pub queue: BTreeMap<Rank, Request>,
    users: HashMap<Arc<str>, UserTotals>,
    pub meter: Meter,
    pub budget_spent: bool,
    /// The pod that is first in line, and since when.
    pub first: Option<(PodKey, Millis)>,
    pub claim: Option<Claim>,
    pub starvation: Starvation,
    /// When preemption was last tried for it.
    pub tried: Millis,
}

impl Quota {
    pub fn new(key: QuotaKey, rules: QuotaRules, node: NodeId, now: Millis) -> Self {
        Self {
            meter: Meter::new(now, &rules.budget.calendar),
            key,
            rules,
            node,
            apps: BTreeSet::new(),
            queue: BTreeMap::new(),
            users: HashMap::new(),
            budget_spent: false,
            first: None,
            claim: None,
            starvation: Starvation::default(),
            tried: 0,
        }
    }

    pub fn enrol(&mut self, id: AppId, app: &mut App, account: Account, pods: &Pods, ceiling: &Limits) {
        self.apps.insert(id);
        let committed = account.totals.committed();
        self.book_user(app, &committed, account.totals.running_apps);
        let (Some(ask), Some(lead)) = (account.next, app.lead(pods).map(|key| &pods[key])) else { return };
        let pod = &pods[ask.pod];
        let share = if self.rules.fair { dominant(&committed, ceiling) } else { 0 };
        let rank = Rank {
            beyond_minimum: ask.class != Class::Minimum,
            share: u64::try_from(share).unwrap_or(u64::MAX),
            priority: Reverse(lead.shape.priority),
            age: lead.age,
            app: id,
        };
        let request = Request {
            class: ask.class,
            app: id,
            pod: ask.pod,
            since: pod.age.created_at(),
            cost: ask.cost,
            driver: if pod.shape.role == Role::Driver { pod.shape.size.clone() } else { Resources::ZERO },
            held_by_app: committed,
            user: app.user.clone(),
            paused: if app.refused { Some(Reason::ReleaseRefused) } else { ask.unsized_yet.then_some(Reason::Sizing) },
        };
        app.rank = Some(rank);
        self.queue.insert(rank, request);
    }

    pub fn withdraw(&mut self, id: AppId, app: &mut App, totals: &Totals) {
        self.apps.remove(&id);
        self.book_user(app, &totals.committed().times(-1), -totals.running_apps);
        if let Some(rank) = app.rank.take()
            && self.queue.remove(&rank).is_some()
            && self.queue.is_empty()
        {
            // An emptied map keeps its last node, which is large.
            self.queue = BTreeMap::new();
        }
    }

    fn book_user(&mut self, app: &App, committed: &Resources, running_apps: i64) {
        let Some(name) = app.user.as_ref().filter(|_| self.rules.per_user != Default::default()) else { return };
        let user = self.users.entry(name.clone()).or_default();
        user.committed += committed;
        user.running_apps += running_apps;
        if user.committed.is_zero() && user.running_apps == 0 {
            self.users.remove(name);
        }
    }
}

/// What keeps a request waiting, with the numbers that show it.
#[derive(Clone, Debug)]
pub(crate) struct Obstacle {
    pub reason: Reason,
    pub level: NodeId,
    /// `None` where applications are counted, or nothing is.
    pub resource: Option<Resource>,
    pub need: Amount,
    pub free: Amount,
    pub limit: Amount,
}

impl Obstacle {
    pub fn count(reason: Reason, level: NodeId, limit: Option<u32>) -> Self {
        Self { reason, level, resource: None, need: 0, free: 0, limit: limit.unwrap_or(0).into() }
    }

    /// If `need` does not fit beside `taken` under `limits`. Needing nothing of a resource always fits.
    #[inline]
    pub fn lack(reason: Reason, level: NodeId, need: &Resources, taken: &Resources, limits: &Limits) -> Option<Self> {
        limits.iter().find_map(|(resource, limit)| {
            let (need, free) = (need.get(resource), (limit - taken.get(resource)).max(0));
            (need > free).then(|| Self { reason, level, resource: Some(resource.clone()), need, free, limit })
        })
    }
}

/// A quota's own rules at this moment, worked out once for a pass over its queue.
pub(crate) struct Desk<'a> {
    pub quota: &'a Quota,
    pub node: &'a Node,
    pub committed: Resources,
    pub drivers: Resources,
    /// Applications that will start before the one asked about.
    pub apps_ahead: i64,
    /// Those of them that are the same user's.
    pub user_ahead: UserTotals,
    driver_cap: Limits,
    /// The overdue request for which room under the driver cap is kept.
    next_driver: Option<&'a Request>,
    /// The resources that a pool above it limits.
    pub shared: &'a Limits,
}

impl Ledger {
    pub(crate) fn desk(&self, id: QuotaId) -> Desk<'_> {
        static UNSHARED: Limits = Limits::NONE;
        let quota = &self.quotas[id];
        let node = &self.tree[quota.node];
        // Until shares are solved again, a quota that just woke has only its steady share to go by.
        let share = if node.counted_active { &node.fair } else { &node.steady };
        let driver_cap = node.ceiling.map(|resource, ceiling| {
            let base = share.get(resource).filter(|share| *share > 0).unwrap_or(ceiling);
            (base * Amount::from(quota.rules.max_driver_percent) + 99) / 100
        });
        let shared = node.parent.and_then(|parent| self.tree.nodes.get(parent)).map_or(&UNSHARED, |pool| &pool.ceiling);
        let (committed, drivers) = (node.totals.committed(), node.totals.drivers.clone());
        let user_ahead = UserTotals::default();
        let desk =
            Desk { quota, node, committed, drivers, apps_ahead: 0, user_ahead, driver_cap, next_driver: None, shared };
        let Some(Claim::Overdue(app)) = quota.claim else { return desk };
        let overdue = self.apps.get(app).and_then(|app| quota.queue.get(&app.rank?));
        Desk { next_driver: overdue.filter(|request| desk.passes_but_for_the_cap(request)), ..desk }
    }
}

impl<'a> Desk<'a> {
    /// What would stop the request even if there were room for it.
    pub fn stop(&self, request: &Request) -> Option<Obstacle> {
        let (rules, level, cost) = (&self.quota.rules, self.quota.node, &request.cost);
        let count = |reason, limit| Some(Obstacle::count(reason, level, limit));
        if let Some(reason) = request.paused {
            return count(reason, None);
        }
        let starts = request.class == Class::Start;
        let user = request.user.as_ref().and_then(|user| self.quota.users.get(user));
        let per_user = if request.user.is_some() { &rules.per_user.hard } else { &rules.per_app };
        if starts {
            for limits in [&self.node.floor_ceiling, &rules.per_app, per_user] {
                if let Some(never) = Obstacle::lack(Reason::NeverFits, level, cost, &Resources::ZERO, limits) {
                    return Some(never);
                }
            }
            if self.quota.budget_spent {
                return count(Reason::BudgetSpent, None);
            }
            if !self.node.may_start_an_app(self.apps_ahead) {
                return count(Reason::MaxRunningApps, self.node.own.max_running_apps);
            }
            let max_apps = rules.per_user.max_running_apps.filter(|_| request.user.is_some());
            let running = user.map_or(0, |user| user.running_apps) + self.user_ahead.running_apps;
            if max_apps.is_some_and(|max| running >= max.into()) {
                return count(Reason::PerUser, max_apps);
            }
        }
        let lack = |reason, need, taken, limits| Obstacle::lack(reason, level, need, taken, limits);
        let of_user = user.map_or(&request.held_by_app, |user| &user.committed) + &self.user_ahead.committed;
        lack(Reason::PerApp, cost, &request.held_by_app, &rules.per_app)
            .or_else(|| lack(Reason::PerUser, cost, &of_user, per_user))
            .or_else(|| match request.class {
                Class::Start => self.over_driver_cap(request, &self.drivers_before(request)),
                Class::Minimum => lack(Reason::ExecutorTooLarge, cost, &self.drivers, &self.node.ceiling),
                _ => None,
            })
    }

    /// The running drivers and the overdue one, which yields only to a request with a better right to the guarantee.
    fn drivers_before(&self, request: &Request) -> Resources {
        let yields = |next: &Request| self.within_guarantee(&request.cost) && !self.within_guarantee(&next.cost);
        let next = self.next_driver.filter(|next| next.app != request.app && !yields(next));
        next.map_or_else(|| self.drivers.clone(), |next| &self.drivers + &next.driver)
    }

    /// The first driver may always start.
    pub fn over_driver_cap(&self, request: &Request, drivers: &Resources) -> Option<Obstacle> {
        Obstacle::lack(Reason::DriverCap, self.quota.node, &request.driver, drivers, &self.driver_cap)
            .filter(|_| !drivers.is_zero())
    }

    pub fn passes_but_for_the_cap(&self, request: &Request) -> bool {
        self.stop(request).is_none_or(|stop| stop.reason == Reason::DriverCap)
    }

    /// Whether the quota would be within `entitlement` in every shared resource after `cost` more.
    pub fn within(&self, cost: &Resources, entitlement: impl Fn(&Resource) -> Amount) -> bool {
        let fits = |(resource, _)| self.committed.get(resource) + cost.get(resource) <= entitlement(resource);
        !self.shared.is_empty() && self.shared.iter().all(fits)
    }

    pub fn within_guarantee(&self, cost: &Resources) -> bool {
        self.within(cost, |resource| self.node.guarantee.get(resource))
    }

    /// In order, the requests that only the pools above can still refuse. `claimant` is the one that room is kept for.
    pub fn candidates(&self, claimant: Option<&'a Request>) -> impl Iterator<Item = &'a Request> {
        let mut room = self.node.own.hard.less(&self.committed);
        let mut unclaimed = claimant.map_or_else(|| room.clone(), |claimant| room.less(&claimant.cost));
        self.quota.queue.values().filter(move |request| {
            let is_bound =
                request.class != Class::Minimum && claimant.is_some_and(|claimant| claimant.app != request.app);
            if if is_bound { &unclaimed } else { &room }.fits(&request.cost) {
                return self.stop(request).is_none();
            }
            // Nothing overtakes an executor that a started application was promised.
            if request.class == Class::Minimum && self.stop(request).is_none() {
                (room, unclaimed) = (room.less(&request.cost), unclaimed.less(&request.cost));
            }
            false
        })
    }
}
