//! The cluster as the watches have shown it: the ledger, and the objects that configure it.

mod levels;
mod missing;
mod nodes;
mod templates;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use sparkquota_footprint::launcher::AppName;
use sparkquota_ledger::{Change, CpuSample, Ledger, Millis, PodSet, QuotaKey, QuotaRules};

use missing::Missing;
use nodes::Nodes;
pub(crate) use templates::Step;
use templates::Templates;

use crate::api::Failure;
use crate::stored::{Record, Target};
use crate::watch::{Input, Item, NamespaceMarks, ObjectName, Source};
use crate::{PoolObject, QuotaObject};

#[derive(Default)]
pub struct View {
    pub(crate) ledger: Arc<Mutex<Ledger>>,
    pub now: Millis,
    pub quotas: BTreeMap<QuotaKey, Box<QuotaObject>>,
    pub pools: BTreeMap<String, Box<PoolObject>>,
    /// For how long a deleted quota or pool, and the capacity of nodes that are gone, stay in force.
    pub(crate) grace: Millis,
    missing_quotas: Missing<QuotaKey, Arc<QuotaRules>>,
    missing_pools: Missing<String, Box<PoolObject>>,
    /// The deleted quotas that stay in force past their grace period, until a template's takes over.
    awaiting_template: BTreeSet<QuotaKey>,
    has_recalled_quotas: bool,
    pub(crate) templates: Templates,
    /// The last sample of cpu use failed.
    pub(crate) lacks_cpu_metrics: bool,
    nodes: Nodes,
    /// The namespaces with our label.
    pub labelled: BTreeMap<String, NamespaceMarks>,
    /// The enforcing namespaces that have lost it, with since when their pods had been gated.
    unlabelled: BTreeMap<String, Millis>,
    /// The ResourceQuotas that can refuse what a job creates, each with the limit that would.
    pub overlaps: BTreeMap<ObjectName, String>,

    /// The watches that have yet to deliver a whole list.
    pub loading: BTreeSet<Source>,
    /// The watches that are failing, why, and since when. A CRD that is not installed fails with 404.
    pub failing: BTreeMap<Source, (Failure, Instant)>,
    /// The sets of pods of which a list is partly applied.
    pub relisting: BTreeSet<PodSet>,
    /// The newest ticket for which Spark's pods have been listed.
    pub(crate) ticket: u64,
    /// The quotas and pools that a watch has shown anew since the engine last looked.
    pub(crate) dirty_objects: BTreeSet<Target>,
    /// Those whose status may differ for another reason.
    pub(crate) dirty_statuses: BTreeSet<Target>,
    /// The namespaces whose marks, or whose quotas, have changed.
    pub(crate) dirty_namespaces: BTreeSet<String>,
    /// For the log.
    pub unreadable: Vec<String>,
    /// How many pods' changes the latest news held, lists aside.
    pub(crate) pod_changes: u32,
    /// The namespaces in which a quota enforces.
    pub(crate) enforcing: BTreeSet<Arc<str>>,
    /// Those in which a quota counts other pods.
    pub(crate) counting_other_pods: BTreeSet<Arc<str>>,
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

    /// Whether the figures can be trusted. Some watches bear on none.
    pub fn is_whole(&self) -> bool {
        let can_wait = |source: &Source| match source {
            Source::ResourceQuotas | Source::Templates | Source::AllNamespaces => true,
            // Only the pools that take their capacity from nodes go without it meanwhile.
            Source::Nodes | Source::Daemons => self.failing.contains_key(source),
            _ => false,
        };
        self.relisting.is_empty() && self.loading.iter().all(can_wait)
    }

    /// Whether nodes, or what their DaemonSets take, are needed and have yet to be listed.
    pub fn lacks_nodes(&self) -> bool {
        self.loading.contains(&Source::Nodes) || self.loading.contains(&Source::Daemons)
    }

    /// Since when pods, quotas or pools have been out of sight, once that is `long`. A CRD that is gone has no objects to see.
    pub(crate) fn blind_since(&self, long: Duration) -> Option<Millis> {
        let is_vital = |source: &Source| matches!(source, Source::Pods(_) | Source::Quotas | Source::Pools);
        let vital = self.failing.iter().filter(|(source, (failure, _))| is_vital(source) && !failure.is(404));
        let longest = vital.map(|(_, (_, since))| since.elapsed()).max().filter(|longest| *longest > long)?;
        Some(self.now - Millis::try_from(longest.as_millis()).unwrap_or(0))
    }

