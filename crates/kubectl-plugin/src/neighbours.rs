//! Completes a tenant's view from statuses.

use sparkquota_footprint::launcher::{AppName, Launcher};
use sparkquota_footprint::{Phase, PodFacts, Shape, Uid};
use sparkquota_ledger::{Change, QuotaKey, QuotaRules, Sharing};
use sparkquota_reconciler::{Source, View};

/// A view of one namespace lacks what the others take from its pools. Their statuses tell, so that much is charged to
/// a stand-in member of each pool.
pub fn add_neighbours(view: &View) {
    let mut ledger = view.ledger();
    for ((name, pool), id) in view.pools_in_force().zip(0u128..) {
        let is_member = |sharing: &Sharing| sharing.parent.as_ref() == Some(name);
        let pools = view
            .pools_in_force()
            .map(|(_, pool)| pool)
            .filter(|pool| is_member(&pool.rules.sharing))
            .map(|pool| &pool.record);
        let quotas = view.quotas.values().filter(|quota| quota.rules.enforce && is_member(&quota.rules.sharing));
        let known = pools.chain(quotas.map(|quota| &quota.record));
        let size = known.fold(pool.record.committed.clone(), |rest, member| rest.beyond(&member.committed));

        let (key, mut rules) = (QuotaKey::new(&format!("~{name}"), name), pool.rules.clone());
        if pool.nodes.is_some() && view.loading.contains(&Source::Nodes) {
            // Tenants may not list nodes, but a root's share is its capacity.
            if rules.sharing.parent.is_none() {
                rules.sharing.hard = pool.record.fair_share.clone();
                rules.sharing.is_capacity_unknown = rules.sharing.hard.is_empty();
            }
            ledger.apply(Change::Pool(name.clone(), Some(rules)), view.now);
        }
        let sharing = Sharing { parent: Some(name.clone()), weight: 0, ..Sharing::default() };
        let pod = PodFacts {
            namespace: key.namespace.to_string(),
            name: String::new(),
            uid: Uid(id.to_be_bytes()),
            app: AppName { launcher: Launcher::Alone, id: "".into() },
            created: 0,
            released: None,
            version: 0,
            version_is_stamped: false,
            has_other_gate: false,
            phase: Phase::Live,
            held: false,
            shape: Shape { size, ..Shape::default() },
        };
        let rules = QuotaRules { sharing, enforce: true, count_other_pods: true, ..QuotaRules::default() };
        ledger.apply(Change::Quota(key, Some(rules.into())), view.now);
        ledger.apply(Change::Pod(Box::new(pod)), view.now);
    }
    // What was spent, and who has a claim, is known only from statuses too.
    for (key, quota) in &view.quotas {
        ledger.resume(key, quota.record.meter.clone(), quota.record.queue.clone());
    }
    ledger.settle(view.now);
}
