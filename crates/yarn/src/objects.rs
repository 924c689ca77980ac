//! A parent queue becomes a pool, and a leaf a quota in a namespace of its own.

use std::collections::BTreeMap;

use sparkquota_crd::{
    Amounts, LARGEST_WEIGHT, LONGEST_USER, MOST_OVERRIDES, Mode, PerUser, Policy, SparkQuota, SparkQuotaPool,
    SparkQuotaPoolSpec, SparkQuotaSpec, UserOverride,
};
use sparkquota_footprint::{Limits, Resource, Resources, quantity};

use crate::names;
use crate::notes::Notes;
use crate::queue::{Kind, Leaf, Queue};

pub const QUEUE_ANNOTATION: &str = "sparkquota.io/yarn-queue";

pub(crate) fn of(root: &Queue, cluster: &Resources, notes: &mut Notes) -> (Vec<SparkQuotaPool>, Vec<SparkQuota>) {
    let (leaves, parents): (Vec<_>, Vec<_>) = root.all().into_iter().partition(|it| matches!(it.kind, Kind::Leaf(_)));
    let (namespaces, pool_names) = (names::unique(&leaves), names::unique(&parents));
    let (mut pools, mut quotas) = (Vec::new(), Vec::new());
    let mut policies = parents.iter().filter_map(|parent| parent.preemption.as_ref()?.policy);
    let preempts = policies.any(|policy| policy != Policy::Never);
    for queue in root.all() {
        let parent = queue.path.rsplit_once('.').map(|(parent, _)| pool_names[parent].clone());
        let annotations = Some(BTreeMap::from([(QUEUE_ANNOTATION.to_owned(), queue.path.clone())]));
        note_differences(queue, cluster, notes);
        if preempts && queue.guaranteed.is_zero() && matches!(queue.kind, Kind::Leaf(_)) {
            let why = "Changed: where preemption is on, a job starts only in room that is not guaranteed to others. \
                       If guarantees take all, a queue without one starts nothing.";
            notes.add(&queue.place, &queue.path, why);
        }
        let (kind, name) = match &queue.kind {
            Kind::Parent(_) => {
                let name = &pool_names[queue.path.as_str()];
                let mut pool = SparkQuotaPool::new(name, pool_spec(queue, parent, cluster));
                pool.metadata.annotations = annotations;
                pools.push(pool);
                ("pool", name)
            }
            Kind::Leaf(leaf) => {
                let name = &namespaces[queue.path.as_str()];
                let mut quota = SparkQuota::new(name, quota_spec(queue, leaf, parent, notes));
                quota.metadata.namespace = Some(name.clone());
                quota.metadata.annotations = annotations;
                quotas.push(quota);
                ("namespace", name)
            }
        };
        if name != queue.name() {
            let why = "Renamed: a name must be unique, and have only lower-case letters, digits and dashes.";
            notes.add(&queue.place, format!("{} is {kind} {name}", queue.path), why);
        }
    }
    (pools, quotas)
}

/// Where the operator will show other guarantees or shares than YARN did.
fn note_differences(queue: &Queue, cluster: &Resources, notes: &mut Notes) {
    let mut note = |why| notes.add(&queue.place, &queue.path, why);
    let (guaranteed, is_root) = (&queue.guaranteed, queue.path == "root");
    if is_root && !queue.hard.fits(cluster) {
        note("Changed: shares are of root's maximum, where YARN's were of the whole cluster.");
    }
    if !queue.hard.fits(guaranteed) {
        note("Changed: a guarantee counts only up to its queue's maximum.");
    }
    if !guaranteed.is_zero() && (guaranteed.cpu == 0 || guaranteed.memory == 0) {
        note("Imported, but no pod is within a guarantee that lacks cpu or memory. Give it both.");
    }
    if queue.weight > LARGEST_WEIGHT.into() {
        note("Changed: a weight is at most 1,000,000.");
    }
    if let Kind::Parent(children) = &queue.kind {
        let promised = children.iter().fold(Resources::ZERO, |sum, child| &sum + &all_guaranteed(child));
        if !ceiling(queue, cluster).fits(&promised) {
            note("Scaled down: the guarantees below it add up to more than it can have.");
        } else if !is_root && !promised.beyond(guaranteed).is_zero() {
            note("Changed: a pool is guaranteed at least the sum of its members' guarantees, which moves shares.");
        }
    }
}

