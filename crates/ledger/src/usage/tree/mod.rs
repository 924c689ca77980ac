//! The tree of pools and quotas, with the sums and the shares of each level.

mod level;
mod links;
mod shares;
mod turns;

use std::collections::BTreeSet;
use std::ops::Index;

use sparkquota_footprint::{Limits, Resources};

use level::Levels;
pub(crate) use level::{Level, Member};
pub use level::{MAX_DEPTH, Problem};
use links::PoolsByName;
use shares::Among;

use super::account::Account;
use crate::deadlines::Deadlines;
use crate::model::{LevelId, Load, Millis, PoolRules, QuotaId, QuotaKey, QuotaRules, Totals, Unseen, earliest};

/// Work that takes time in proportion to a whole tree is repeated no sooner than this. So a small tree is always up to
/// date, and a burst of changes in a large one costs a fixed part of the time.
pub(crate) fn pause_after_visiting(items: usize) -> Millis {
    Millis::try_from(items.saturating_sub(500) / 40).unwrap_or(Millis::MAX)
}

/// What [`Tree::settle`] changed.
#[derive(Default)]
pub(super) struct Settled {
    /// Links or guarantees were worked out anew.
    pub reshaped: bool,
    /// The levels at which a window opened or closed, or a pause ended.
    pub turned: Vec<LevelId>,
    /// The quotas whose `ceiling`, `floor_ceiling` or `paused_by` moved.
    pub resized: Vec<QuotaId>,
    /// The roots whose shares were solved.
    pub solved: Vec<LevelId>,
}

#[derive(Default)]
pub(crate) struct Tree {
    levels: Levels,
    pools: PoolsByName,
    /// A pool was edited. The old links still hold together, but for those to a pool that is gone.
    links_are_stale: bool,
    /// Roots whose members changed, and roots below which something became active or idle.
    stale_guarantees: BTreeSet<LevelId>,
    stale_shares: BTreeSet<LevelId>,
    next_solve: Millis,
    turns: Deadlines<LevelId>,
    revision: u64,
}

impl Index<LevelId> for Tree {
    type Output = Level;
    fn index(&self, id: LevelId) -> &Level {
        &self.levels[id]
    }
}

impl Tree {
    pub fn get(&self, id: LevelId) -> Option<&Level> {
        self.levels.get(id)
    }

    pub fn pool(&self, name: &str) -> Option<LevelId> {
        self.pools.get(name).copied()
    }

    pub fn roots(&self) -> impl Iterator<Item = LevelId> {
        self.levels.iter().filter(|(_, level)| level.parent.is_none()).map(|(id, _)| id)
    }

    /// Counts the changes within pools: each can move the figures of every member.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    /// From `id` up to its root.
    pub fn path(&self, id: LevelId) -> impl Iterator<Item = LevelId> + Clone {
        std::iter::successors(Some(id), |id| self[*id].parent)
    }

    pub fn root(&self, id: LevelId) -> LevelId {
        self.path(id).last().unwrap_or(id)
    }

    /// `id` and all below it, each parent before its children.
    pub fn subtree(&self, id: LevelId) -> Vec<LevelId> {
        let (mut all, mut next) = (vec![id], 0);
        while let Some(&id) = all.get(next) {
            all.extend(&self[id].children);
            next += 1;
        }
        all
    }

    /// What fits under every ceiling on the path.
    pub fn available(&self, id: LevelId) -> Limits {
        let mut available = Limits::NONE;
        for level in self.path(id).map(|level| &self[level]) {
            available = available.tightest(&level.own.hard.less(&level.load.committed));
        }
        available
    }

    /// The resources that the pools above it limit, with what it may still take of them under `entitlement`.
    /// `None` if it shares nothing.
    pub fn unused(&self, id: LevelId, entitlement: &Resources) -> Option<Limits> {
        let shared = &self[self[id].parent?].ceiling;
        let has = &self[id].load.committed;
        (!shared.is_empty()).then(|| shared.map(|resource, _| (entitlement.get(resource) - has.get(resource)).max(0)))
    }

