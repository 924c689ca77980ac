//! The cluster as the watches have shown it: the ledger, and the objects that configure it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use sparkquota_footprint::launcher::AppName;
use sparkquota_footprint::{Limits, Resources, quantity};
use sparkquota_ledger::{Change, Ledger, Millis, PodSet, QuotaKey};

use crate::api::Failure;
use crate::status::{Record, Target};
use crate::watch::{Input, Item, NamespaceMarks, NodeFacts, ObjectName, Source};
use crate::{PoolObject, QuotaObject};

#[derive(Default)]
pub struct View {
    pub(crate) ledger: Arc<Mutex<Ledger>>,
    pub now: Millis,
    pub quotas: BTreeMap<QuotaKey, Box<QuotaObject>>,
    pub pools: BTreeMap<String, Box<PoolObject>>,
    nodes: BTreeMap<String, NodeFacts>,
    /// The namespaces with our label.
    pub labelled: BTreeMap<String, NamespaceMarks>,
    /// The ResourceQuotas that count Spark's pods.
    pub overlaps: BTreeSet<ObjectName>,

    /// The watches that have yet to deliver a whole list.
    pub loading: BTreeSet<Source>,
    /// The watches that are failing, why, and since when. A CRD that is not installed fails with 404.
    pub failing: BTreeMap<Source, (Failure, Instant)>,
    /// The sets of pods of which a list is partly applied.
    pub relisting: BTreeSet<PodSet>,
    /// The newest ticket for which Spark's pods have been listed.
    pub(crate) ticket: u64,
    /// Since the engine last looked: objects that were edited, quotas whose namespace changed, and messages for the log.
    pub(crate) touched: BTreeSet<Target>,
    pub(crate) affected: BTreeSet<QuotaKey>,
    /// The namespaces whose marks, or whose quotas, have changed.
    pub(crate) remarked: BTreeSet<String>,
    pub unreadable: Vec<String>,
    /// How many pods' changes the latest news held, lists aside.
    pub(crate) churn: u32,
    /// How many quotas enforce, by namespace.
    pub(crate) enforcing: BTreeMap<Arc<str>, usize>,
    /// Watches that a quota or a pool has come to need.
    pub(crate) wanted: BTreeSet<Source>,
}

