//! Passes quotas and pools on to the ledger, so that no limit vanishes for a moment.

use std::sync::Arc;

use sparkquota_crd::PoolAbove;

use sparkquota_ledger::{Change, Ledger, Millis, QuotaKey, QuotaRules, Sharing};

use super::View;
use crate::stored::Target;
use crate::watch::Source;
use crate::{PoolObject, QuotaObject, RulesFrom};

impl View {
    /// The pool that is in force under this name. It may be a deleted one.
    pub fn pool(&self, name: &str) -> Option<&PoolObject> {
        self.pools.get(name).or_else(|| Some(&self.missing_pools.get(name)?.0)).map(Box::as_ref)
    }

    pub fn pools_in_force(&self) -> impl Iterator<Item = (&String, &PoolObject)> {
        self.pools.iter().chain(self.missing_pools.from(String::new())).map(|(name, pool)| (name, &**pool))
    }

    /// `None` unless it was deleted.
    pub(crate) fn pool_is_kept_until(&self, name: &str) -> Option<Millis> {
        self.missing_pools.get(name).map(|(_, until)| *until)
    }

    pub(super) fn quotas_in(&self, namespace: &str) -> impl Iterator<Item = (&QuotaKey, &QuotaRules)> {
        let from = self.quotas.range(QuotaKey::new(namespace, "")..);
        from.take_while(move |(key, _)| *key.namespace == *namespace).map(|(key, quota)| (key, &*quota.rules))
    }

    fn missing_in(&self, namespace: &str) -> impl Iterator<Item = (&QuotaKey, &QuotaRules)> {
        let from = self.missing_quotas.from(QuotaKey::new(namespace, ""));
        from.take_while(move |(key, _)| *key.namespace == *namespace).map(|(key, rules)| (key, &**rules))
    }

    /// The deleted ones too.
    pub(crate) fn quotas_in_force(&self, namespace: &str) -> impl Iterator<Item = (&QuotaKey, &QuotaRules)> {
        self.quotas_in(namespace).chain(self.missing_in(namespace))
    }

    pub(super) fn put_quota(&mut self, ledger: &mut Ledger, key: QuotaKey, mut quota: Box<QuotaObject>) {
        self.dirty_objects.insert(Target::Quota(key.clone()));
        self.awaiting_template.remove(&key);
        let pools = std::mem::take(&mut quota.record.pools);
        let old = self.quotas.remove(&key);
        if old.is_none() && self.missing_quotas.get(&key).is_none() {
            self.drop_replaced(ledger, &key.namespace, &quota.rules);
        }
        let same_object = old.as_ref().filter(|old| old.record.uid == quota.record.uid);
        if let Some(old) = same_object {
            if quota.source == RulesFrom::ReadableFields && old.source != RulesFrom::ReadableFields {
                (quota.rules, quota.source) = (old.rules.clone(), RulesFrom::EarlierSpec);
            }
            if quota.rules == old.rules {
                // The ledger shares this copy.
                quota.rules = old.rules.clone();
                if quota.record.generation != old.record.generation {
                    self.templates.note_change(&key.namespace);
                }
                self.quotas.insert(key, quota);
                return;
            }
        } else if self.missing_quotas.remove(&key).is_some() || old.is_some() {
            // It was deleted and created again, so the ledger must not keep the old one's meter and claims.
            ledger.apply(Change::Quota(key.clone(), None), self.now);
        }

        let pool = &quota.rules.sharing.parent;
        if self.loading.contains(&Source::Quotas) && pools.first().map(|pool| &pool.name) == pool.as_ref() {
            self.recall_pools(ledger, &pools);
        }
        // Without its pool it would stand alone, and pass the pool's limit. So wait to know that there is none.
        let joins = old.is_none_or(|old| old.rules.sharing.parent != *pool);
        let is_unknown = pool.as_ref().is_some_and(|pool| !self.pools.contains_key(pool));
        if joins && is_unknown && self.failing.contains_key(&Source::Pools) {
            self.loading.insert(Source::Pools);
        }

        ledger.apply(Change::Quota(key.clone(), Some(quota.rules.clone())), self.now);
        self.quotas.insert(key.clone(), quota);
        self.review_namespace(&key.namespace);
    }

