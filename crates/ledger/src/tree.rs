//! The tree of pools and quotas: its links, and what each level inherits from them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::{Index, IndexMut};

use slab::Slab;
use sparkquota_footprint::{Limits, Resources};

use crate::admission::Offers;
use crate::{Millis, PoolRules, Preemption, QuotaId, QuotaKey, QuotaRules, Sharing, Totals};

/// The most pools on one path. It bounds the work of each change.
pub const MAX_DEPTH: usize = 8;

pub(crate) type NodeId = usize;

/// Why a quota or a pool stands alone, under its own `hard`, instead of in the pool that it names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Problem {
    MissingParent(String),
    Cycle(String),
    TooDeep(String),
    NotEnforcing(String),
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::MissingParent(pool) => write!(f, "Pool {pool:?} does not exist"),
            Self::Cycle(pool) => write!(f, "Pool {pool:?} leads back here"),
            Self::TooDeep(pool) => write!(f, "Pool {pool:?} is already {MAX_DEPTH} pools deep, which is the limit"),
            Self::NotEnforcing(pool) => write!(f, "Only a quota with mode Enforce takes part in pool {pool:?}"),
        }?;
        f.write_str("; only this object's own limits apply.")
    }
}

pub(crate) enum Member {
    Pool(Box<str>, Box<PoolRules>),
    Quota(QuotaKey, QuotaId, bool),
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pool(name, _) => write!(f, "pool {name}"),
            Self::Quota(key, ..) => write!(f, "quota {key}"),
        }
    }
}

pub(crate) struct Node {
    pub member: Member,
    pub own: Sharing,
    pub totals: Totals,

    pub parent: Option<NodeId>,
    pub children: Vec<NodeId>,
    pub problem: Option<Problem>,
    /// The smallest `hard` on its path.
    pub ceiling: Limits,
    /// The most that its floors can reach once its neighbours' guarantees are set aside.
    pub floor_ceiling: Limits,
    pub preemption: Preemption,
    /// Preemption is on in some pool above it, so floors must leave room for its guarantee.
    pub guarded: bool,

    pub guarantee: Resources,
    /// A guarantee that it names had to be cut to fit.
    pub oversubscribed: bool,
    pub fair: Limits,
    pub steady: Limits,
    /// Whether it was active when `fair` was solved.
    pub counted_active: bool,
    /// A quota's floors, or the sum of what a pool's children have pledged.
    pub floors: Resources,

    pub offers: Option<Box<Offers>>,
    /// The children with an offer.
    pub asking: BTreeSet<NodeId>,
    /// In a root: the quotas for which freed room is kept, in order.
    pub claimants: Vec<QuotaId>,
}

impl Node {
    fn new(member: Member, own: Sharing) -> Self {
        Self {
            member,
            ceiling: own.hard.clone(),
            floor_ceiling: own.hard.clone(),
            own,
            totals: Totals::default(),
            parent: None,
            children: Vec::new(),
            problem: None,
            preemption: Preemption::default(),
            guarded: false,
            guarantee: Resources::ZERO,
            oversubscribed: false,
            fair: Limits::NONE,
            steady: Limits::NONE,
            counted_active: false,
            floors: Resources::ZERO,
            offers: None,
            asking: BTreeSet::new(),
            claimants: Vec::new(),
        }
    }

    pub fn quota(&self) -> Option<QuotaId> {
        if let Member::Quota(_, id, _) = self.member { Some(id) } else { None }
    }

    pub fn room(&self) -> Limits {
        self.own.hard.less(&self.totals.committed())
    }

    pub fn is_active(&self) -> bool {
        self.totals.active_apps > 0
    }

    pub fn may_start_an_app(&self, ahead: i64) -> bool {
        self.own.max_running_apps.is_none_or(|max| self.totals.running_apps + ahead < max.into())
    }

    /// What its parent must be able to give it without evicting a driver.
    pub fn pledged(&self) -> Resources {
        self.floors.max(&self.guarantee)
    }
}