    pub(crate) fn apply(&mut self, inputs: impl Iterator<Item = Input>) {
        let shared = self.ledger.clone();
        let mut ledger = shared.lock();
        let mut resize_pools = self.nodes.has_lapsed(self.now);
        self.pod_changes = 0;
        for input in inputs {
            // The webhook reads the ledger too, and gets its turn between any two changes.
            MutexGuard::bump(&mut ledger);
            match input {
                Input::Pods(changes) => {
                    if let Some(Change::Relisting(set)) = changes.first() {
                        self.relisting.insert(*set);
                    }
                    self.pod_changes += u32::from(self.relisting.is_empty());
                    for change in changes {
                        ledger.apply(change, self.now);
                    }
                }
                Input::PodsListed(set, ticket) => {
                    ledger.apply(Change::Relisted(set), self.now);
                    self.relisting.remove(&set);
                    self.loading.remove(&Source::Pods(set));
                    self.ticket = self.ticket.max(if set == PodSet::Spark { ticket } else { 0 });
                }
                Input::Objects(source, objects) => {
                    for (name, item) in objects {
                        MutexGuard::bump(&mut ledger);
                        resize_pools |= self.put(&mut ledger, source, name, item);
                    }
                    resize_pools |= self.loading.remove(&source) && source == Source::Nodes;
                    if source == Source::Templates {
                        self.templates.note_list(self.now);
                    }
                }
                Input::Daemons { pods, are_all } => {
                    if are_all {
                        self.loading.remove(&Source::Daemons);
                        self.nodes.forget_daemons();
                        resize_pools = true;
                    }
                    for (uid, daemon) in pods {
                        resize_pools |= self.nodes.put_daemon(uid, daemon);
                    }
                }
                Input::Unreadable(problem) => self.unreadable.push(problem),
                Input::Failing(source, failure) => {
                    let since = self.failing.remove(&source).map_or_else(Instant::now, |(_, since)| since);
                    self.failing.insert(source, (failure, since));
                }
                Input::OtherPodsStopped => {
                    ledger.apply(Change::Relisting(PodSet::Other), self.now);
                    ledger.apply(Change::Relisted(PodSet::Other), self.now);
                    self.relisting.remove(&PodSet::Other);
                    self.loading.remove(&Source::Pods(PodSet::Other));
                    self.failing.remove(&Source::Pods(PodSet::Other));
                }
                Input::Following(source) => drop(self.failing.remove(&source)),
            }
        }
        if resize_pools {
            self.resize_pools(&mut ledger);
        }
        if !self.has_recalled_quotas && [Source::Quotas, Source::Namespaces].iter().all(|it| !self.loading.contains(it))
        {
            self.has_recalled_quotas = true;
            self.recall_quotas(&mut ledger);
        }
        self.end_grace_periods(&mut ledger);
        ledger.settle(self.now);
    }

    /// Returns whether the capacity of nodes changed.
    fn put(&mut self, ledger: &mut Ledger, source: Source, (namespace, name): ObjectName, item: Option<Item>) -> bool {
        match (item, source) {
            (Some(Item::Declared(declared)), _) => ledger.apply(Change::Declared(declared), self.now),
            (None, Source::Declared(launcher)) => {
                ledger.apply(Change::DeclaredGone(namespace, AppName { launcher, id: name.into() }), self.now);
            }
            (Some(Item::Quota(quota)), _) => self.put_quota(ledger, QuotaKey::new(&namespace, &name), quota),
            (None, Source::Quotas) => self.remove_quota(ledger, QuotaKey::new(&namespace, &name)),
            (Some(Item::Pool(pool)), _) => self.put_pool(ledger, name, Some(pool)),
            (None, Source::Pools) => self.put_pool(ledger, name, None),
            (Some(Item::Template(template)), _) => {
                self.wanted.insert(Source::AllNamespaces);
                self.templates.put(name, Some(template), self.now);
            }
            (None, Source::Templates) => self.templates.put(name, None, self.now),
            (Some(Item::AnyNamespace(facts)), _) => self.templates.put_namespace(name, Some(facts)),
            (None, Source::AllNamespaces) => self.templates.put_namespace(name, None),
            (Some(Item::Node(node)), _) => return self.nodes.put(name, Some(node)),
            (None, Source::Nodes) => return self.nodes.put(name, None),
            (Some(Item::Namespace(marks)), _) => self.put_namespace(name, Some(marks)),
            (None, Source::Namespaces) => self.put_namespace(name, None),
            (Some(Item::Overlap(limit)), _) => {
                if self.overlaps.insert((namespace.clone(), name), limit.clone()) != Some(limit) {
                    self.dirty_statuses_in(&namespace);
                }
            }
            (None, _) => {
                if self.overlaps.remove(&(namespace.clone(), name)).is_some() {
                    self.dirty_statuses_in(&namespace);
                }
            }
        }
        false
    }

    /// `None` if none could be taken.
    pub(crate) fn put_cpu_sample(&mut self, sample: Option<&CpuSample>) {
        self.ledger().add_cpu_sample(sample);
        if std::mem::replace(&mut self.lacks_cpu_metrics, sample.is_none()) != sample.is_none() {
            let reclaiming = self.quotas.iter().filter(|(_, quota)| quota.rules.reclaim_idle_after.is_some());
            self.dirty_statuses.extend(reclaiming.map(|(key, _)| Target::Quota(key.clone())));
        }
    }

    fn put_namespace(&mut self, name: String, marks: Option<NamespaceMarks>) {
        let since = self.gated_since(&name);
        self.unlabelled.remove(&name);
        match marks {
            Some(marks) => self.labelled.insert(name.clone(), marks),
            None => self.labelled.remove(&name),
        };
        if let Some(since) = since.filter(|_| self.gated_since(&name).is_none() && self.enforcing.contains(&*name)) {
            self.unlabelled.insert(name.clone(), since);
        }
        self.dirty_statuses_in(&name);
        self.dirty_namespaces.insert(name);
    }

    /// When the namespace was first labelled. Losing the label does not move that, so what passes meanwhile is seen to.
    pub(crate) fn gated_since(&self, namespace: &str) -> Option<Millis> {
        self.labelled.get(namespace).and_then(|marks| marks.since).or_else(|| self.unlabelled.get(namespace).copied())
    }

    pub(crate) fn dirty_statuses_in(&mut self, namespace: &str) {
        let quotas: Vec<_> = self.quotas_in(namespace).map(|(key, _)| Target::Quota(key.clone())).collect();
        self.dirty_statuses.extend(quotas);
    }
}
