//! Which pool each quota and pool is in, and what it inherits from there.

use std::collections::BTreeMap;

use sparkquota_footprint::Limits;

use super::level::{Levels, MAX_DEPTH, Member, Problem};
use crate::model::{LevelId, PreemptionRules};

pub(super) type PoolsByName = BTreeMap<Box<str>, LevelId>;

fn named_parent(levels: &Levels, pools: &PoolsByName, id: LevelId) -> Option<LevelId> {
    pools.get(levels[id].own.parent.as_deref()?).copied()
}

/// Sets its `parent`, or else its `problem`.
pub(super) fn find_parent(levels: &mut Levels, pools: &PoolsByName, id: LevelId) {
    let parent = named_parent(levels, pools, id);
    let leads_back = || {
        let ancestors = std::iter::successors(parent, |id| named_parent(levels, pools, *id));
        ancestors.take(pools.len()).any(|ancestor| ancestor == id)
    };
    let problem = levels[id].own.parent.clone().and_then(|name| match levels[id].member {
        Member::Quota { enforce: false, .. } => Some(Problem::NotEnforcing(name)),
        _ if parent.is_none() => Some(Problem::MissingParent(name)),
        Member::Pool { .. } if leads_back() => Some(Problem::Cycle(name)),
        _ => None,
    });
    levels[id].parent = if problem.is_none() { parent } else { None };
    levels[id].problem = problem;
}

/// Sets every `parent`, `children` and `problem` anew.
pub(super) fn link_all(levels: &mut Levels, pools: &PoolsByName) {
    let all: Vec<_> = levels.keys().collect();
    for &id in &all {
        levels[id].children.clear();
        find_parent(levels, pools, id);
    }
    let depth = |id: LevelId| std::iter::successors(Some(id), |id| levels[*id].parent).count();
    let too_deep: Vec<_> = pools.values().copied().filter(|id| depth(*id) % MAX_DEPTH == 1).collect();
    for id in too_deep {
        if levels[id].parent.take().is_some() {
            levels[id].problem = levels[id].own.parent.clone().map(Problem::TooDeep);
        }
    }
    for id in all {
        if let Some(parent) = levels[id].parent {
            levels[parent].children.push(id);
        }
    }
}

/// Its parent must have inherited already. Returns whether its ceiling moved, or its pause changed.
pub(super) fn inherit(levels: &mut Levels, id: LevelId) -> bool {
    let (mut ceiling, mut preemption, mut is_guarded) = (Limits::NONE, PreemptionRules::default(), false);
    let mut paused_by = None;
    if let Some(parent) = levels[id].parent.map(|parent| &levels[parent]) {
        paused_by = parent.paused_by.clone();
        ceiling = parent.ceiling.clone();
        preemption = parent.preemption;
        is_guarded = parent.is_guarded || parent.preemption().is_on();
    }
    let level = &mut levels[id];
    level.is_guarded = is_guarded;
    level.preemption = match &level.member {
        Member::Pool { preemption: own, .. } => own.inheriting(preemption),
        Member::Quota { .. } => preemption,
    };
    if level.parent.is_none() && level.quota().is_some() {
        level.fair = Limits::NONE;
        level.steady = Limits::NONE;
    }
    let ceiling = ceiling.tightest(&level.own.hard);
    let paused_by = level.own.pause.clone().map(|pause| (id, pause)).or(paused_by);
    let has_changed = ceiling != level.ceiling || paused_by != level.paused_by;
    level.ceiling = ceiling;
    level.paused_by = paused_by;
    has_changed
}