#[derive(Default)]
pub(crate) struct Tree {
    pub nodes: Slab<Node>,
    pub pools: BTreeMap<Box<str>, NodeId>,
    /// The links are out of date. Nothing follows them until [`Tree::relink`].
    stale: bool,
    /// Pooled quotas with an entry since shares were last looked at.
    pub stirred: BTreeSet<NodeId>,
    /// Roots below which something became active or idle, and when shares may next be solved.
    pub unshared: BTreeSet<NodeId>,
    pub next_solve: Millis,
    /// Counts the changes within pools: each can move the figures of every member.
    pub revision: u64,
}

impl Index<NodeId> for Tree {
    type Output = Node;
    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id]
    }
}

impl IndexMut<NodeId> for Tree {
    fn index_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self.nodes[id]
    }
}

impl Tree {
    /// From `id` up to its root.
    pub fn path(&self, id: NodeId) -> impl Iterator<Item = NodeId> + Clone {
        std::iter::successors(Some(id), |id| self[*id].parent.filter(|_| !self.stale))
    }

    pub fn root(&self, id: NodeId) -> NodeId {
        self.path(id).last().unwrap_or(id)
    }

    /// `id` and all below it, each parent before its children.
    pub fn subtree(&self, id: NodeId) -> Vec<NodeId> {
        let (mut all, mut next) = (vec![id], 0);
        while let Some(&id) = all.get(next) {
            all.extend(&self[id].children);
            next += 1;
        }
        all
    }

    /// What fits under every ceiling on the path.
    pub fn available(&self, id: NodeId) -> Limits {
        self.path(id).fold(Limits::NONE, |room, level| room.tightest(&self[level].room()))
    }

    /// The most that the floors below `id` may reach while every guarantee can still be restored by eviction.
    pub fn floor_limit(&self, id: NodeId) -> Limits {
        let node = &self[id];
        let Some(parent) = node.parent.filter(|_| !self.stale && node.guarded) else { return node.ceiling.clone() };
        let pledged = node.pledged();
        let left = self.floor_limit(parent).less(&(&self[parent].floors - &pledged));
        left.map(|resource, left| left.max(pledged.get(resource))).tightest(&node.own.hard)
    }

    pub fn put_pool(&mut self, name: String, rules: Option<PoolRules>) {
        let known = self.pools.get(name.as_str()).copied();
        if known.is_some_and(|id| matches!(&self[id].member, Member::Pool(_, old) if Some(&**old) == rules.as_ref())) {
            return;
        }
        self.stale = true;
        if let Some(id) = self.pools.remove(name.as_str()) {
            self.nodes.remove(id);
        }
        if let Some(rules) = rules {
            let own = rules.sharing.clone();
            let id = self.nodes.insert(Node::new(Member::Pool(name.as_str().into(), Box::new(rules)), own));
            self.pools.insert(name.into(), id);
        }
    }

    /// The quota must have nothing charged to it.
    pub fn put_quota(&mut self, known: Option<NodeId>, id: QuotaId, key: &QuotaKey, rules: &QuotaRules) -> NodeId {
        known.into_iter().for_each(|known| self.remove(known));
        self.stale |= rules.sharing.parent.is_some();
        self.nodes.insert(Node::new(Member::Quota(key.clone(), id, rules.enforce), rules.sharing.clone()))
    }

    pub fn remove(&mut self, id: NodeId) {
        self.stale |= self.nodes.remove(id).own.parent.is_some();
    }

    /// Makes the same entry at every level of a quota's path.
    pub fn book(&mut self, quota: NodeId, entry: impl Fn(&mut Totals)) {
        let (mut id, mut pledge) = (quota, Resources::ZERO);
        loop {
            let node = &mut self.nodes[id];
            let before = node.pledged();
            entry(&mut node.totals);
            node.floors = if id == quota { node.totals.pinned.clone() } else { &node.floors + &pledge };
            pledge = &node.pledged() - &before;
            match node.parent {
                Some(parent) if !self.stale => id = parent,
                _ => break,
            }
        }
        if id != quota {
            self.revision += 1;
            self.stirred.insert(quota);
        }
    }