    /// Whether its guarantees and shares are up to date.
    pub fn is_solved(&self, root: LevelId) -> bool {
        !self.stale_guarantees.contains(&root) && !self.stale_shares.contains(&root)
    }

    pub(super) fn next_deadline(&self) -> Option<Millis> {
        earliest(self.next_solve(), self.turns.next())
    }

    /// The next [`Tree::settle`] does all its work, however large the tree.
    pub(super) fn solve_at_once(&mut self) {
        self.next_solve = 0;
    }

    fn next_solve(&self) -> Option<Millis> {
        (!self.stale_guarantees.is_empty() || !self.stale_shares.is_empty()).then_some(self.next_solve)
    }

    pub(super) fn put_pool(&mut self, name: String, rules: Option<PoolRules>, now: Millis) {
        let known = self.pool(&name);
        if known.and_then(|id| self.pool_rules(id)) == rules {
            return;
        }
        let Some(PoolRules { sharing, preemption }) = rules else {
            self.remove_pool(&name);
            return;
        };
        self.links_are_stale = true;
        let member = Member::Pool { name: name.as_str().into(), preemption: Box::new(preemption) };
        let id = match known {
            Some(id) => {
                let level = &mut self.levels[id];
                level.member = member;
                (level.own, level.timed) = level::resolve(sharing, now);
                id
            }
            None => self.levels.insert(Level::new(member, sharing, now)),
        };
        self.pools.insert(name.into(), id);
        self.schedule_turn(id, now);
    }

    /// `None` for a quota.
    pub fn pool_rules(&self, id: LevelId) -> Option<PoolRules> {
        let Member::Pool { preemption, .. } = &self[id].member else { return None };
        Some(PoolRules { sharing: self[id].stated().clone(), preemption: **preemption })
    }

    pub(super) fn set_unseen(&mut self, pool: &str, unseen: Unseen) {
        if let Some(id) = self.pool(pool) {
            self.levels[id].unseen = Some(Box::new(unseen));
            self.links_are_stale = true;
        }
    }

    fn remove_pool(&mut self, name: &str) {
        let Some(id) = self.pools.remove(name) else { return };
        self.links_are_stale = true;
        for child in self.remove(id) {
            self.levels[child].parent = None;
        }
    }

    /// Returns its children.
    fn remove(&mut self, id: LevelId) -> Vec<LevelId> {
        let Some(level) = self.levels.remove(id) else { return Vec::new() };
        self.turns.set(id, None);
        self.stale_guarantees.remove(&id);
        self.stale_shares.remove(&id);
        if let Some(parent) = level.parent {
            self.levels[parent].children.retain(|child| *child != id);
            self.mark_members_changed(parent);
        }
        level.children
    }

    /// It takes part in its pool at once, and gets its guarantee and its share when those are next solved.
    pub(super) fn add_quota(&mut self, id: QuotaId, key: &QuotaKey, rules: &QuotaRules, now: Millis) -> LevelId {
        let member = Member::Quota { key: key.clone(), id, enforce: rules.enforce };
        let level = self.levels.insert(Level::new(member, rules.sharing.clone(), now));
        self.schedule_turn(level, now);
        links::find_parent(&mut self.levels, &self.pools, level);
        links::inherit(&mut self.levels, level);
        self.levels[level].floor_ceiling = self[level].ceiling.clone();
        if let Some(parent) = self[level].parent {
            self.levels[parent].children.push(level);
            self.mark_members_changed(parent);
        }
        level
    }

    /// Nothing may be charged to it.
    pub(super) fn remove_quota(&mut self, level: LevelId) {
        debug_assert_eq!(self[level].load, Load::default());
        self.edit(level, |level| level.guarantee = Resources::ZERO);
        self.remove(level);
    }

    fn mark_members_changed(&mut self, pool: LevelId) {
        self.revision += 1;
        self.stale_guarantees.insert(self.root(pool));
    }

