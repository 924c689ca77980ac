//! What the nodes can give to Spark.

use std::collections::{BTreeMap, HashMap};

use sparkquota_footprint::{Limits, Resources, Selector, Uid, quantity};
use sparkquota_ledger::Millis;

use crate::watch::{Daemon, NodeFacts};

/// The capacity last given for one pool.
struct Given {
    selector: Selector,
    limits: Limits,
    /// Set while it names a resource that no node has any more: until when that resource's last amount holds.
    held_until: Option<Millis>,
}

#[derive(Default)]
pub(super) struct Nodes {
    usable: BTreeMap<String, NodeFacts>,
    daemons: HashMap<Uid, Daemon>,
    /// By pool.
    given: BTreeMap<String, Given>,
}

impl Nodes {
    /// These three return whether any capacity may have changed.
    pub fn put(&mut self, name: String, node: Option<NodeFacts>) -> bool {
        match node {
            Some(node) => self.usable.insert(name, node.clone()) != Some(node),
            None => self.usable.remove(&name).is_some(),
        }
    }

    pub fn put_daemon(&mut self, pod: Uid, daemon: Option<Daemon>) -> bool {
        match daemon {
            Some(daemon) => self.daemons.insert(pod, daemon.clone()) != Some(daemon),
            None => self.daemons.remove(&pod).is_some(),
        }
    }

    pub fn has_lapsed(&self, now: Millis) -> bool {
        self.given.values().any(|given| given.held_until.is_some_and(|until| until <= now))
    }

    pub fn forget_daemons(&mut self) {
        self.daemons.clear();
    }

    pub fn forget_pool(&mut self, pool: &str) {
        self.given.remove(pool);
    }

    /// Empty if no usable node matches. A resource that has just gone keeps its last amount for `grace`.
    pub fn capacity(&mut self, pool: &str, selector: &Selector, now: Millis, grace: Millis) -> Limits {
        let (mut limits, mut held_until) = (self.present(selector), None);
        if let Some(last) = self.given.get(pool).filter(|last| last.selector == *selector) {
            let until = last.held_until.unwrap_or(now + grace);
            for (resource, amount) in last.limits.iter() {
                if now < until && limits.get(resource).is_none() {
                    limits.set(resource, amount);
                    held_until = Some(until);
                }
            }
        }
        self.given.insert(pool.to_owned(), Given { selector: selector.clone(), limits: limits.clone(), held_until });
        limits
    }

    fn present(&self, selector: &Selector) -> Limits {
        let mut taken: HashMap<&str, Resources> = HashMap::new();
        for daemon in self.daemons.values() {
            *taken.entry(&daemon.node).or_default() += &daemon.size;
        }
        let (mut allocatable, mut free) = (Resources::ZERO, Resources::ZERO);
        for (name, node) in self.usable.iter().filter(|(_, node)| selector.matches(&node.labels)) {
            allocatable += &node.allocatable;
            free += &node.allocatable.beyond(taken.get(name.as_str()).unwrap_or(&Resources::ZERO));
        }
        // A resource that DaemonSets take whole is a limit of 0, and not an absent one.
        allocatable.iter().map(|(resource, _)| (resource.clone(), free.get(resource).min(quantity::MAX))).collect()
    }
}