    /// Rebuilds the links and all that follows from them, if a pool or one of its members was edited.
    pub fn relink(&mut self) -> bool {
        if !std::mem::take(&mut self.stale) {
            return false;
        }
        self.revision += 1;
        self.stirred.clear();
        self.unshared.clear();
        self.link();
        let roots: Vec<_> = self.nodes.iter().filter(|(_, node)| node.parent.is_none()).map(|(id, _)| id).collect();
        for root in roots {
            let members = self.subtree(root);
            members.iter().for_each(|id| self.inherit(*id));
            self.settle_guarantees(&members);
            members.iter().rev().for_each(|id| self.sum_children(*id));
            members.iter().for_each(|id| self.bound_floors(*id));
            self.solve_shares(&members, true);
            self.solve_shares(&members, false);
        }
        true
    }

    fn link(&mut self) {
        // Pools come in the order of their names, so that every process cuts a tree in the same places.
        let quotas = self.nodes.iter().filter(|(_, node)| node.quota().is_some()).map(|(id, _)| id);
        let members: Vec<_> = self.pools.values().copied().chain(quotas).collect();
        let named = |tree: &Self, id: NodeId| tree.pools.get(tree[id].own.parent.as_deref()?).copied();
        for &id in &members {
            let ancestors = std::iter::successors(named(self, id), |id| named(self, *id));
            let in_cycle =
                self[id].quota().is_none() && ancestors.take(self.pools.len()).any(|ancestor| ancestor == id);
            let parent = named(self, id);
            let node = &mut self[id];
            node.problem = node.own.parent.clone().and_then(|name| match node.member {
                Member::Quota(.., false) => Some(Problem::NotEnforcing(name)),
                _ if parent.is_none() => Some(Problem::MissingParent(name)),
                _ => in_cycle.then_some(Problem::Cycle(name)),
            });
            node.parent = parent.filter(|_| node.problem.is_none());
            (node.children, node.asking, node.claimants, node.offers) = Default::default();
        }
        let too_deep = |id: &NodeId| self[*id].quota().is_none() && self.path(*id).count() % MAX_DEPTH == 1;
        for id in members.iter().copied().filter(too_deep).collect::<Vec<_>>() {
            let node = &mut self[id];
            if node.parent.take().is_some() {
                node.problem = node.own.parent.clone().map(Problem::TooDeep);
            }
        }
        for id in members {
            if let Some(parent) = self[id].parent {
                self[parent].children.push(id);
            }
        }
    }

    fn inherit(&mut self, id: NodeId) {
        let parent = self[id].parent.map(|parent| &self[parent]);
        let (ceiling, preemption, guarded) =
            parent.map(|parent| (parent.ceiling.clone(), parent.preemption, parent.guarded)).unwrap_or_default();
        let node = &mut self[id];
        node.guarded = guarded || preemption.is_on();
        node.ceiling = ceiling.tightest(&node.own.hard);
        node.preemption = match &node.member {
            Member::Pool(_, rules) => preemption.overridden_by(rules),
            Member::Quota(..) => preemption,
        };
    }

    fn sum_children(&mut self, id: NodeId) {
        if self[id].quota().is_some() {
            return;
        }
        let (mut totals, mut floors) = (Totals::default(), Resources::ZERO);
        for child in &self[id].children {
            totals.add(&self[*child].totals);
            floors += &self[*child].pledged();
        }
        (self[id].totals, self[id].floors) = (totals, floors);
    }

    fn bound_floors(&mut self, id: NodeId) {
        if self[id].parent.is_none() {
            self[id].floor_ceiling = self[id].ceiling.clone();
        }
        let children = self[id].children.clone();
        let guaranteed = children.iter().fold(Resources::ZERO, |sum, child| &sum + &self[*child].guarantee);
        for child in children {
            let set_aside = if self[child].guarded { &guaranteed - &self[child].guarantee } else { Resources::ZERO };
            self[child].floor_ceiling = self[id].floor_ceiling.less(&set_aside).tightest(&self[child].ceiling);
        }
    }
}