    /// Takes one account out of a quota and the pools above it, and puts another in.
    pub(super) fn replace_entry(&mut self, quota: LevelId, old: Option<&Account>, new: Option<&Account>) {
        self.edit(quota, |level| {
            if let Some(old) = old {
                level.load.subtract(&old.load());
            }
            if let Some(new) = new {
                level.load.add(&new.load());
            }
        });
        let mut next = Some(quota);
        while let Some(level) = next.map(|id| &mut self.levels[id]) {
            if let Some(old) = old {
                level.totals.subtract(&old.totals);
            }
            if let Some(new) = new {
                level.totals.add(&new.totals);
            }
            next = level.parent;
        }
        if self[quota].parent.is_some() {
            self.revision += 1;
            if self[quota].is_active() != self[quota].counted_active {
                self.stale_shares.insert(self.root(quota));
            }
        }
    }

    /// Changes a level, and the loads above it to match.
    fn edit(&mut self, id: LevelId, edit: impl FnOnce(&mut Level)) {
        let level = &mut self.levels[id];
        let Some(mut parent) = level.parent else { return edit(level) };
        let mut before = level.load_on_parent();
        edit(level);
        let mut after = level.load_on_parent();
        loop {
            let pool = &mut self.levels[parent];
            let passed_up = pool.parent.map(|above| (above, pool.load_on_parent()));
            pool.load.subtract(&before);
            pool.load.add(&after);
            let Some((above, old)) = passed_up else { return };
            parent = above;
            before = old;
            after = pool.load_on_parent();
        }
    }

    /// Works out the links, guarantees and shares that edits have put out of date.
    pub(super) fn settle(&mut self, now: Millis) -> Settled {
        let mut settled = Settled { turned: self.turn(now), ..Settled::default() };
        if std::mem::take(&mut self.links_are_stale) {
            links::link_all(&mut self.levels, &self.pools);
            self.stale_guarantees = self.roots().collect();
            self.stale_shares.clear();
        } else if self.next_solve().is_none_or(|due| now < due) {
            return settled;
        }
        self.revision += 1;
        let mut visited = 0;
        for root in std::mem::take(&mut self.stale_guarantees) {
            let members = self.subtree(root);
            let mut resized = members.clone();
            resized.retain(|id| links::inherit(&mut self.levels, *id));
            shares::settle_guarantees(&mut self.levels, &members);
            resized.extend(shares::bound_floors(&mut self.levels, &members));
            for &id in members.iter().rev() {
                if self[id].quota().is_none() {
                    (self.levels[id].totals, self.levels[id].load) = self.sum_of_children(id);
                }
            }
            shares::solve_shares(&mut self.levels, &members, Among::All);
            self.stale_shares.insert(root);
            settled.resized.extend(resized.into_iter().filter_map(|id| self[id].quota()));
            settled.reshaped = true;
            visited += 3 * members.len();
        }
        for root in std::mem::take(&mut self.stale_shares) {
            let members = self.subtree(root);
            shares::solve_shares(&mut self.levels, &members, Among::Active);
            settled.solved.push(root);
            visited += members.len();
        }
        self.next_solve = now + pause_after_visiting(visited).min(200);
        settled
    }

    fn sum_of_children(&self, pool: LevelId) -> (Totals, Load) {
        let (mut totals, mut load) = (Totals::default(), Load::default());
        if let Some(unseen) = &self[pool].unseen {
            totals.used = unseen.committed.clone();
            load.committed = unseen.committed.clone();
            load.floors = unseen.committed.clone();
            load.running_apps = unseen.running_apps;
        }
        for child in &self[pool].children {
            totals.add(&self[*child].totals);
            load.add(&self[*child].load_on_parent());
        }
        (totals, load)
    }

    /// Panics unless each pool is the sum of its members.
    pub(super) fn check(&self) {
        for (id, level) in &self.levels {
            assert!(level.children.iter().all(|child| self[*child].parent == Some(id)), "links of {}", level.member);
            if level.quota().is_none() {
                assert_eq!((level.totals.clone(), level.load.clone()), self.sum_of_children(id), "{}", level.member);
            }
        }
    }
}