    pub(super) fn remove_quota(&mut self, ledger: &mut Ledger, key: QuotaKey) {
        let Some(old) = self.quotas.remove(&key) else { return };
        // The grace period of a template has been that of its quotas.
        let has_had_its_grace = old.rules.is_from_template
            && self.templates.is_retired(&key.name, self.now, self.grace)
            && self.templates.matching(&key.namespace).next().is_none();
        if old.rules.enforce && !has_had_its_grace {
            self.missing_quotas.keep(key.clone(), old.rules, self.now + self.grace);
        } else {
            ledger.apply(Change::Quota(key.clone(), None), self.now);
        }
        self.review_namespace(&key.namespace);
        self.dirty_objects.insert(Target::Quota(key));
    }

    /// Whether the namespace's own quota was deleted lately, and may be about to come back.
    pub(super) fn may_be_replacing_its_own(&self, namespace: &str) -> bool {
        self.missing_in(namespace).any(|(key, rules)| rules.is_teams_own() && !self.awaiting_template.contains(key))
    }

    /// A deleted quota is not needed once a new one enforces on the same applications.
    fn drop_replaced(&mut self, ledger: &mut Ledger, namespace: &str, new: &QuotaRules) {
        let replaced = self.missing_in(namespace).filter(|(_, old)| new.enforce && new.selector == old.selector);
        for key in replaced.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.awaiting_template.remove(&key);
            self.missing_quotas.remove(&key);
            ledger.apply(Change::Quota(key, None), self.now);
        }
    }

    /// After any change to its quotas.
    fn review_namespace(&mut self, namespace: &Arc<str>) {
        if self.quotas_in_force(namespace).any(|(_, rules)| rules.enforce) {
            self.enforcing.insert(namespace.clone());
        } else {
            self.enforcing.remove(namespace);
            self.unlabelled.remove(&**namespace);
        }
        if self.quotas_in_force(namespace).any(|(_, rules)| rules.count_other_pods) {
            self.counting_other_pods.insert(namespace.clone());
        } else {
            self.counting_other_pods.remove(namespace);
        }
        self.dirty_namespaces.insert(namespace.to_string());
        self.templates.note_change(namespace);
    }

    /// A new process cannot know a quota that was deleted just before it started, beyond its name on the namespace.
    /// So for a grace period nothing starts or grows that it may have taken, unless it has been replaced.
    pub(super) fn recall_quotas(&mut self, ledger: &mut Ledger) {
        let sharing = Sharing { is_capacity_unknown: true, max_running_apps: Some(0), ..Sharing::default() };
        let rules = Arc::new(QuotaRules { created: Millis::MAX, enforce: true, sharing, ..QuotaRules::default() });
        let mut missing = Vec::new();
        for (namespace, marks) in &self.labelled {
            let is_new = |key: &QuotaKey| marks.quotas.split(',').all(|name| *name != *key.name);
            if self.quotas_in(namespace).any(|(key, it)| it.enforce && it.selector.is_none() && is_new(key)) {
                continue;
            }
            let keys = marks.quotas.split_terminator(',').map(|name| QuotaKey::new(namespace, name));
            missing.extend(keys.filter(|key| !self.quotas.contains_key(key) && self.missing_quotas.get(key).is_none()));
        }
        for key in missing {
            self.missing_quotas.keep(key.clone(), rules.clone(), self.now + self.grace);
            ledger.apply(Change::Quota(key.clone(), Some(rules.clone())), self.now);
            self.review_namespace(&key.namespace);
        }
    }

    /// A quota's status stands in for the pools above it, until they are seen or their grace period ends.
    fn recall_pools(&mut self, ledger: &mut Ledger, pools: &[PoolAbove]) {
        for (name, recalled) in PoolObject::all_recalled(pools) {
            if self.pool(name).is_none() {
                self.missing_pools.keep(name.clone(), Box::new(recalled), self.now + self.grace);
                self.pass_on_pool(ledger, name);
            }
        }
    }

    pub(super) fn put_pool(&mut self, ledger: &mut Ledger, name: String, pool: Option<Box<PoolObject>>) {
        let old = self.pools.remove(&name);
        match (old, pool) {
            (old, Some(mut pool)) => {
                let is_readable = |old: &PoolObject| old.source != RulesFrom::ReadableFields;
                if let Some(old) =
                    old.filter(|old| old.record.uid == pool.record.uid && is_readable(old) && !is_readable(&pool))
                {
                    (pool.rules, pool.nodes, pool.source) = (old.rules, old.nodes, RulesFrom::EarlierSpec);
                }
                if pool.nodes.is_some() {
                    self.wanted.extend([Source::Nodes, Source::Daemons]);
                }
                if self.missing_pools.remove(&name).is_some() && !self.loading.contains(&Source::Pools) {
                    self.dirty_statuses_below(&name);
                }
                self.pools.insert(name.clone(), pool);
            }
            (Some(old), None) => {
                self.missing_pools.keep(name.clone(), old, self.now + self.grace);
                self.dirty_statuses_below(&name);
            }
            (None, None) => {}
        }
        self.pass_on_pool(ledger, &name);
        self.dirty_objects.insert(Target::Pool(name));
    }

    /// Their `Ready` says whether the pool is a deleted one.
    fn dirty_statuses_below(&mut self, pool: &str) {
        let is_member = |sharing: &Sharing| sharing.parent.as_deref() == Some(pool);
        let quotas = self.quotas.iter().filter(|(_, quota)| is_member(&quota.rules.sharing));
        self.dirty_statuses.extend(quotas.map(|(key, _)| Target::Quota(key.clone())));
        let pools = self.pools.iter().filter(|(_, member)| is_member(&member.rules.sharing));
        self.dirty_statuses.extend(pools.map(|(name, _)| Target::Pool(name.clone())));
    }

    pub(super) fn resize_pools(&mut self, ledger: &mut Ledger) {
        let on_nodes = self.pools_in_force().filter(|(_, pool)| pool.nodes.is_some());
        for name in on_nodes.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.pass_on_pool(ledger, &name);
        }
    }

    fn pass_on_pool(&mut self, ledger: &mut Ledger, name: &str) {
        let (mut rules, selector) = self.pool(name).map(|pool| (pool.rules.clone(), pool.nodes.clone())).unzip();
        if let (Some(rules), Some(selector)) = (&mut rules, selector.flatten()) {
            rules.sharing.limit_to_nodes(self.nodes.capacity(name, &selector, self.now, self.grace));
            // Its ceiling is out of sight, and so nothing may start or grow.
            if self.lacks_nodes() {
                (rules.sharing.is_capacity_unknown, rules.sharing.max_running_apps) = (true, Some(0));
            }
        } else {
            self.nodes.forget_pool(name);
        }
        ledger.apply(Change::Pool(name.to_owned(), rules), self.now);
    }

    pub(super) fn end_grace_periods(&mut self, ledger: &mut Ledger) {
        while let Some((key, rules)) = self.missing_quotas.pop_expired(self.now) {
            let is_covered = !self.has_own_quota(&key.namespace)
                && self.templates.matching(&key.namespace).next().is_some_and(|(_, template)| template.enforces);
            // It is kept on only once, in case the template's quota cannot be created.
            let was_kept_on = self.awaiting_template.remove(&key);
            if is_covered && rules.is_teams_own() && !was_kept_on {
                self.missing_quotas.keep(key.clone(), rules, self.now + self.grace);
                self.awaiting_template.insert(key.clone());
            } else {
                ledger.apply(Change::Quota(key.clone(), None), self.now);
            }
            self.review_namespace(&key.namespace);
        }
        // Until pools have been listed, none is known to be gone.
        while !self.loading.contains(&Source::Pools)
            && let Some((name, _)) = self.missing_pools.pop_expired(self.now)
        {
            self.pass_on_pool(ledger, &name);
            self.dirty_statuses_below(&name);
        }
    }
}
