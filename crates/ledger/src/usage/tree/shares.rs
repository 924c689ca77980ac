//! Guarantees that fit, and fair shares. `members` is always a whole tree, each parent before its children.

use sparkquota_footprint::quantity::MAX;
use sparkquota_footprint::{Limits, Resource, Resources};

use super::level::Levels;
use crate::model::LevelId;
use crate::usage::water_fill::{Sibling, water_fill};

fn sum_of_guarantees(levels: &Levels, children: &[LevelId]) -> Resources {
    let mut sum = Resources::ZERO;
    for child in children {
        sum += &levels[*child].guarantee;
    }
    sum
}

/// Going up, a guarantee is at least the sum of its members'. Going down, members are scaled to fit their parent's.
pub(super) fn settle_guarantees(levels: &mut Levels, members: &[LevelId]) {
    let Some(&root) = members.first() else { return };
    let capacity = levels[root].own.hard.clone();
    for &id in members.iter().rev() {
        let level = &levels[id];
        let mut guarantee =
            completed(&level.own.guaranteed, &capacity).max(&sum_of_guarantees(levels, &level.children));
        for (resource, wanted) in guarantee.clone().iter() {
            guarantee.set(resource, wanted.min(level.ceiling.get(resource).unwrap_or(MAX)));
        }
        let varies = level.stated().windows.iter().any(|window| !window.guaranteed.is_empty());
        levels[id].guarantee_varies = varies || level.children.iter().any(|child| levels[*child].guarantee_varies);
        levels[id].guarantee = guarantee;
    }
    for &id in members {
        let children = levels[id].children.clone();
        let wanted = sum_of_guarantees(levels, &children);
        for (resource, _) in wanted.beyond(&levels[id].guarantee).iter() {
            let there_is = levels[id].guarantee.get(resource);
            for &child in &children {
                let scaled = levels[child].guarantee.get(resource) * there_is / wanted.get(resource);
                levels[child].guarantee.set(resource, scaled);
            }
        }
    }
}

/// A guarantee of cpu is no use while others' floors take all the memory. So cpu, memory or pods that it omits are
/// guaranteed in the same proportion of the root's capacity as the least of those that it names.
fn completed(named: &Limits, capacity: &Limits) -> Resources {
    let parts = named
        .iter()
        .filter_map(|(resource, amount)| Some((amount, capacity.get(resource).filter(|whole| *whole > 0)?)));
    let least = parts.min_by(|a, b| (a.0 * b.1).cmp(&(b.0 * a.1)));
    let mut guarantee = named.to_resources();
    for resource in Resource::BASIC.iter().filter(|resource| named.get(resource).is_none()) {
        if let (Some((part, whole)), Some(capacity)) = (least, capacity.get(resource)) {
            guarantee.set(resource, capacity * part.min(whole) / whole);
        }
    }
    guarantee
}

/// Sets each member's `floor_ceiling`. Returns those whose figure moved.
pub(super) fn bound_floors(levels: &mut Levels, members: &[LevelId]) -> Vec<LevelId> {
    let mut moved = Vec::new();
    let mut set = |levels: &mut Levels, id: LevelId, floor_ceiling: Limits| {
        if levels[id].floor_ceiling != floor_ceiling {
            levels[id].floor_ceiling = floor_ceiling;
            moved.push(id);
        }
    };
    for &id in members {
        if levels[id].parent.is_none() {
            let whole = levels[id].ceiling.clone();
            set(levels, id, whole);
        }
        let children = levels[id].children.clone();
        let guaranteed = sum_of_guarantees(levels, &children);
        for child in children {
            let level = &levels[child];
            let set_aside = if level.is_guarded { &guaranteed - &level.guarantee } else { Resources::ZERO };
            let left = levels[id].floor_ceiling.less(&set_aside).tightest(&level.ceiling);
            set(levels, child, left);
        }
    }
    moved
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Among {
    All,
    Active,
}

pub(super) fn solve_shares(levels: &mut Levels, members: &[LevelId], among: Among) {
    let (mut siblings, mut shares) = (Vec::new(), Vec::new());
    for &id in members {
        let level = &mut levels[id];
        level.counted_active = level.is_active();
        if level.parent.is_none() && level.quota().is_none() {
            level.steady = level.own.hard.clone();
            level.fair = level.own.hard.clone();
        }
        let level = &levels[id];
        if level.children.is_empty() {
            continue;
        }
        // A resource that nothing above limits is shared out from the first level that does.
        shares.extend(level.children.iter().map(|child| levels[*child].own.hard.clone()));
        let whole = if among == Among::All { &level.steady } else { &level.fair };
        for (resource, total) in whole.iter() {
            siblings.clear();
            for child in level.children.iter().map(|child| &levels[*child]) {
                siblings.push(if among == Among::All || child.is_active() {
                    let max = child.own.hard.get(resource).unwrap_or(MAX);
                    Sibling { weight: child.own.weight.into(), min: child.guarantee.get(resource), max }
                } else {
                    Sibling { weight: 0, min: 0, max: 0 }
                });
            }
            for (share, amount) in shares.iter_mut().zip(water_fill(total, &siblings)) {
                share.set(resource, amount);
            }
        }
        for (child, share) in level.children.clone().into_iter().zip(shares.drain(..)) {
            match among {
                Among::All => levels[child].steady = share,
                Among::Active => levels[child].fair = share,
            }
        }
    }
}
