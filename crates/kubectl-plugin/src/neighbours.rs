//! Completes a view of one namespace from statuses.

use sparkquota_ledger::{Change, Sharing, Unseen};
use sparkquota_reconciler::View;

/// What was spent, and who has a claim, is known only from statuses.
pub fn take_up_statuses(view: &View) {
    let mut ledger = view.ledger();
    for (key, quota) in &view.quotas {
        ledger.resume(key, quota.record.meter.clone(), quota.record.queue.clone());
    }
    ledger.settle(view.now);
}

/// A view of one namespace lacks what the others take from its pools. The pools' statuses tell.
pub fn add_neighbours(view: &View) {
    let mut ledger = view.ledger();
    for (name, pool) in view.pools_in_force() {
        let is_member = |sharing: &Sharing| sharing.parent.as_ref() == Some(name);
        let pools = view.pools_in_force().map(|(_, pool)| pool).filter(|pool| is_member(&pool.rules.sharing));
        let quotas = view.quotas.values().filter(|quota| quota.rules.enforce && is_member(&quota.rules.sharing));
        let mut unseen = pool.record.load.clone();
        for seen in pools.map(|pool| &pool.record.load).chain(quotas.map(|quota| &quota.record.load)) {
            unseen = Unseen {
                committed: unseen.committed.beyond(&seen.committed),
                waiting: unseen.waiting.beyond(&seen.waiting),
                running_apps: (unseen.running_apps - seen.running_apps).max(0),
                waiting_apps: (unseen.waiting_apps - seen.waiting_apps).max(0),
            };
        }
        ledger.set_unseen(name, unseen);
        // Tenants may not list nodes.
        if pool.nodes.is_some() && view.lacks_nodes() {
            let mut rules = pool.rules.clone();
            rules.sharing.limit_to_nodes(pool.stored_capacity());
            ledger.apply(Change::Pool(name.clone(), Some(rules)), view.now);
        }
    }
    drop(ledger);
    take_up_statuses(view);
}