fn all_guaranteed(queue: &Queue) -> Resources {
    let Kind::Parent(children) = &queue.kind else { return queue.guaranteed.clone() };
    children.iter().fold(Resources::ZERO, |sum, child| &sum + &all_guaranteed(child)).max(&queue.guaranteed)
}

fn ceiling(queue: &Queue, cluster: &Resources) -> Limits {
    Limits::from(cluster).tightest(&queue.hard)
}

fn amounts(limits: &Limits) -> Amounts {
    let amount = |resource, amount| sparkquota_crd::Amount(quantity::format(resource, amount).into());
    limits.iter().map(|(resource, most)| (resource.name().to_owned(), amount(resource, most))).collect()
}

/// It names both cpu and memory, since one that is left out would follow the other.
fn guarantee(queue: &Queue) -> Limits {
    let mut guarantee = Limits::from(&queue.guaranteed);
    if !guarantee.is_empty() {
        guarantee.set(&Resource::Cpu, queue.guaranteed.cpu);
        guarantee.set(&Resource::Memory, queue.guaranteed.memory);
    }
    guarantee
}

fn pool_spec(queue: &Queue, parent: Option<String>, cluster: &Resources) -> SparkQuotaPoolSpec {
    SparkQuotaPoolSpec {
        pause: None,
        windows: Vec::new(),
        hard: amounts(&if parent.is_some() { queue.hard.clone() } else { ceiling(queue, cluster) }),
        parent,
        capacity_from: None,
        guaranteed: amounts(&guarantee(queue)),
        weight: queue.weight.min(LARGEST_WEIGHT.into()),
        max_running_apps: queue.max_running_apps,
        preemption: queue.preemption.clone(),
    }
}

fn quota_spec(queue: &Queue, leaf: &Leaf, pool: Option<String>, notes: &mut Notes) -> SparkQuotaSpec {
    let mut hard = queue.hard.clone();
    if leaf.is_protected {
        hard = hard.tightest(&Limits::from(&queue.guaranteed));
    }
    SparkQuotaSpec {
        mode: Mode::Enforce,
        pool,
        hard: amounts(&hard),
        guaranteed: amounts(&guarantee(queue)),
        weight: queue.weight.min(LARGEST_WEIGHT.into()),
        max_running_apps: queue.max_running_apps,
        ordering: leaf.ordering,
        max_driver_percent: leaf.max_driver_percent,
        per_user: per_user(queue, leaf, notes),
        preemption: queue.preemption.clone(),
        ..SparkQuotaSpec::default()
    }
}

fn per_user(queue: &Queue, leaf: &Leaf, notes: &mut Notes) -> Option<PerUser> {
    let mut overrides = Vec::new();
    for (user, terms) in &leaf.users {
        if overrides.len() == MOST_OVERRIDES {
            let why = "Not imported: a quota has terms for at most 200 users.";
            notes.add(&queue.place, format!("{}: the users from {user} on", queue.path), why);
            break;
        }
        if user.is_empty() || user.len() > LONGEST_USER {
            notes.add(&queue.place, &queue.path, "Not imported: the terms of a user whose name is empty or too long.");
            continue;
        }
        overrides.push(UserOverride {
            user: user.clone(),
            weight: terms.weight.map(|weight| weight.min(LARGEST_WEIGHT.into())),
            hard: amounts(&terms.hard),
            max_running_apps: terms.max_running_apps,
        });
    }
    let (hard, max_running_apps) = (amounts(&leaf.any_user.hard), leaf.any_user.max_running_apps);
    let minimum_percent = leaf.minimum_user_percent;
    let is_empty = hard.is_empty() && max_running_apps.is_none() && minimum_percent.is_none() && overrides.is_empty();
    (!is_empty).then_some(PerUser { hard, max_running_apps, label: None, minimum_percent, overrides })
}