impl View {
    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock()
    }

    pub(crate) fn record(&self, target: &Target) -> Option<&Record> {
        match target {
            Target::Quota(key) => self.quotas.get(key).map(|quota| &quota.record),
            Target::Pool(name) => self.pools.get(name).map(|pool| &pool.record),
        }
    }

    /// Whether the figures can be trusted. ResourceQuotas bear on none.
    pub fn is_whole(&self) -> bool {
        self.relisting.is_empty() && self.loading.iter().all(|source| *source == Source::ResourceQuotas)
    }

    /// Whether pods, quotas or pools have been out of sight for this long. A CRD that is gone has no objects to see.
    pub(crate) fn is_blind_for(&self, long: Duration) -> bool {
        let is_vital = |source: &Source| matches!(source, Source::Pods(_) | Source::Quotas | Source::Pools);
        self.failing
            .iter()
            .any(|(source, (failure, since))| is_vital(source) && !failure.is(404) && since.elapsed() > long)
    }

    pub(crate) fn apply(&mut self, inputs: impl Iterator<Item = Input>) {
        let shared = self.ledger.clone();
        let mut ledger = shared.lock();
        let mut resize_pools = false;
        self.churn = 0;
        for input in inputs {
            // The webhook reads the ledger too, and gets its turn between any two changes.
            MutexGuard::bump(&mut ledger);
            match input {
                Input::Pods(changes) => {
                    if let Some(Change::Relisting(set)) = changes.first() {
                        self.relisting.insert(*set);
                    }
                    self.churn += u32::from(self.relisting.is_empty());
                    changes.into_iter().for_each(|change| ledger.apply(change, self.now));
                }
                Input::PodsListed(set, ticket) => {
                    ledger.apply(Change::Relisted(set), self.now);
                    self.relisting.remove(&set);
                    self.loading.remove(&Source::Pods(set));
                    self.ticket = self.ticket.max(if set == PodSet::Spark { ticket } else { 0 });
                }
                Input::Objects(source, objects) => {
                    self.loading.remove(&source);
                    for (name, item) in objects {
                        MutexGuard::bump(&mut ledger);
                        resize_pools |= self.put(&mut ledger, source, name, item);
                    }
                }
                Input::Unreadable(problem) => self.unreadable.push(problem),
                Input::Failing(source, failure) => {
                    let since = self.failing.remove(&source).map_or_else(Instant::now, |(_, since)| since);
                    self.failing.insert(source, (failure, since));
                }
                Input::Following(source) => drop(self.failing.remove(&source)),
            }
        }
        if resize_pools {
            self.pools.keys().for_each(|name| self.put_pool(&mut ledger, name));
        }
        ledger.settle(self.now);
    }

    /// Returns whether the capacity of nodes changed.
    fn put(&mut self, ledger: &mut Ledger, source: Source, (namespace, name): ObjectName, item: Option<Item>) -> bool {
        match (item, source) {
            (Some(Item::Declared(declared)), _) => ledger.apply(Change::Declared(declared), self.now),
            (None, Source::Declared(launcher)) => {
                ledger.apply(Change::DeclaredGone(namespace, AppName { launcher, id: name.into() }), self.now);
            }
            (Some(Item::Quota(quota)), _) => self.put_quota(ledger, QuotaKey::new(&namespace, &name), Some(quota)),
            (None, Source::Quotas) => self.put_quota(ledger, QuotaKey::new(&namespace, &name), None),
            (Some(Item::Pool(pool)), _) => {
                self.wanted.extend(pool.nodes.is_some().then_some(Source::Nodes));
                self.pools.insert(name.clone(), pool);
                self.put_pool(ledger, &name);
                self.touched.insert(Target::Pool(name));
            }
            (None, Source::Pools) => {
                self.pools.remove(&name);
                self.put_pool(ledger, &name);
                self.touched.insert(Target::Pool(name));
            }
            (Some(Item::Node(node)), _) => return self.nodes.insert(name, node.clone()) != Some(node),
            (None, Source::Nodes) => return self.nodes.remove(&name).is_some(),
            (Some(Item::Namespace(marks)), _) => {
                self.touch_namespace(&name);
                self.remarked.insert(name.clone());
                self.labelled.insert(name, marks);
            }
            (None, Source::Namespaces) => {
                self.touch_namespace(&name);
                self.labelled.remove(&name);
                self.remarked.insert(name);
            }
            (item, _) => {
                let name = (namespace, name);
                let is_news =
                    if item.is_some() { self.overlaps.insert(name.clone()) } else { self.overlaps.remove(&name) };
                if is_news {
                    self.touch_namespace(&name.0);
                }
            }
        }
        false
    }

    fn quotas_in(&self, namespace: &str) -> impl Iterator<Item = (&QuotaKey, &QuotaObject)> {
        let from = self.quotas.range(QuotaKey::new(namespace, "")..);
        from.take_while(move |(key, _)| *key.namespace == *namespace).map(|(key, quota)| (key, &**quota))
    }

    pub(crate) fn touch_namespace(&mut self, namespace: &str) {
        let keys: Vec<_> = self.quotas_in(namespace).map(|(key, _)| key.clone()).collect();
        self.affected.extend(keys);
    }

    /// The keys of the labels that choose a quota or a user in a namespace, joined by commas.
    pub(crate) fn quota_labels(&self, namespace: &str) -> String {
        let mut keys = BTreeSet::new();
        for (_, quota) in self.quotas_in(namespace) {
            let selected = quota.rules.selector.iter().flat_map(|selector| &selector.0);
            keys.extend(
                selected.map(|requirement| requirement.key.as_str()).chain(quota.rules.per_user.label.as_deref()),
            );
        }
        keys.into_iter().collect::<Vec<_>>().join(",")
    }

    fn put_quota(&mut self, ledger: &mut Ledger, key: QuotaKey, quota: Option<Box<QuotaObject>>) {
        let old = self.quotas.remove(&key);
        if old.as_ref().is_some_and(|old| quota.as_ref().is_none_or(|new| new.record.uid != old.record.uid)) {
            ledger.apply(Change::Quota(key.clone(), None), self.now);
        }
        let enforces =
            |quota: &Option<Box<QuotaObject>>| usize::from(quota.as_ref().is_some_and(|quota| quota.rules.enforce));
        match self.enforcing.get(&key.namespace).unwrap_or(&0) + enforces(&quota) - enforces(&old) {
            0 => self.enforcing.remove(&key.namespace),
            count => self.enforcing.insert(key.namespace.clone(), count),
        };
        if let Some(quota) = quota {
            // Without its pool it would stand alone, and pass the pool's limit. So wait to know that there is none.
            let pool = &quota.rules.sharing.parent;
            let joins = old.is_none_or(|old| old.rules.sharing.parent != *pool);
            let is_unknown = pool.as_ref().is_some_and(|pool| !self.pools.contains_key(pool));
            if joins && is_unknown && self.failing.contains_key(&Source::Pools) {
                self.loading.insert(Source::Pools);
            }
            self.wanted.extend(quota.rules.count_other_pods.then_some(Source::Pods(PodSet::Other)));
            ledger.apply(Change::Quota(key.clone(), Some(quota.rules.clone())), self.now);
            self.quotas.insert(key.clone(), quota);
        }
        self.remarked.insert(key.namespace.to_string());
        self.touched.insert(Target::Quota(key));
    }

    /// The allocatable of a pool's nodes; `None` if it takes nothing from nodes.
    pub(crate) fn node_capacity(&self, pool: &PoolObject) -> Option<Limits> {
        let selector = pool.nodes.as_ref()?;
        let nodes = self.nodes.values().filter(|node| selector.matches(&node.labels));
        let sum = nodes.fold(Resources::ZERO, |sum, node| &sum + &node.allocatable);
        Some(sum.iter().map(|(resource, amount)| (resource.clone(), amount.min(quantity::MAX))).collect())
    }

    fn put_pool(&self, ledger: &mut Ledger, name: &str) {
        let rules = self.pools.get(name).map(|pool| {
            let mut rules = pool.rules.clone();
            rules.sharing.hard = rules.sharing.hard.tightest(&self.node_capacity(pool).unwrap_or_default());
            rules
        });
        ledger.apply(Change::Pool(name.to_owned(), rules), self.now);
    }
}
