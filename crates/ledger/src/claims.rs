//! Claims: freed room is kept for a request that smaller ones would otherwise overtake for good.

use std::collections::{BTreeMap, HashMap};

use sparkquota_footprint::Limits;

use crate::admission::Kept;
use crate::queue::{Class, Desk, Request};
use crate::tree::NodeId;
use crate::{AppId, Ledger, Millis, QuotaId, Reason, Totals};

/// How long an application may be overtaken while it is first in line.
const PATIENCE: Millis = 60_000;
/// An application that has run this long may be a stream that never ends.
const LASTING: Millis = 600_000;
/// The claims that keep room in one tree's pools. Later ones move up as these are served; more would only idle room.
pub(crate) const MAX_CLAIMS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Claim {
    /// Executors are being evicted for the quota's first request within its guarantee, or within its fair share.
    BelowGuarantee,
    BelowFairShare,
    /// Executors of its own Fair quota are being evicted for this application.
    BelowAppShare(AppId),
    Overdue(AppId),
}

impl Claim {
    pub fn preempts(self) -> bool {
        !matches!(self, Self::Overdue(_))
    }
}

/// For each level, the totals of the applications that started before some time. Built when first needed.
#[derive(Default)]
struct Elders(HashMap<NodeId, Vec<(Millis, Totals)>>);

impl Elders {
    fn totals(&mut self, ledger: &Ledger, level: NodeId, started_before: Millis) -> Totals {
        let sums = self.0.entry(level).or_insert_with(|| {
            let quotas = ledger.tree.subtree(level).into_iter().filter_map(|id| ledger.tree[id].quota());
            let mut apps = Vec::new();
            for quota in quotas.map(|id| &ledger.quotas[id]) {
                for app in quota.apps.iter().map(|id| &ledger.apps[*id]) {
                    let Some(lead) = app.lead(&ledger.pods).map(|key| &ledger.pods[key]) else { continue };
                    if lead.charged_since() < ledger.now - LASTING {
                        apps.push((lead.charged_since(), app.assess(&ledger.pods, Some(&quota.rules)).totals));
                    }
                }
            }
            apps.sort_by_key(|(since, _)| *since);
            let mut sum = Totals::default();
            for (_, totals) in &mut apps {
                sum.add(totals);
                totals.clone_from(&sum);
            }
            apps
        });
        sums[..sums.partition_point(|(since, _)| *since < started_before)]
            .last()
            .map(|(_, sum)| sum.clone())
            .unwrap_or_default()
    }
}

impl Ledger {
    /// The request for which the quota's claim keeps room now.
    pub(crate) fn claimant<'a>(&self, desk: &Desk<'a>) -> Option<&'a Request> {
        match desk.quota.claim? {
            Claim::Overdue(app) | Claim::BelowAppShare(app) => {
                let request = desk.quota.queue.get(&self.apps.get(app)?.rank?)?;
                self.lacks_only_room(desk, request).then_some(request)
            }
            claim => self.entitled(desk, claim).next(),
        }
    }

    /// An application that a count or a cap stops has no use for kept room.
    pub(crate) fn lacks_only_room(&self, desk: &Desk, request: &Request) -> bool {
        desk.stop(request).is_none() && self.counts_allow(desk, request)
    }

    fn counts_allow(&self, desk: &Desk, request: &Request) -> bool {
        request.class != Class::Start
            || self.tree.path(desk.quota.node).all(|level| self.tree[level].may_start_an_app(0))
    }

    pub(crate) fn review_claims(&mut self) {
        let mut elders = Elders::default();
        let mut by_root: BTreeMap<NodeId, Vec<_>> = self.tree.pools.values().map(|id| (*id, Vec::new())).collect();
        let concerned = self.quotas.iter().filter(|(_, quota)| !quota.queue.is_empty() || quota.first.is_some());
        for id in concerned.map(|(id, _)| id).collect::<Vec<QuotaId>>() {
            let desk = self.desk(id);
            let first = self.first_in_line(&desk, &mut elders).map(|first| {
                let since = desk.quota.first.filter(|(pod, _)| *pod == first.pod).map_or(self.now, |(_, since)| since);
                (first, since, first.class == Class::Minimum || self.now - since >= PATIENCE)
            });
            let overdue = first.filter(|(.., overdue)| *overdue).map(|(first, ..)| first);
            let claim =
                desk.quota.claim.filter(|claim| claim.preempts()).or(overdue.map(|first| Claim::Overdue(first.app)));

            // Preemption comes first, and claims that keep no room for now come last.
            let place = match (claim, overdue) {
                (Some(claim), _) if claim.preempts() => Some((0, desk.quota.starvation.since(claim).unwrap_or(0))),
                (_, Some(first)) if !self.lacks_only_room(&desk, first) => Some((2, first.since)),
                (_, Some(first)) if desk.node.room().fits(&first.cost) => Some((1, first.since)),
                _ => None,
            };
            if let (Some(place), Some(claimants)) = (place, by_root.get_mut(&self.tree.root(desk.quota.node))) {
                claimants.push((place, id));
            }
            let first = first.map(|(first, since, _)| (first.pod, since));
            let quota = &mut self.quotas[id];
            quota.first = first;
            if std::mem::replace(&mut quota.claim, claim) != claim {
                self.unsettled.insert(id);
            }
        }
        for (root, mut claimants) in by_root {
            claimants.sort_unstable();
            let claimants: Vec<_> = claimants.into_iter().take(MAX_CLAIMS).map(|(_, id)| id).collect();
            if self.tree[root].claimants != claimants {
                self.unsettled.extend(self.tree[root].claimants.iter().chain(&claimants));
                self.tree[root].claimants = claimants;
            }
        }
    }

    /// A claim keeps no room while a count or the driver cap stops its request. It must stand all the same, or each
    /// place that frees would go at once to a smaller application. One that waits for a count comes after all others.
    fn first_in_line<'a>(&self, desk: &Desk<'a>, elders: &mut Elders) -> Option<&'a Request> {
        let in_line = desk.quota.queue.values().filter(|request| request.class != Class::Growth);
        let lacks_a_place = |request: &&Request| {
            desk.stop(request).is_none_or(|stop| {
                matches!(
                    (stop.reason, stop.resource),
                    (Reason::MaxRunningApps | Reason::PerUser, None) | (Reason::DriverCap, _)
                )
            })
        };
        let lacking_room =
            in_line.clone().filter(|request| desk.passes_but_for_the_cap(request) && self.counts_allow(desk, request));
        lacking_room.chain(in_line.filter(lacks_a_place)).find(|request| self.will_fit(desk, request, elders))
    }

    /// Whether the request would fit once all but the long-running applications have ended. If not, keeping room for
    /// it would idle that room for good. The longer it has waited, the longer an application must have run to count.
    fn will_fit(&self, desk: &Desk, request: &Request, elders: &mut Elders) -> bool {
        let before = self.now - LASTING.max((self.now - request.since) / 2);
        if desk.over_driver_cap(request, &elders.totals(self, desk.quota.node, before).drivers).is_some() {
            return false;
        }
        let mut fits =
            |level, limits: &Limits| limits.less(&elders.totals(self, level, before).committed()).fits(&request.cost);
        let obstacle = self.pool_obstacle(desk, request, &Kept::default());
        let floors_in_the_way = obstacle.is_some_and(|obstacle| obstacle.reason == Reason::GuaranteedToOthers);
        self.tree.path(desk.quota.node).all(|level| fits(level, &self.tree[level].own.hard))
            && (!floors_in_the_way || fits(self.tree.root(desk.quota.node), &desk.node.floor_ceiling))
    }
}
